// Package auth drives auth, locks and elections with etcdctl and the official Go client.
package auth

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

var quickPasswords = []string{"--bcrypt-cost=4"}

// enableAuth follows docs/auth.md. ann may read and write team/. It returns root's endpoints.
func enableAuth(cluster *framework.Cluster, ctl framework.Endpoints) framework.Endpoints {
	for _, command := range []string{
		"user add root:secret",
		"user grant-role root root",
		"role add team",
		"role grant-permission team --prefix readwrite team/",
		"user add ann:sesame",
		"user grant-role ann team",
		"auth enable",
	} {
		ctl.Etcdctl(strings.Fields(command)...).OK()
	}
	cluster.RootPassword = "secret"
	return ctl.As("root", "secret")
}

func TestEtcdctlManagesUsersAndRoles(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Size: 1, Flags: quickPasswords})
	nobody := cluster.Endpoints()
	root, ann := enableAuth(cluster, nobody), nobody.As("ann", "sesame")

	require.Equal(t, "ann\nroot", root.Etcdctl("user", "list").OK())
	require.Contains(t, ann.Etcdctl("user", "get", "ann").OK(), "Roles: team")
	require.Contains(t, ann.Etcdctl("role", "get", "team").OK(), "[team/, team0) (prefix team/)")
	ann.Etcdctl("put", "team/a", "1").OK()
	require.Contains(t, ann.Etcdctl("put", "other", "1").Fails(), "permission denied")
	require.Contains(t, nobody.Etcdctl("get", "team/a").Fails(), "user name is empty")

	root.Etcdctl("role", "revoke-permission", "team", "--prefix", "team/").OK()
	require.Contains(t, ann.Etcdctl("get", "team/a").Fails(), "permission denied")
	root.Etcdctl("user", "delete", "ann").OK()
	require.Contains(t, ann.Etcdctl("get", "team/a").Fails(), "invalid user ID or password")
	root.Etcdctl("auth", "disable").OK()
	require.Equal(t, "team/a\n1", nobody.Etcdctl("get", "team/a").OK())
}

func TestEtcdctlLockAndElectThroughLeaderChanges(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Flags: quickPasswords})
	follower := cluster.Follower()
	ann := enableAuth(cluster, follower.Endpoints()).As("ann", "sesame")
	start := func(args ...string) *framework.Process { return framework.Start(t, ann.EtcdctlCommand(args...)) }

	holder, leader := start("lock", "--ttl=60", "team/lock"), start("elect", "team/vote", "first")
	holder.WaitForLog("team/lock/")
	leader.WaitForLog("first")
	waiter, rival := start("lock", "--ttl=60", "team/lock", "echo", "locked"), start("elect", "team/vote", "second")
	listener := start("elect", "--listen", "team/vote")
	listener.WaitForLog("first")
	client := ann.Client()
	waitForKeys(t, client, "team/", 4)

	cluster.MoveLeaderTo(cluster.Nodes[indexAfter(cluster, follower)])
	cluster.Leader().Kill()
	cluster.Leader()
	waitForKeys(t, client, "team/", 4)
	require.Empty(t, waiter.Stdout()+rival.Stdout())

	holder.Signal(syscall.SIGINT)
	require.Equal(t, "locked", waiter.OK())
	leader.Signal(syscall.SIGINT)
	rival.WaitForLog("second")
	listener.WaitForLog("second")
}
