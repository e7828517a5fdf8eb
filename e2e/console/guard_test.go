package console

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestOnlyItsOwnPageIsAnswered(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	put(t, node.Client(), "k", "secret")
	c := startConsole(t, "--endpoints="+node.ClientURL)
	parsed, err := url.Parse(c.url)
	require.NoError(t, err)
	origin, token := "http://"+parsed.Host, strings.Trim(parsed.Path, "/")
	require.Regexp(t, "^[0-9a-f]{32}$", token)
	const question = "api/value?key=k"

	for name, it := range map[string]struct {
		method, url, host, origin string
		status                    int
	}{
		"its own page":       {origin: origin, status: 200},
		"through a tunnel":   {host: "localhost:9", origin: "http://localhost:9", status: 200},
		"no token":           {url: origin + "/" + question, status: 403},
		"no token, the page": {url: origin + "/", status: 403},
		"part of the token":  {url: origin + "/" + token[:31] + "/" + question, status: 403},
		"another token":      {url: origin + "/" + strings.Repeat("0", 32) + "/" + question, status: 403},
		"a rebound name":     {host: "rebound.example:" + parsed.Port(), status: 403},
		"another site":       {origin: "http://other.example", status: 403},
		"another local port": {origin: "http://127.0.0.1:9", status: 403},
		"an opaque origin":   {origin: "null", status: 403},
		"a write":            {method: "POST", status: 405},
		"a preflight":        {method: "OPTIONS", status: 405},
		"no such file":       {url: c.url + "../Cargo.toml", status: 404},
		"no such question":   {url: c.url + "api/put", status: 404},
		"a bad revision":     {url: c.url + question + "&revision=x", status: 400},
		"no key":             {url: c.url + "api/key", status: 400},
	} {
		if it.url == "" {
			it.url = c.url + question
		}
		request, err := http.NewRequest(it.method, it.url, nil)
		require.NoError(t, err)
		request.Host = it.host
		if it.origin != "" {
			request.Header.Set("Origin", it.origin)
		}
		response, err := node.Endpoints().HTTP().Do(request)
		require.NoError(t, err, name)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err, name)
		require.Equal(t, it.status, response.StatusCode, "%s: %s", name, body)
		require.Equal(t, it.status == 200, string(body) == "secret", name)
		require.NotContains(t, string(body), token, name)
		policy := response.Header.Get("Content-Security-Policy")
		require.Contains(t, policy, "default-src 'none'", name)
		require.Contains(t, policy, "frame-ancestors 'none'", name)
		require.NotContains(t, policy, "unsafe", name)
		require.Equal(t, "nosniff", response.Header.Get("X-Content-Type-Options"), name)
		require.Equal(t, "no-store", response.Header.Get("Cache-Control"), name)
		require.Equal(t, "no-referrer", response.Header.Get("Referrer-Policy"), name)
	}

	other := startConsole(t, "--endpoints="+node.ClientURL)
	require.NotContains(t, other.url, token)
	other.Signal(syscall.SIGINT)
	require.Zero(t, other.Wait())
	require.Zero(t, c.Stop())
	require.Equal(t, 1, strings.Count(c.Log(), token), "the token is printed once, and never logged")
}

func TestItRefusesToStartWithAdvice(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	refusal := func(flags ...string) string {
		process := framework.Run(t, framework.Command(framework.Quorate(t), append([]string{"console"}, flags...)...))
		require.Empty(t, process.Stdout())
		return process.Fails()
	}
	endpoints := "--endpoints=" + node.ClientURL
	require.Contains(t, refusal(endpoints, "--listen=0.0.0.0:0"), "ssh -L")
	require.Contains(t, refusal(endpoints, "--listen="+strings.TrimPrefix(node.ClientURL, "http://")), "--listen")
	nobody := framework.FreeURL(t, "http")
	require.Contains(t, refusal("--endpoints="+nobody), strings.TrimPrefix(nobody, "http://"))
}
