// Package upgrade runs the last release and this one in one cluster.
package upgrade

import (
	"errors"
	"os"
	"path/filepath"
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

func roll(t *testing.T, cluster *framework.Cluster, program string, clusterID uint64) {
	t.Helper()
	for _, node := range cluster.Nodes {
		node.Stop()
		node.Program = program
		node.Start()
		require.Equal(t, clusterID, requireServes(t, cluster))
	}
}

func TestAClusterIsUpgradedAndRolledBackOneMemberAtATime(t *testing.T) {
	t.Parallel()
	old := released(t)
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{old, old, old}})
	clusterID := requireServes(t, cluster)
	roll(t, cluster, framework.Quorate(t), clusterID)
	framework.Eventually(t, "a mark of the founding on each member", func() (err error) {
		for _, node := range cluster.Nodes {
			_, missing := os.Stat(filepath.Join(node.DataDir, "member", "notes", "founding"))
			err = errors.Join(err, missing)
		}
		return err
	})
	roll(t, cluster, old, clusterID)
	roll(t, cluster, framework.Quorate(t), clusterID)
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
