package core

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

// create retries until key exists. The compare makes a retry harmless.
func create(t *testing.T, client *clientv3.Client, key string, options ...clientv3.OpOption) {
	t.Helper()
	framework.Eventually(t, "a write", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		absent := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
		_, err := client.Txn(ctx).If(absent).Then(clientv3.OpPut(key, "v", options...)).Commit()
		return err
	})
}

func TestClientRecognisesErrors(t *testing.T) {
	t.Parallel()
	client, ctx := framework.StartSingle(t, framework.Quorate(t)).Client(), framework.Context(t)
	create(t, client, "a")
	create(t, client, "b")
	_, err := client.Compact(ctx, 3)
	require.NoError(t, err)

	for expected, op := range map[error]clientv3.Op{
		rpctypes.ErrEmptyKey:        clientv3.OpPut("", "v"),
		rpctypes.ErrCompacted:       clientv3.OpGet("a", clientv3.WithRev(2)),
		rpctypes.ErrFutureRev:       clientv3.OpGet("a", clientv3.WithRev(4)),
		rpctypes.ErrLeaseNotFound:   clientv3.OpPut("a", "v", clientv3.WithLease(7)),
		rpctypes.ErrKeyNotFound:     clientv3.OpPut("c", "", clientv3.WithIgnoreValue()),
		rpctypes.ErrRequestTooLarge: clientv3.OpPut("a", string(make([]byte, 1600<<10))),
		rpctypes.ErrDuplicateKey: clientv3.OpTxn(nil,
			[]clientv3.Op{clientv3.OpPut("a", "1"), clientv3.OpPut("a", "2")}, nil),
	} {
		_, err := client.Do(ctx, op)
		require.ErrorIs(t, err, expected)
	}
	stale := framework.Receive(t, client.Watch(ctx, "a", clientv3.WithRev(2)))
	require.ErrorIs(t, stale.Err(), rpctypes.ErrCompacted)
	require.EqualValues(t, 3, stale.CompactRevision)
}

func TestWatchSeesEveryWriteOnceThroughKills(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{})
	client := cluster.Client()
	watch := client.Watch(t.Context(), "k", clientv3.WithPrefix(), clientv3.WithRev(1))

	written := 0
	for _, kill := range []func(){
		func() { cluster.Follower().Kill() },
		func() { cluster.Leader().Kill() },
		cluster.Kill,
	} {
		for range 20 {
			create(t, client, fmt.Sprint("k", written))
			written++
		}
		kill()
		cluster.Start()
	}

	for seen := 0; seen < written; {
		reply := framework.Receive(t, watch)
		require.NoError(t, reply.Err())
		for _, event := range reply.Events {
			require.Equal(t, fmt.Sprint("k", seen), string(event.Kv.Key))
			require.EqualValues(t, seen+2, event.Kv.ModRevision)
			seen++
		}
	}
	require.EqualValues(t, written+1, cluster.RequireSameHistory())
}

func TestKeptLeaseOutlivesItsLeaderAndAnAbandonedOneExpires(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{})
	client, ctx := cluster.Follower().Client(), framework.Context(t)
	// Were it not renewed, the kept lease would be the first to expire.
	kept, err := client.Grant(ctx, 6)
	require.NoError(t, err)
	abandoned, err := client.Grant(ctx, 7)
	require.NoError(t, err)
	_, err = client.KeepAlive(ctx, kept.ID)
	require.NoError(t, err)
	create(t, client, "lease/kept", clientv3.WithLease(kept.ID))
	create(t, client, "lease/abandoned", clientv3.WithLease(abandoned.ID))
	deletions := client.Watch(ctx, "lease/", clientv3.WithPrefix(), clientv3.WithRev(1), clientv3.WithFilterPut())

	cluster.Leader().Kill()

	expired := framework.Receive(t, deletions).Events
	require.Len(t, expired, 1)
	require.Equal(t, "lease/abandoned", string(expired[0].Kv.Key))
	left, err := client.TimeToLive(ctx, kept.ID, clientv3.WithAttachedKeys())
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("lease/kept")}, left.Keys)
}

func TestRequireLeaderEndsAWatchWithoutQuorum(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{})
	ctx := clientv3.WithRequireLeader(framework.Context(t))
	watch := cluster.Nodes[0].Client().Watch(ctx, "k", clientv3.WithCreatedNotify())
	require.True(t, framework.Receive(t, watch).Created)

	cluster.Nodes[1].Kill()
	cluster.Nodes[2].Kill()

	ended := framework.Receive(t, watch)
	require.ErrorIs(t, ended.Err(), rpctypes.ErrNoLeader)
}
