package proxy

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

func startGRPCProxy(t *testing.T, program string, member *framework.Node, flags ...string) framework.Endpoints {
	url := framework.FreeURL(t, "http")
	address := strings.TrimPrefix(url, "http://")
	args := []string{"grpc-proxy", "start", "--endpoints", member.ClientURL, "--listen-addr", address, "--advertise-client-url", address}
	framework.Start(t, framework.Command(program, append(args, flags...)...)).WaitForLog("started gRPC proxy")
	return framework.Endpoints{T: t, URLs: []string{url}}
}

// During a switch, proxies of both kinds serve the same applications.
func TestBothKindsOfProxyShareANamespaceAndTheirList(t *testing.T) {
	t.Parallel()
	member := framework.StartSingle(t, framework.NewestEtcd(t))
	flags := []string{"--namespace=app/", "--resolver-prefix=proxies", "--resolver-ttl=600"}
	ours, theirs := startGRPCProxy(t, framework.Quorate(t), member, flags...), startGRPCProxy(t, framework.NewestEtcd(t), member, flags...)
	for _, proxy := range []framework.Endpoints{ours, theirs} {
		framework.Eventually(t, "both proxies in the list", func() error {
			list := proxy.Etcdctl("member", "list").OK()
			for _, url := range append(ours.URLs, theirs.URLs...) {
				if !strings.Contains(list, strings.TrimPrefix(url, "http://")) {
					return fmt.Errorf("%s is not in %s", url, list)
				}
			}
			return nil
		})
	}
	member.Endpoints().Etcdctl("put", "outside", "v").OK()
	ours.Etcdctl("put", "a", "1").OK()
	theirs.Etcdctl("put", "b", "2").OK()
	for _, get := range []string{"a", "a c", "--from-key b", "--prefix proxies/", "outside"} {
		args := append([]string{"get"}, strings.Fields(get)...)
		require.Equal(t, theirs.Etcdctl(args...).OK(), ours.Etcdctl(args...).OK(), get)
	}
	require.Equal(t, "a\n1\nb\n2", ours.Etcdctl("get", "a", "c").OK())
}

// Watches join at every moment of a run of writes, and every other one then asks for progress.
func TestSharedWatchesGetEveryEventOnceAndBeforeTheirProgress(t *testing.T) {
	inFrontOfBoth(t, framework.NewestEtcd(t), func(t *testing.T, program string) {
		const puts, watchEvery = 300, 15
		member := framework.StartSingle(t, program)
		proxy, direct := startGRPCProxy(t, framework.Quorate(t), member), member.Client()
		put := func() int64 {
			reply, err := direct.Put(framework.Context(t), "k", "v")
			require.NoError(t, err)
			return reply.Header.Revision
		}
		first := put()
		var readers sync.WaitGroup
		for round := range puts {
			if round%watchEvery == 0 {
				client, asks := proxy.Client(), round/watchEvery%2 == 0
				ctx, cancel := context.WithCancel(framework.Context(t))
				readers.Go(func() {
					defer cancel()
					follow(ctx, t, client, first+1, first+puts, asks)
				})
			}
			put()
		}
		readers.Wait()
	})
}

// follow reads revisions first to last, and then any progress that it has asked for.
func follow(ctx context.Context, t *testing.T, client *clientv3.Client, first, last int64, asks bool) {
	next := first
	for reply := range client.Watch(ctx, "k", clientv3.WithRev(first), clientv3.WithPrevKV()) {
		if reply.IsProgressNotify() {
			assert.Equal(t, next-1, reply.Header.Revision)
			if next > last {
				return
			}
		}
		for _, event := range reply.Events {
			assert.Equal(t, next, event.Kv.ModRevision)
			assert.Equal(t, next-1, event.PrevKv.GetModRevision())
			next++
		}
		if next > last && !asks {
			return
		}
		if asks && next > last-20 && len(reply.Events) > 0 {
			assert.NoError(t, client.RequestProgress(ctx))
		}
	}
	t.Errorf("the watch ended before revision %d, or its progress", next)
}
