package config

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestDoctorExaminesAnEtcdMemberBeforeTheSwap(t *testing.T) {
	t.Parallel()
	etcd := framework.Etcd(t)
	cluster := framework.StartCluster(t, framework.Config{
		Programs:  []string{etcd, etcd},
		Authority: framework.NewAuthority(t),
	})
	node, id := cluster.Nodes[0], cluster.ID(cluster.Nodes[0])
	doctor := func() string {
		args := append([]string{"doctor"}, node.Args()...)
		return framework.Run(t, framework.Command(framework.Quorate(t), args...)).OK()
	}
	require.Contains(t, doctor(), "a running process uses "+node.DataDir)

	node.Kill()
	report := doctor()
	require.Contains(t, report, fmt.Sprintf("holds etcd's member %x", id))
	require.Contains(t, report, cluster.Nodes[1].PeerURL+" is in cluster")
}
