package faults

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

func leasedKey(t *testing.T, client *clientv3.Client, key string, ttl time.Duration) clientv3.LeaseID {
	lease, err := client.Grant(framework.Context(t), int64(ttl.Seconds()))
	require.NoError(t, err)
	_, err = client.Put(framework.Context(t), key, "v", clientv3.WithLease(lease.ID))
	require.NoError(t, err)
	return lease.ID
}

func renew(t *testing.T, client *clientv3.Client, lease clientv3.LeaseID) {
	t.Helper()
	_, err := client.KeepAliveOnce(framework.Context(t), lease)
	require.NoError(t, err)
}

func TestAnAbandonedLeaseExpiresWhileLeadershipMoves(t *testing.T) {
	t.Parallel()
	const ttl, grace, between = 6 * time.Second, 5 * time.Second, 2 * time.Second
	cluster := framework.StartCluster(t, framework.Config{})
	client := cluster.Client()
	kept := leasedKey(t, client, "kept", ttl)
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(ttl / 30) {
			_, _ = client.KeepAliveOnce(ctx, kept)
		}
	}()
	before := time.Now()
	leasedKey(t, client, "abandoned", ttl)

	// Time is counted in pauses between moves, so that a slow machine cannot fail the test.
	for moves := 0; count(t, client, "abandoned") == 1; moves++ {
		require.Less(t, time.Duration(moves)*between, ttl+grace, "it outlived %d moves", moves)
		cluster.MoveLeaderTo(cluster.Follower())
		time.Sleep(between)
	}
	require.GreaterOrEqual(t, time.Since(before), ttl)
	require.Equal(t, 1, count(t, client, "kept"))
}

func TestAKeptLeaseSurvivesAQuorumOutageLongerThanItsTTL(t *testing.T) {
	t.Parallel()
	const ttl = 8 * time.Second
	cluster := framework.StartCluster(t, framework.Config{})
	leader := cluster.Leader()
	client := leader.Client()
	lease := leasedKey(t, client, "kept", ttl)
	signalFollowers := func(signal syscall.Signal) {
		for _, node := range cluster.Nodes {
			if node != leader {
				node.Signal(signal)
			}
		}
	}
	renew(t, client, lease)
	const leaderless = "this member has no leader"
	seen := strings.Count(leader.Log(), leaderless)
	signalFollowers(syscall.SIGSTOP)
	framework.Eventually(t, "the leader to step down", func() error {
		if strings.Count(leader.Log(), leaderless) == seen {
			return errors.New("it still leads")
		}
		return nil
	})
	time.Sleep(ttl)
	signalFollowers(syscall.SIGCONT)

	put(t, client, "after", "the outage")
	for range 3 {
		renew(t, client, lease)
		time.Sleep(ttl / 8)
	}
	require.Equal(t, 1, count(t, client, "kept"))
}
