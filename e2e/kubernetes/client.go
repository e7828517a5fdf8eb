package kubernetes

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"quorate/e2e/framework"
)

// Client speaks Kubernetes' JSON API. client-go would take longer to compile than the tests to run.
type Client struct {
	server string
	http   *http.Client
}

// Object has the few fields that the tests read, of any object or list.
type Object struct {
	Metadata struct{ Name, ResourceVersion, Continue string }
	Spec     struct{ HolderIdentity string }
	Items    []Object
}

// Event is one line of a watch.
type Event struct {
	Type   string
	Object Object
}

// StatusError is a reply other than success.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Body) }

// HasStatus tells whether err is a reply with this HTTP status.
func HasStatus(err error, code int) bool {
	var status *StatusError
	return errors.As(err, &status) && status.Code == code
}

// Revision is the etcd revision behind the resource version.
func (o Object) Revision() int64 {
	revision, _ := strconv.ParseInt(o.Metadata.ResourceVersion, 10, 64)
	return revision
}

// Names are those of a list's items.
func (o Object) Names() (names []string) {
	for _, item := range o.Items {
		names = append(names, item.Metadata.Name)
	}
	return names
}

// Named is the JSON of an object that has nothing but a name.
func Named(name string) string { return fmt.Sprintf(`{"metadata": {"name": %q}}`, name) }

func newClient(t testing.TB, kubeconfig []byte) *Client {
	var config struct {
		Clusters []struct{ Cluster map[string]string }
		Users    []struct{ User map[string]string }
	}
	require.NoError(t, yaml.Unmarshal(kubeconfig, &config))
	cluster, user := config.Clusters[0].Cluster, config.Users[0].User
	pem := func(text string) []byte {
		data, err := base64.StdEncoding.DecodeString(text)
		require.NoError(t, err)
		return data
	}
	identity, err := tls.X509KeyPair(pem(user["client-certificate-data"]), pem(user["client-key-data"]))
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(pem(cluster["certificate-authority-data"])))
	transport := &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}},
		ForceAttemptHTTP2: true,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &Client{cluster["server"], &http.Client{Transport: transport}}
}

func (c *Client) Get(path string) (Object, error) { return c.object(http.MethodGet, path, "") }

func (c *Client) Create(path, body string) (Object, error) {
	return c.object(http.MethodPost, path, body)
}

// Patch applies a JSON merge patch.
func (c *Client) Patch(path, body string) (Object, error) {
	return c.object(http.MethodPatch, path, body)
}

// Send makes a request with a body of any type, and returns the whole reply.
func (c *Client) Send(method, path, contentType, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), framework.Patience)
	defer cancel()
	reply, err := c.open(ctx, method, path, contentType, body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	return io.ReadAll(reply)
}

func (c *Client) Delete(path string) error {
	_, err := c.call(http.MethodDelete, path, "")
	return err
}

// Text gets a page that is not JSON.
func (c *Client) Text(path string) (string, error) {
	text, err := c.call(http.MethodGet, path, "")
	return string(text), err
}

// Watch delivers a collection's changes after revision. It closes the channel if the watch ends.
func (c *Client) Watch(t testing.TB, path string, revision int64) <-chan Event {
	t.Helper()
	path = fmt.Sprintf("%s?watch=true&resourceVersion=%d", path, revision)
	body, err := c.open(t.Context(), http.MethodGet, path, "application/json", "")
	require.NoError(t, err)
	events := make(chan Event)
	go func() {
		defer close(events)
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			var event Event
			if decoder.Decode(&event) != nil {
				return
			}
			select {
			case events <- event:
			case <-t.Context().Done():
				return
			}
		}
	}()
	return events
}

// Metric sums the series of one of kube-apiserver's metrics that have all these labels.
func (c *Client) Metric(t testing.TB, name string, labels ...string) (sum float64) {
	t.Helper()
	page, err := c.Text("/metrics")
	require.NoError(t, err)
	for line := range strings.Lines(page) {
		matches := strings.HasPrefix(line, name+"{")
		for _, label := range labels {
			matches = matches && strings.Contains(line, label)
		}
		if matches {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			require.NoError(t, err)
			sum += value
		}
	}
	return sum
}

func (c *Client) object(method, path, body string) (object Object, err error) {
	reply, err := c.call(method, path, body)
	if err == nil {
		err = json.Unmarshal(reply, &object)
	}
	return object, err
}

func (c *Client) call(method, path, body string) ([]byte, error) {
	if method == http.MethodPatch {
		return c.Send(method, path, "application/merge-patch+json", body)
	}
	return c.Send(method, path, "application/json", body)
}

func (c *Client) open(ctx context.Context, method, path, contentType, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, &StatusError{response.StatusCode, string(bytes.TrimSpace(text))}
	}
	return response.Body, nil
}
