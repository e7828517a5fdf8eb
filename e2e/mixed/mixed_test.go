// Package mixed runs quorate and etcd members as one cluster.
package mixed

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

func TestEachKindLeads(t *testing.T) {
	t.Parallel()
	for name, authority := range map[string]*framework.Authority{"plain": nil, "mTLS": framework.NewAuthority(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			quorate, etcd := framework.Quorate(t), framework.Etcd(t)
			// Two of each, so that either kind of leader has both kinds of follower.
			cluster := framework.StartCluster(t, framework.Config{
				Calm:     true,
				Programs: []string{quorate, etcd, quorate, etcd}, Authority: authority,
			})
			for _, leader := range cluster.Nodes[:2] {
				cluster.MoveLeaderTo(leader)
				useEveryMember(t, cluster, leader.Name+"/")
			}
			cluster.RequireSameHistory()
		})
	}
}

// useEveryMember writes, reads, watches and renews through each member.
func useEveryMember(t *testing.T, cluster *framework.Cluster, prefix string) {
	ctx := framework.Context(t)
	var clients []*clientv3.Client
	var watches []clientv3.WatchChan
	for _, node := range cluster.Nodes {
		client := node.Client()
		watch := client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		require.True(t, framework.Receive(t, watch).Created)
		clients, watches = append(clients, client), append(watches, watch)
	}
	requireEvent := func(kind, key string) {
		for _, watch := range watches {
			events := framework.Receive(t, watch).Events
			require.Len(t, events, 1)
			require.Equal(t, kind+" "+key, fmt.Sprintf("%s %s", events[0].Type, events[0].Kv.Key))
		}
	}

	for index, writer := range clients {
		// Large enough to span many reads and HTTP chunks.
		key, value := fmt.Sprint(prefix, index), strings.Repeat("v", index*300_000)
		lease, err := writer.Grant(ctx, 600)
		require.NoError(t, err)
		_, err = writer.Put(ctx, key, value, clientv3.WithLease(lease.ID))
		require.NoError(t, err)
		for _, reader := range clients {
			read, err := reader.Get(ctx, key)
			require.NoError(t, err)
			require.True(t, len(read.Kvs) == 1 && string(read.Kvs[0].Value) == value)

			renewed, err := reader.KeepAliveOnce(ctx, lease.ID)
			require.NoError(t, err)
			require.EqualValues(t, 600, renewed.TTL)
			left, err := reader.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())
			require.NoError(t, err)
			require.Equal(t, [][]byte{[]byte(key)}, left.Keys)
		}
		requireEvent("PUT", key)

		_, err = writer.Revoke(ctx, lease.ID)
		require.NoError(t, err)
		requireEvent("DELETE", key)
		_, err = writer.KeepAliveOnce(ctx, lease.ID)
		require.ErrorIs(t, err, rpctypes.ErrLeaseNotFound)
		left, err := writer.TimeToLive(ctx, lease.ID)
		require.NoError(t, err)
		require.EqualValues(t, -1, left.TTL)
	}
}

func TestSnapshotsPassBothWays(t *testing.T) {
	t.Parallel()
	quorate, etcd := framework.Quorate(t), framework.Etcd(t)
	for name, programs := range map[string][]string{
		"from quorate": {quorate, quorate, etcd},
		"from etcd":    {etcd, etcd, quorate},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := framework.NewCluster(t, framework.Config{
				Calm:     true,
				Programs: programs, Flags: []string{"--snapshot-count=10"},
			})
			writes := 50
			for _, node := range cluster.Nodes {
				if flag := catchUpFlag(t, node.Program); flag != "" {
					node.SetFlag(flag, "5")
				} else if node != cluster.Nodes[2] {
					writes = 5300
					node.SetFlag("--snapshot-count", "100")
				}
			}
			cluster.Start()
			sender, receiver := cluster.Nodes[0], cluster.Nodes[2]
			cluster.MoveLeaderTo(sender)
			cluster.RequireSameHistory()
			watch := receiver.Client().Watch(t.Context(), "k", clientv3.WithPrefix(), clientv3.WithRev(2))
			receiver.Kill()
			time.Sleep(4 * time.Second) // A leader keeps its log for a member that it has heard lately.
			putMany(t, sender.Client(), writes)

			receiver.Start()
			revision := cluster.RequireSameHistory()
			require.Contains(t, metrics(t, receiver), "etcd_network_snapshot_receive_success{")
			for next := int64(2); next <= revision; {
				for _, event := range framework.Receive(t, watch).Events {
					require.Equal(t, next, event.Kv.ModRevision)
					next++
				}
			}
		})
	}
}

// catchUpFlag shortens the log that a server keeps behind a snapshot. etcd 3.4 has no such flag.
func catchUpFlag(t *testing.T, server string) string {
	help := framework.Run(t, framework.Command(server, "--help")).Log()
	for _, flag := range []string{"--snapshot-catchup-entries", "--experimental-snapshot-catchup-entries"} {
		if strings.Contains(help, flag) {
			return flag
		}
	}
	return ""
}

func putMany(t *testing.T, client *clientv3.Client, count int) {
	const writers = 50
	done := make(chan error, writers)
	for writer := range writers {
		go func() {
			var err error
			for n := writer; n < count && err == nil; n += writers {
				_, err = client.Put(t.Context(), fmt.Sprint("k", n), "v")
			}
			done <- err
		}()
	}
	for range writers {
		require.NoError(t, framework.Receive(t, done))
	}
}

func metrics(t *testing.T, node *framework.Node) string {
	response, err := node.Endpoints().HTTP().Get(node.ClientURL + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(text)
}
