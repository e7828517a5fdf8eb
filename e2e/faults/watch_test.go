package faults

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

func TestAWatcherThatNeverReadsHoldsNoMemoryAndNoWriter(t *testing.T) {
	t.Parallel()
	const writes, compactEvery = 200, 8
	// A debug build checkpoints large values several times faster with sled.
	cluster, _ := startOnDisks(t, 1, "--backend=sled")
	node, client := cluster.Nodes[0], cluster.Client()
	// The client library would read on, into a queue of its own.
	watch, err := pb.NewWatchClient(narrowConnection(t, node)).Watch(t.Context())
	require.NoError(t, err)
	create := &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("k")}}
	require.NoError(t, watch.Send(&pb.WatchRequest{RequestUnion: create}))
	reply, err := watch.Recv()
	require.NoError(t, err)
	require.True(t, reply.Created)
	next, before, value := reply.Header.Revision+1, node.PeakMemory(), strings.Repeat("v", mib)

	var compacted int64
	for write := 1; write <= writes; write++ {
		ctx := framework.Context(t)
		written, err := client.Put(ctx, "k", value)
		require.NoError(t, err)
		if write%compactEvery == 0 {
			compacted = written.Header.Revision
			_, err = client.Compact(ctx, compacted, clientv3.WithCompactPhysical())
			require.NoError(t, err)
			// Values also stay until they are checkpointed, under a far larger budget. This waits for that.
			_, err = client.Defragment(ctx, node.ClientURL)
			require.NoError(t, err)
		}
	}
	// For recent history, log entries and a checkpoint. With the slack, still less than was written.
	requireGrowthWithin(t, node, before, 64*mib)

	// It gets what was on its way, and then learns that it has missed the rest.
	for !reply.Canceled {
		reply, err = watch.Recv()
		require.NoError(t, err)
		for _, event := range reply.Events {
			require.Equal(t, next, event.Kv.ModRevision)
			next++
		}
		require.Less(t, next, compacted, "the events were queued")
	}
	require.Equal(t, compacted, reply.CompactRevision)
}
