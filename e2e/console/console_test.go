// Package console tests `quorate console`. Go sets up each cluster, and a Python scenario uses the
// page in Chromium. With CONSOLE_SCREENSHOTS set to a directory, the scenarios leave pictures there.
package console

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

type console struct {
	*framework.Process
	url string
}

func startConsole(t *testing.T, flags ...string) console {
	t.Helper()
	args := append([]string{"console", "--dial-timeout=60s", "--command-timeout=60s"}, flags...)
	process := framework.Start(t, framework.Command(framework.Quorate(t), args...))
	process.WaitForLog("Open that URL")
	framework.Eventually(t, "the URL", func() error {
		if !strings.HasSuffix(process.Stdout(), "/\n") {
			return fmt.Errorf("it printed %q", process.Log())
		}
		return nil
	})
	return console{process, strings.TrimSuffix(process.Stdout(), "\n")}
}

type scenario struct {
	*framework.Process
	t     *testing.T
	input io.Writer
}

// play starts a script on the console's page. The commands that it runs find quorate on PATH.
func (c console) play(t *testing.T, script string, args ...string) scenario {
	t.Helper()
	bin := t.TempDir()
	require.NoError(t, os.Symlink(framework.Quorate(t), filepath.Join(bin, "quorate")))
	cmd := framework.Python(t, append([]string{script, c.url}, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH"), "CHROMIUM="+framework.Program(t, "chromium"))
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	return scenario{framework.Start(t, cmd), t, input}
}

// when does what the script asks for with `please`.
func (s scenario) when(request string, action func()) {
	s.t.Helper()
	s.WaitForLog("please " + request + "\n")
	action()
	_, err := io.WriteString(s.input, "done\n")
	require.NoError(s.t, err)
}

func put(t *testing.T, client *clientv3.Client, key, value string, options ...clientv3.OpOption) int64 {
	t.Helper()
	reply, err := client.Put(framework.Context(t), key, value, options...)
	require.NoError(t, err)
	return reply.Header.Revision
}

func remove(t *testing.T, client *clientv3.Client, key string) {
	t.Helper()
	_, err := client.Delete(framework.Context(t), key)
	require.NoError(t, err)
}

func requireValue(t *testing.T, client *clientv3.Client, key, value string) {
	t.Helper()
	reply, err := client.Get(framework.Context(t), key)
	require.NoError(t, err)
	require.Len(t, reply.Kvs, 1, "%q", key)
	require.Equal(t, value, string(reply.Kvs[0].Value))
}

// putStory writes what browser.py's check_story looks for.
func putStory(t *testing.T, client *clientv3.Client) {
	t.Helper()
	put(t, client, "/app/config", `{"id":9007199254740993,"replicas":3,"password":"hunter2"}`)
	put(t, client, "/app/config", `{"id":9007199254740993,"replicas":5,"password":"hunter2"}`)
	put(t, client, "/app/gone", "precious")
	remove(t, client, "/app/gone")
	// A JavaScript number cannot hold this ID.
	grant := &pb.LeaseGrantRequest{ID: 0x7000000000000001, TTL: 3600}
	lease, err := clientv3.RetryLeaseClient(client).LeaseGrant(framework.Context(t), grant)
	require.NoError(t, err)
	put(t, client, "/app/lock", "held", clientv3.WithLease(clientv3.LeaseID(lease.ID)))
}
