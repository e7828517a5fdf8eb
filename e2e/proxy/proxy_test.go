// Package proxy drives a quorate proxy with real clients, in front of quorate and of etcd.
package proxy

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/e2e/framework"
)

// inFrontOfBoth runs a test for each kind of member.
func inFrontOfBoth(t *testing.T, etcd string, test func(t *testing.T, program string)) {
	t.Parallel()
	for name, program := range map[string]string{"quorate": framework.Quorate(t), "etcd": etcd} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, program)
		})
	}
}

// etcdWithV2 ignores ETCD_BIN_DIR, since etcd 3.6 and later have no v2.
func etcdWithV2(t *testing.T) string { return framework.Program(t, "etcd") }

func startProxy(t *testing.T, cluster *framework.Cluster, flags ...string) *framework.Node {
	proxy := cluster.NewProxy(flags...)
	proxy.Start()
	proxy.Endpoints().Etcdctl("get", "any").OK()
	return proxy
}

func TestEtcdctlSpeaksPlainHTTPToAClusterThatDemandsCertificates(t *testing.T) {
	inFrontOfBoth(t, etcdWithV2(t), func(t *testing.T, program string) {
		cluster := framework.StartCluster(t, framework.Config{Programs: []string{program}, Authority: framework.NewAuthority(t), Flags: []string{"--enable-v2=true"}})
		proxy := startProxy(t, cluster).Endpoints()
		v2 := func(args ...string) string { return proxy.EtcdctlV2(append([]string{"--no-sync"}, args...)...).OK() }
		const headerTimeout = 6 * time.Second
		watches := []*framework.Process{
			framework.Start(t, proxy.EtcdctlV2Command("--no-sync", "--timeout="+headerTimeout.String(), "watch", "--forever", "/idle")),
			framework.Start(t, proxy.EtcdctlCommand("watch", "idle")),
		}

		proxy.Etcdctl("put", "color", "teal").OK()
		require.Equal(t, "color\nteal", proxy.Etcdctl("get", "color").OK())
		require.Contains(t, proxy.Etcdctl("member", "list").OK(), cluster.Nodes[0].PeerURL)
		require.Equal(t, "held", proxy.Etcdctl("lock", "door", "echo", "held").OK())
		proxy.Etcdctl("snapshot", "save", t.TempDir()+"/backup").OK()
		v2("set", "/dir/color", "teal")
		require.Equal(t, "teal", v2("get", "/dir/color"))
		require.Equal(t, "/dir/color", v2("ls", "/dir"))
		health, err := proxy.HTTP().Get(proxy.URLs[0] + "/health")
		require.NoError(t, err)
		require.Equal(t, 200, health.StatusCode)

		time.Sleep(headerTimeout + time.Second)
		for _, watch := range watches {
			require.True(t, watch.Running(), watch.Log())
			framework.Eventually(t, "an event", func() error {
				v2("set", "/idle", "woken")
				proxy.Etcdctl("put", "idle", "woken").OK()
				if !strings.Contains(watch.Stdout(), "woken") {
					return errors.New(watch.Log())
				}
				return nil
			})
		}
	})
}

func TestWatchesAndLeasesOutliveAMember(t *testing.T) {
	inFrontOfBoth(t, framework.Etcd(t), func(t *testing.T, program string) {
		cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{program, program, program}})
		proxy, ctx := startProxy(t, cluster), framework.Context(t)
		client, direct := proxy.Client(), cluster.Client()
		lease, err := client.Grant(ctx, 600)
		require.NoError(t, err)
		// The raw streams, because the client would hide a broken one by opening another.
		renewals, err := pb.NewLeaseClient(client.ActiveConnection()).LeaseKeepAlive(ctx)
		require.NoError(t, err)
		renew := func() uint64 {
			require.NoError(t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease.ID)}))
			renewed, err := renewals.Recv()
			require.NoError(t, err)
			require.EqualValues(t, 600, renewed.TTL)
			return renewed.Header.MemberId
		}
		behind := renew()
		watch, err := pb.NewWatchClient(client.ActiveConnection()).Watch(ctx)
		require.NoError(t, err)
		create := &pb.WatchCreateRequest{Key: []byte("k"), RangeEnd: []byte("l"), Fragment: true}
		require.NoError(t, watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
		created, err := watch.Recv()
		require.NoError(t, err)

		var last int64
		for round := range 20 {
			for _, node := range cluster.Running() {
				if round == 10 && cluster.ID(node) == behind {
					node.Kill()
					direct = cluster.Leader().Client()
				}
			}
			put, err := direct.Put(ctx, fmt.Sprint("k", round), "v")
			require.NoError(t, err)
			last = put.Header.Revision
		}
		for next := created.Header.Revision + 1; next <= last; {
			reply, err := watch.Recv()
			require.NoError(t, err)
			for _, event := range reply.Events {
				require.Equal(t, next, event.Kv.ModRevision)
				next++
			}
		}
		require.NotEqual(t, behind, renew())
	})
}

func TestTheCertificatesUserIsLentOnlyOnRequest(t *testing.T) {
	t.Parallel()
	authority := framework.NewAuthority(t)
	cluster := framework.StartCluster(t, framework.Config{Programs: []string{etcdWithV2(t)}, Authority: authority, Flags: []string{"--enable-v2=true"}})
	asRoot := authority.Issue("root").ServerFlags("peer-")
	guarded := startProxy(t, cluster, asRoot...).Endpoints()
	lending := startProxy(t, cluster, append(asRoot, "--proxy-lend-identity")...).Endpoints()
	lending.Etcdctl("user", "add", "root:secret").OK()
	lending.Etcdctl("auth", "enable").OK()
	for _, command := range []string{"user add root:secret", "auth enable", "role remove guest"} {
		lending.EtcdctlV2(strings.Fields("--no-sync " + command)...).OK()
	}

	lending.Etcdctl("put", "k", "v").OK()
	lending.EtcdctlV2("--no-sync", "set", "k", "v").OK()
	require.Contains(t, guarded.Etcdctl("put", "k", "v").Fails(), "user name is empty")
	require.Contains(t, guarded.EtcdctlV2("--no-sync", "set", "k", "v").Fails(), "Insufficient credentials")
	guarded.As("root", "secret").Etcdctl("put", "k", "v").OK()
	guarded.As("root", "secret").EtcdctlV2("--no-sync", "set", "k", "v").OK()
}
