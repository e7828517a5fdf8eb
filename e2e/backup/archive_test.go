package backup

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

// timeline is what `backup list` and `backup verify` say of one.
type timeline struct {
	Timeline  string
	Encrypted bool
	Spans     []struct{ From, To place }
	Gaps      []struct{ After, Before place }
}

type place struct{ Revision int64 }

func quorate(t *testing.T, env []string, args ...string) *framework.Process {
	t.Helper()
	cmd := framework.Command(framework.Quorate(t), args...)
	cmd.Env = append(cmd.Env, env...)
	return framework.Run(t, cmd)
}

// verify requires a sound archive with one timeline.
func verify(t *testing.T, env []string, url string, flags ...string) timeline {
	t.Helper()
	var report struct{ Timelines []timeline }
	output := quorate(t, env, append([]string{"backup", "verify", "--backup-url=" + url, "-w=json"}, flags...)...).OK()
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	require.Len(t, report.Timelines, 1, output)
	return report.Timelines[0]
}

func (tl timeline) requireUnbrokenTo(t *testing.T, revision int64) {
	t.Helper()
	require.Empty(t, tl.Gaps)
	require.Len(t, tl.Spans, 1)
	require.GreaterOrEqual(t, tl.Spans[0].To.Revision, revision)
}

// put returns the write's revision.
func put(t *testing.T, client *clientv3.Client, key, value string, options ...clientv3.OpOption) int64 {
	t.Helper()
	reply, err := client.Put(framework.Context(t), key, value, options...)
	require.NoError(t, err)
	return reply.Header.Revision
}

// putLeased gives the key a new lease that outlasts the test.
func putLeased(t *testing.T, client *clientv3.Client, key, value string) clientv3.LeaseID {
	t.Helper()
	lease, err := client.Grant(framework.Context(t), 3600)
	require.NoError(t, err)
	put(t, client, key, value, clientv3.WithLease(lease.ID))
	return lease.ID
}

// contents maps each key under prefix to its value and lease.
func contents(t *testing.T, client *clientv3.Client, prefix string) map[string]string {
	t.Helper()
	reply, err := client.Get(framework.Context(t), prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	found := map[string]string{}
	for _, kv := range reply.Kvs {
		found[string(kv.Key)] = fmt.Sprintf("%s, lease %x", kv.Value, kv.Lease)
	}
	return found
}

// succeeds takes a call's results, and requires that it had no error.
func succeeds(t *testing.T) func(any, error) {
	return func(_ any, err error) {
		t.Helper()
		require.NoError(t, err)
	}
}

// after is the rest of the line that follows text.
func after(t *testing.T, output, text string) string {
	t.Helper()
	_, rest, found := strings.Cut(output, text)
	require.True(t, found, "no %q in: %s", text, output)
	line, _, _ := strings.Cut(rest, "\n")
	return line
}
