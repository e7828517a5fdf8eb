package monitoring

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func address(url string) string { return strings.TrimPrefix(url, "http://") }

func get(t *testing.T, url string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(framework.Context(t), http.MethodGet, url, nil)
	require.NoError(t, err)
	return send(t, request)
}

func send(t *testing.T, request *http.Request) (status int, body string) {
	t.Helper()
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

// startGrpcProxy returns its URL.
func startGrpcProxy(t *testing.T, member *framework.Node, flags ...string) string {
	url := framework.FreeURL(t, "http")
	args := []string{"grpc-proxy", "start", "--endpoints=" + member.ClientURL, "--listen-addr=" + address(url)}
	framework.Start(t, framework.Command(framework.Quorate(t), append(args, flags...)...)).WaitForLog(framework.Ready)
	return url
}
