package http

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

type request struct{ method, path, body string }

type object = map[string]any

// reply holds the first JSON message of a response.
type reply struct {
	Status int
	Index  string
	Body   object
}

// open takes headers as names and values in turn. The response may last as long as ctx.
func (r request) open(ctx context.Context, server framework.Endpoints, headers ...string) *http.Response {
	t := server.T
	sent, err := http.NewRequestWithContext(ctx, r.method, server.URLs[0]+r.path, strings.NewReader(r.body))
	require.NoError(t, err)
	sent.Close = true
	sent.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		sent.Header.Set(headers[i], headers[i+1])
	}
	client := server.HTTP()
	client.Timeout = 0
	response, err := client.Do(sent)
	require.NoError(t, err)
	return response
}

func (r request) to(server framework.Endpoints, headers ...string) reply {
	response := r.open(framework.Context(server.T), server, headers...)
	defer response.Body.Close()
	got := reply{Status: response.StatusCode, Index: response.Header.Get("X-Etcd-Index")}
	require.NoError(server.T, json.NewDecoder(response.Body).Decode(&got.Body), "%v: %s", r, response.Status)
	return got
}

// visit calls edit on every object in a JSON value.
func visit(value any, edit func(object)) {
	switch value := value.(type) {
	case object:
		edit(value)
		for _, field := range value {
			visit(field, edit)
		}
	case []any:
		for _, item := range value {
			visit(item, edit)
		}
	}
}
