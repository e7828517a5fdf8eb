package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const lag = "quorate_backup_lag_seconds"

// writer puts one new key after another, and compacts. Unlike framework.Traffic, it gives a write
// all the time that it needs, so that any failure is the cluster's.
type writer struct {
	stop               func()
	acknowledged       map[string]int64
	revision, failures atomic.Int64
	t                  *testing.T
}

func startWriter(t *testing.T, client *clientv3.Client) *writer {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	w := &writer{stop: func() { cancel(); running.Wait() }, acknowledged: map[string]int64{}, t: t}
	t.Cleanup(w.stop)
	running.Go(func() {
		for count := 1; ctx.Err() == nil; count++ {
			key := fmt.Sprint("key/", count)
			reply, err := client.Put(ctx, key, key)
			if err == nil {
				w.acknowledged[key] = reply.Header.Revision
				w.revision.Store(reply.Header.Revision)
			}
			if err == nil && count%100 == 0 {
				_, err = client.Compact(ctx, reply.Header.Revision)
			}
			if err != nil && ctx.Err() == nil {
				t.Log(key, err)
				w.failures.Add(1)
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	return w
}

// progress waits for some more writes, and returns the last one's revision.
func (w *writer) progress() int64 {
	w.t.Helper()
	goal := w.revision.Load() + 20
	framework.Eventually(w.t, "more writes", func() error {
		if revision := w.revision.Load(); revision < goal {
			return fmt.Errorf("at revision %d of %d", revision, goal)
		}
		return nil
	})
	return w.revision.Load()
}

func TestBackupOutlastsADeadLeaderAndOutagesOfTheStore(t *testing.T) {
	t.Parallel()
	s3 := startStore(t)
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Flags: []string{"--backup-url=" + archiveURL}, Env: s3.env()})
	writes := startWriter(t, cluster.Client())
	catchUp := func() {
		t.Helper()
		revision := writes.progress()
		for _, node := range cluster.Running() {
			node.WaitUntilArchived(revision)
		}
	}
	catchUp()
	catchUp()

	// The worst member to lose both leads and uploads.
	const uploaded = "quorate_backup_uploaded_bytes_total"
	leader := slices.MaxFunc(cluster.Nodes, func(a, b *framework.Node) int { return cmp.Compare(a.Metric(uploaded), b.Metric(uploaded)) })
	cluster.MoveLeaderTo(leader)
	leader.Kill()
	catchUp()
	leader.Start()
	catchUp()
	failures := writes.failures.Load()

	outage := func(cause string, begin, end func()) {
		t.Helper()
		logged := map[*framework.Node]int{}
		for _, node := range cluster.Nodes {
			logged[node] = len(node.Log())
		}
		begin()
		for _, node := range cluster.Nodes {
			waitForLine(t, node, logged[node], "backup failed", archiveURL, cause)
			node.WaitForMetric(lag, 3)
			require.Positive(t, node.Metric("quorate_backup_failures_total"))
		}
		revision := writes.progress()
		require.Less(t, leader.Metric("quorate_backup_revision"), float64(revision))
		end()
		catchUp()
		for _, node := range cluster.Nodes {
			waitForLine(t, node, logged[node], "backup works again")
			waitForLagBelow(t, node, 3)
		}
	}
	outage("Connection refused", s3.Kill, s3.start)
	outage("timed out", func() { s3.Signal(syscall.SIGSTOP) }, func() { s3.Signal(syscall.SIGCONT) })

	writes.stop()
	require.Equal(t, failures, writes.failures.Load(), "writes failed while the store was away")
	leader.WaitUntilArchived(writes.revision.Load())
	for _, node := range cluster.Nodes {
		require.Zero(t, node.Metric("quorate_backup_gaps_total"))
		require.NotContains(t, node.Log(), secret)
	}
	cluster.LoseDisks()
	verify(t, s3.env(), archiveURL).requireUnbrokenTo(t, writes.revision.Load())

	cluster.Restore(archiveURL)
	restored, err := cluster.Client().Get(framework.Context(t), "key/", clientv3.WithPrefix())
	require.NoError(t, err)
	for _, kv := range restored.Kvs {
		if writes.acknowledged[string(kv.Key)] == kv.ModRevision && slices.Equal(kv.Key, kv.Value) {
			delete(writes.acknowledged, string(kv.Key))
		}
	}
	require.Empty(t, writes.acknowledged, "acknowledged writes that were not restored")
	cluster.RequireSameHistory()
}

// waitForLine waits for a line, after so many bytes of the log, that has all the parts.
func waitForLine(t *testing.T, node *framework.Node, skipped int, parts ...string) {
	t.Helper()
	framework.Eventually(t, fmt.Sprintf("%s to log %q", node.Name, parts), func() error {
		log := node.Log()[skipped:]
		for line := range strings.Lines(log) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return nil
			}
		}
		return fmt.Errorf("it logged:\n%s", log)
	})
}

func waitForLagBelow(t *testing.T, node *framework.Node, seconds float64) {
	t.Helper()
	framework.Eventually(t, "the lag to fall", func() error {
		if value := node.Metric(lag); value >= seconds {
			framework.Pause()
			return fmt.Errorf("it is %v s on %s", value, node.Name)
		}
		return nil
	})
}
