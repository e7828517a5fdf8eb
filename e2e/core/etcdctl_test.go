// Package core drives keys, watches and leases with etcdctl and the official Go client.
package core

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestEtcdctlKeys(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Authority: framework.NewAuthority(t)})
	ctl := cluster.Endpoints()

	for i, node := range cluster.Nodes {
		require.Equal(t, "OK", node.Endpoints().Etcdctl("put", fmt.Sprint("n", i), node.Name).OK())
	}
	for _, node := range cluster.Nodes {
		require.Equal(t, "n0\nm0\nn1\nm1\nn2\nm2", node.Endpoints().Etcdctl("get", "n", "--prefix").OK())
	}
	require.Equal(t, "OK\nn0\nm0", ctl.Etcdctl("put", "n0", "new", "--prev-kv").OK())
	require.Equal(t, "m0", ctl.Etcdctl("get", "n0", "--rev=2", "--print-value-only").OK())
	require.Equal(t, "n2\nm2", ctl.Etcdctl("get", "n", "--prefix", "--order=DESCEND", "--limit=1").OK())

	txn := ctl.EtcdctlCommand("txn")
	txn.Stdin = strings.NewReader("value(\"n0\") = \"new\"\n\ndel n1\nget n2\n\nput n0 wrong\n\n")
	require.Equal(t, "SUCCESS\n\n1\n\nn2\nm2", framework.Run(t, txn).OK())

	require.Equal(t, "compacted revision 5", ctl.Etcdctl("compaction", "5").OK())
	require.Contains(t, ctl.Etcdctl("get", "n0", "--rev=2").Fails(), "required revision has been compacted")
	require.Equal(t, "2", ctl.Etcdctl("del", "n", "--prefix").OK())

	require.Equal(t, 3, strings.Count(ctl.Etcdctl("member", "list").OK(), ", started, "))
	require.Equal(t, 3, strings.Count(ctl.Etcdctl("endpoint", "health").Log(), "is healthy"))
	require.Len(t, strings.Split(ctl.Etcdctl("endpoint", "status").OK(), "\n"), 3)
	require.EqualValues(t, 7, cluster.RequireSameHistory())
}

func TestEtcdctlWatchAndLeaseThroughKills(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{})
	ctl := cluster.Endpoints()
	watch := framework.Start(t, ctl.EtcdctlCommand("watch", "svc/", "--prefix", "--rev=1"))

	lease := strings.Fields(ctl.Etcdctl("lease", "grant", "600").OK())[1]
	ctl.Etcdctl("put", "svc/a", "1", "--lease="+lease).OK()
	watch.WaitForLog("svc/a\n1\n")

	cluster.Leader().Kill()
	survivor := cluster.Leader().Endpoints()
	survivor.Etcdctl("put", "svc/b", "2").OK()
	require.Contains(t, survivor.Etcdctl("lease", "keep-alive", "--once", lease).OK(), "TTL(600)")

	cluster.Kill()
	cluster.Start()
	cluster.Leader()
	require.Equal(t, "svc/a\n1\nsvc/b\n2", ctl.Etcdctl("get", "svc/", "--prefix").OK())
	require.Contains(t, ctl.Etcdctl("lease", "timetolive", "--keys", lease).OK(), "attached keys([svc/a])")
	require.Equal(t, "found 1 leases\n"+lease, ctl.Etcdctl("lease", "list").OK())
	ctl.Etcdctl("lease", "revoke", lease).OK()

	watch.WaitForLog("DELETE\nsvc/a\n\n")
	require.Equal(t, "PUT\nsvc/a\n1\nPUT\nsvc/b\n2\nDELETE\nsvc/a\n\n", watch.Stdout())
}
