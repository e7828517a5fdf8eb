package core

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

// quorate refuses this txn as a duplicate key, but an etcd member puts it in the log.
func TestAPutAfterAnOpenEndedDeleteSurvivesCompaction(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{
		Calm:     true,
		Programs: []string{framework.Etcd(t), framework.Quorate(t)},
	})
	etcd, quorate, ctx := cluster.Nodes[0].Client(), cluster.Nodes[1], framework.Context(t)
	create(t, etcd, "cfg/a")
	replaced, err := etcd.Txn(ctx).
		Then(clientv3.OpDelete("cfg/", clientv3.WithFromKey()), clientv3.OpPut("cfg/a", "new")).
		Commit()
	require.NoError(t, err)
	_, err = quorate.Client().Compact(ctx, replaced.Header.Revision, clientv3.WithCompactPhysical())
	require.NoError(t, err)

	require.Equal(t, "cfg/a\nnew", quorate.Endpoints().Etcdctl("get", "cfg/a").OK())
	quorate.Stop()
	quorate.Start()
	require.Equal(t, "cfg/a\nnew", quorate.Endpoints().Etcdctl("get", "cfg/a", "--consistency=s").OK())
}
