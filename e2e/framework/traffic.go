package framework

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	trafficPrefix = "traffic/"
	trafficTTL    = 20
)

// Traffic writes, watches, compacts and keeps a lease alive until Finish.
type Traffic struct {
	t      *testing.T
	client *clientv3.Client
	lease  clientv3.LeaseID
	stop   context.CancelFunc
	done   sync.WaitGroup
	// acknowledged maps each write's key to its revision. Every revision is one write's.
	acknowledged sync.Map
	written      atomic.Int64
	watched      atomic.Int64
}

// StartTraffic must be the only writer.
func StartTraffic(t *testing.T, client *clientv3.Client) *Traffic {
	granted, err := client.Grant(Context(t), trafficTTL)
	require.NoError(t, err)
	leased, err := client.Put(Context(t), "leased", "", clientv3.WithLease(granted.ID))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	tr := &Traffic{t: t, client: client, lease: granted.ID, stop: stop}
	tr.watched.Store(leased.Header.Revision)
	t.Cleanup(func() { stop(); tr.done.Wait() })

	count := 0
	tr.repeat(ctx, 20*time.Millisecond, func(ctx context.Context) {
		count++
		key := fmt.Sprint(trafficPrefix, count)
		if put, err := client.Put(ctx, key, key); err == nil {
			tr.acknowledged.Store(key, put.Header.Revision)
			tr.written.Store(put.Header.Revision)
		}
	})
	// Failed renewals and compactions are retried; Finish sees whether the lease outlived them.
	tr.repeat(ctx, time.Second, func(ctx context.Context) { _, _ = client.KeepAliveOnce(ctx, tr.lease) })
	tr.repeat(ctx, 3*time.Second, func(ctx context.Context) { _, _ = client.Compact(ctx, max(1, tr.watched.Load()-50)) })
	tr.done.Go(func() { tr.watch(ctx) })
	return tr
}

func (tr *Traffic) repeat(ctx context.Context, pause time.Duration, attempt func(context.Context)) {
	tr.done.Go(func() {
		for ctx.Err() == nil {
			limited, cancel := context.WithTimeout(ctx, 3*time.Second)
			attempt(limited)
			cancel()
			time.Sleep(pause)
		}
	})
}

// watch starts again where it stopped if a member does not know its token.
func (tr *Traffic) watch(ctx context.Context) {
	for ctx.Err() == nil {
		watcher := clientv3.NewWatcher(tr.client)
		for reply := range watcher.Watch(ctx, trafficPrefix, clientv3.WithPrefix(), clientv3.WithRev(tr.watched.Load()+1)) {
			assert.Zero(tr.t, reply.CompactRevision, "the watch was passed by a compaction")
			for _, event := range reply.Events {
				assert.Equal(tr.t, tr.watched.Swap(event.Kv.ModRevision)+1, event.Kv.ModRevision, "a gap or repeat in the watch")
			}
		}
		watcher.Close()
		Pause()
	}
}

// RequireProgress waits until a new write has been acknowledged and watched.
func (tr *Traffic) RequireProgress() {
	tr.t.Helper()
	before := tr.written.Load()
	Eventually(tr.t, "writes and events", func() error {
		if written, watched := tr.written.Load(), tr.watched.Load(); min(written, watched) <= before {
			return fmt.Errorf("written %d, watched %d", written, watched)
		}
		return nil
	})
}

// Finish stops it, and requires every acknowledged write.
func (tr *Traffic) Finish() {
	tr.RequireProgress()
	tr.stop()
	tr.done.Wait()
	stored, err := tr.client.Get(Context(tr.t), "", clientv3.WithPrefix())
	require.NoError(tr.t, err)
	revisions := map[string]int64{}
	for _, kv := range stored.Kvs {
		revisions[string(kv.Key)] = kv.ModRevision
	}
	require.Contains(tr.t, revisions, "leased", "the kept lease expired")
	count := 0
	for key, revision := range tr.acknowledged.Range {
		require.Equal(tr.t, revision, revisions[key.(string)], "acknowledged write %s", key)
		count++
	}
	tr.t.Logf("%d acknowledged writes were kept and watched", count)
}
