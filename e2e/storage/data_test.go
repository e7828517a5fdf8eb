// Package storage moves data directories and backups between quorate and a real etcd.
package storage

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const rootPassword = "secret"

// quick makes a member elect itself, and hash passwords, at once.
var quick = []string{"--heartbeat-interval=20", "--election-timeout=200", "--bcrypt-cost=4"}

func startSingle(t *testing.T, program string, flags ...string) *framework.Node {
	t.Helper()
	return framework.StartSingle(t, program, slices.Concat(quick, flags)...)
}

func asRoot(node *framework.Node) framework.Endpoints {
	return node.Endpoints().As("root", rootPassword)
}

// fill writes history with a compaction inside it, large values, leases, users and roles, and
// turns auth on.
func fill(t *testing.T, node *framework.Node) {
	t.Helper()
	ctx, client := framework.Context(t), node.Client()
	must := func(_ any, err error) {
		t.Helper()
		require.NoError(t, err)
	}
	lease, err := client.Grant(ctx, 3600)
	require.NoError(t, err)
	must(client.Grant(ctx, 7200))
	must(client.Put(ctx, "leased", "v", clientv3.WithLease(lease.ID)))
	for round := range 12 {
		var ops []clientv3.Op
		for n := range 100 {
			ops = append(ops, clientv3.OpPut(fmt.Sprintf("k/%d/%03d", round%5, n), strings.Repeat("v", n*round)))
		}
		must(client.Txn(ctx).Then(ops...).Commit())
		must(client.Delete(ctx, fmt.Sprintf("k/%d/01", round%5), clientv3.WithPrefix()))
	}
	must(client.Compact(ctx, 15, clientv3.WithCompactPhysical()))
	must(client.Put(ctx, "large\x00\xff", strings.Repeat("x", 300_000)))
	must(client.RoleAdd(ctx, "root"))
	must(client.RoleAdd(ctx, "reader"))
	must(client.RoleGrantPermission(ctx, "reader", "k/", "k0", clientv3.PermissionType(clientv3.PermRead)))
	for _, name := range []string{"root", "reader"} {
		must(client.UserAdd(ctx, name, rootPassword))
		must(client.UserGrantRole(ctx, name, name))
	}
	must(client.AuthEnable(ctx))
	must(asRoot(node).Client().Put(ctx, "last", "write"))
}

// data is all that a client can see of what fill wrote.
type data struct {
	Revision, Compacted int64
	Hash                uint32
	Now, Earlier        []string
	Leases              []string
}

func read(t *testing.T, node *framework.Node) (found data) {
	t.Helper()
	ctx, client := framework.Context(t), asRoot(node).Client()
	defer client.Close()
	keysAt := func(revision int64) (lines []string) {
		reply, err := client.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(revision))
		require.NoError(t, err)
		for _, kv := range reply.Kvs {
			lines = append(lines, describe(kv))
		}
		found.Revision = reply.Header.Revision
		return lines
	}
	found.Now = keysAt(0)
	hash, err := client.HashKV(ctx, node.ClientURL, 0)
	require.NoError(t, err)
	found.Hash, found.Compacted = hash.Hash, hash.CompactRevision
	found.Earlier = keysAt(found.Compacted)

	leases, err := client.Leases(ctx)
	require.NoError(t, err)
	for _, lease := range leases.Leases {
		reply, err := client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())
		require.NoError(t, err)
		found.Leases = append(found.Leases, fmt.Sprintf("%x %d %q", lease.ID, reply.GrantedTTL, reply.Keys))
	}
	slices.Sort(found.Leases)
	require.Len(t, found.Leases, 2)

	reader := node.Endpoints().As("reader", rootPassword).Client()
	defer reader.Close()
	_, err = reader.Get(ctx, "k/0/000")
	require.NoError(t, err)
	_, err = reader.Get(ctx, "leased")
	require.ErrorContains(t, err, "permission denied")
	return found
}

func describe(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%q %d %d %d %x %d", kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value))
}

func quorate(t *testing.T, args ...string) *framework.Process {
	t.Helper()
	return framework.Run(t, framework.Command(framework.Quorate(t), args...))
}

func etcdutl(t *testing.T, args ...string) *framework.Process {
	t.Helper()
	return framework.Run(t, framework.Command(framework.Etcdutl(t), args...))
}

func etcdMinor(t *testing.T) int { return framework.Minor(t, framework.Etcd(t)) }

// restoreArgs make node the only member of a cluster restored from file.
func restoreArgs(file string, node *framework.Node, flags ...string) []string {
	return append([]string{
		"snapshot", "restore", file, "--name=" + node.Name, "--data-dir=" + node.DataDir,
		"--initial-cluster=" + node.Name + "=" + node.PeerURL, "--initial-advertise-peer-urls=" + node.PeerURL,
	}, flags...)
}

func requireSoleMember(t *testing.T, node *framework.Node) {
	t.Helper()
	listed, err := asRoot(node).Client().MemberList(framework.Context(t))
	require.NoError(t, err)
	require.Len(t, listed.Members, 1)
	require.Equal(t, []string{node.PeerURL}, listed.Members[0].PeerURLs)
}
