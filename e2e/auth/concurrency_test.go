package auth

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"quorate/e2e/framework"
)

func waitForKeys(t *testing.T, client *clientv3.Client, prefix string, count int64) {
	t.Helper()
	framework.Eventually(t, "the keys of "+prefix, func() error {
		found, err := client.Get(framework.Context(t), prefix, clientv3.WithPrefix())
		if err == nil && found.Count != count {
			err = fmt.Errorf("%d keys instead of %d", found.Count, count)
		}
		return err
	})
}

func indexAfter(cluster *framework.Cluster, node *framework.Node) int {
	return (slices.Index(cluster.Nodes, node) + 1) % len(cluster.Nodes)
}

func newSession(t *testing.T, client *clientv3.Client) *concurrency.Session {
	session, err := concurrency.NewSession(client)
	require.NoError(t, err)
	return session
}

func TestMutexExcludesWhileLeadershipMoves(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{})
	var holders, turns atomic.Int32
	var stop atomic.Bool
	var workers sync.WaitGroup
	for _, node := range cluster.Nodes {
		session, ctx := newSession(t, node.Client()), framework.Context(t)
		workers.Go(func() {
			for !stop.Load() && ctx.Err() == nil {
				// A call that meets a change of leader fails, and the next round makes up for it.
				mutex := concurrency.NewMutex(session, "job")
				if mutex.Lock(ctx) != nil {
					continue
				}
				assert.EqualValues(t, 1, holders.Add(1))
				time.Sleep(time.Millisecond)
				holders.Add(-1)
				turns.Add(1)
				for mutex.Unlock(ctx) != nil && ctx.Err() == nil {
				}
			}
			session.Close()
		})
	}
	for _, node := range cluster.Nodes {
		cluster.MoveLeaderTo(node)
		goal := turns.Load() + 10
		require.Eventually(t, func() bool { return turns.Load() >= goal }, framework.Patience, time.Millisecond)
	}
	stop.Store(true)
	workers.Wait()
}

func TestGoClientAndLockServiceShareOneLine(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Size: 1})
	client, ctx := cluster.Client(), framework.Context(t)
	mutex, served := concurrency.NewMutex(newSession(t, client), "job"), newSession(t, client)
	require.NoError(t, mutex.Lock(ctx))

	locked := make(chan string)
	go func() {
		locked <- post(t, cluster.Nodes[0], "lock/lock", "", map[string]any{"name": []byte("job"), "lease": served.Lease()})
	}()
	waitForKeys(t, client, "job/", 2)
	require.NoError(t, mutex.Unlock(ctx))
	require.Contains(t, framework.Receive(t, locked), `"key"`)

	require.ErrorIs(t, mutex.TryLock(ctx), concurrency.ErrLocked)
	require.NoError(t, concurrency.NewMutex(served, "job").TryLock(ctx))
	waitForKeys(t, client, "job/", 1)
}
