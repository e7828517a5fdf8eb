// Package upgrade runs the last release and this one in one cluster.
package upgrade

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func released(t *testing.T) string {
	return framework.Program(t, os.Getenv("QUORATE_RELEASED_BIN"))
}

// requireServes has each member lead in turn, while every member writes and renews a lease.
func requireServes(t *testing.T, cluster *framework.Cluster) (clusterID uint64) {
	t.Helper()
	for _, leader := range cluster.Nodes {
		cluster.MoveLeaderTo(leader)
		for _, node := range cluster.Nodes {
			ctx, client := framework.Context(t), node.Client()
			lease, err := client.Grant(ctx, 600)
			require.NoError(t, err)
			renewed, err := client.KeepAliveOnce(ctx, lease.ID)
			require.NoError(t, err)
			require.EqualValues(t, 600, renewed.TTL)
			put, err := client.Put(ctx, node.Name, leader.Name)
			require.NoError(t, err)
			clusterID = put.Header.ClusterId
		}
	}
	cluster.RequireSameHistory()
	return clusterID
}

// upgrade restarts a member on this release, which converts its directory.
func upgrade(t *testing.T, node *framework.Node) {
	t.Helper()
	node.Stop()
	node.Program = framework.Quorate(t)
	node.Start()
	require.Contains(t, node.Log(), "converted the data directory")
}

// goBack replaces a member with a new one of the last release, as docs/upgrading.md says.
func goBack(t *testing.T, cluster *framework.Cluster, node *framework.Node) {
	t.Helper()
	id := cluster.ID(node)
	node.Stop()
	node.Program = released(t)
	node.Spawn()
	require.Contains(t, node.Fails(), "states format 2")
	cluster.Nodes = slices.DeleteFunc(cluster.Nodes, func(other *framework.Node) bool { return other == node })
	framework.Eventually(t, "the removal", func() error {
		_, err := cluster.Leader().Client().MemberRemove(framework.Context(t), id)
		return err
	})
	added, _ := cluster.AddMember(released(t), false)
	added.Start()
}

// requireSnapshot keeps a follower down until the leader has to send it a snapshot.
func requireSnapshot(t *testing.T, cluster *framework.Cluster, traffic *framework.Traffic, from, to *framework.Node) {
	t.Helper()
	cluster.MoveLeaderTo(from)
	// How far back the leader's log reaches varies, as when it has just sent a snapshot.
	for writes := 25; ; writes *= 2 {
		to.Stop()
		for range writes {
			traffic.RequireProgress()
		}
		to.Start()
		traffic.RequireProgress()
		_, err := to.Client().Get(framework.Context(t), "caught-up")
		require.NoError(t, err)
		if strings.Contains(to.Log(), "installing a snapshot from the leader") {
			break
		}
		require.Less(t, writes, 400, "the follower caught up without a snapshot")
	}
	traffic.RequireProgress()
}

func TestAClusterIsUpgradedAndRolledBackUnderTrafficWithSnapshotsBothWays(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"redb", "sled"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			old := released(t)
			cluster := framework.StartCluster(t, framework.Config{
				Calm:     true,
				Programs: []string{old, old, old},
				Flags:    []string{"--backend=" + backend, "--snapshot-count=5", "--snapshot-catchup-entries=5"},
			})
			requireServes(t, cluster)
			nodes, client := slices.Clone(cluster.Nodes), cluster.Client()
			for number := range 20 {
				_, err := client.Put(framework.Context(t), fmt.Sprint("large/", number), strings.Repeat(fmt.Sprint(number), 100_000))
				require.NoError(t, err)
			}
			traffic := framework.StartTraffic(t, client)

			upgrade(t, nodes[0])
			requireSnapshot(t, cluster, traffic, nodes[0], nodes[1])
			require.Contains(t, nodes[0].Log(), `"form":"bbolt"`)
			requireSnapshot(t, cluster, traffic, nodes[1], nodes[0])
			upgrade(t, nodes[1])
			requireSnapshot(t, cluster, traffic, nodes[0], nodes[1])
			require.Contains(t, nodes[0].Log(), `"form":"segments"`)
			upgrade(t, nodes[2])
			traffic.RequireProgress()
			goBack(t, cluster, nodes[2])
			traffic.Finish()

			requireServes(t, cluster)
			for _, node := range cluster.Nodes {
				found, err := node.Client().Get(framework.Context(t), "large/7")
				require.NoError(t, err)
				require.Equal(t, strings.Repeat("7", 100_000), string(found.Kvs[0].Value))
			}
			framework.Eventually(t, "a mark of the founding on each upgraded member", func() (err error) {
				for _, node := range nodes[:2] {
					_, missing := os.Stat(filepath.Join(node.DataDir, "member", "notes", "founding"))
					err = errors.Join(err, missing)
				}
				return err
			})
		})
	}
}

func TestBothReleasesFoundAClusterTogetherAndReplaceThemselvesInIt(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{
		Calm:     true,
		Programs: []string{released(t), framework.Quorate(t), framework.Quorate(t)},
		Flags:    []string{"--initial-cluster-state=auto"},
	})
	clusterID := requireServes(t, cluster)
	for _, node := range cluster.Nodes[:2] {
		node.Kill()
		require.NoError(t, os.RemoveAll(node.DataDir))
		node.Start()
		require.Equal(t, clusterID, requireServes(t, cluster))
	}
}
