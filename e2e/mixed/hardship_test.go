package mixed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

// besideEachEtcd runs a test on one quorate member, which is the first, and two of etcd.
func besideEachEtcd(t *testing.T, test func(*testing.T, *framework.Cluster)) {
	t.Parallel()
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		t.Run(fmt.Sprintf("3.%d", framework.Minor(t, etcd)), func(t *testing.T) {
			t.Parallel()
			programs := []string{framework.Quorate(t), etcd, etcd}
			test(t, framework.StartCluster(t, framework.Config{Calm: true, Programs: programs}))
		})
	}
}

func TestTheLeaderJudgesAdditionsThatEtcdsMembersPassOn(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		leader := cluster.Nodes[0]
		cluster.MoveLeaderTo(leader)
		var callers []*clientv3.Client
		for _, node := range cluster.Nodes[1:] {
			client := node.Client()
			callers = append(callers, client, client)
			framework.Eventually(t, "steady connections", func() error {
				_, err := client.MemberAdd(framework.Context(t), []string{leader.PeerURL})
				if errors.Is(err, rpctypes.ErrPeerURLExist) {
					return nil
				}
				return fmt.Errorf("it answered %v", err)
			})
		}
		// etcd is not told of a refusal, so its caller waits for as long as it likes.
		ctx, cancel := context.WithCancel(framework.Context(t))
		var calls sync.WaitGroup
		for _, client := range callers {
			url := framework.FreeURL(t, "http")
			calls.Go(func() { _, _ = client.MemberAdd(ctx, []string{url}) })
		}
		go func() { calls.Wait(); cancel() }()
		framework.Eventually(t, "a refusal", func() error {
			if ctx.Err() == nil && !strings.Contains(leader.Log(), "refused a change of members") {
				return errors.New("none yet")
			}
			return nil
		})
		cancel()

		_, err := leader.Client().Put(framework.Context(t), "still", "writable")
		require.NoError(t, err)
		list, err := leader.Client().MemberList(framework.Context(t))
		require.NoError(t, err)
		require.Len(t, list.Members, 5)
	})
}

func TestEtcdsMembersHeedTheAlarmThatTheLeaderLogsAheadOfAWrite(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		leader := cluster.Nodes[0]
		leader.Stop()
		leader.SetFlag("--quota-backend-bytes", "1000000")
		leader.Start()
		cluster.MoveLeaderTo(leader)
		client := cluster.Nodes[1].Client()
		put := func() error {
			_, err := client.Put(framework.Context(t), "key", strings.Repeat("v", 300_000))
			return err
		}
		for range 3 {
			require.NoError(t, put())
		}
		require.ErrorIs(t, put(), rpctypes.ErrNoSpace)
		require.EqualValues(t, 4, cluster.RequireSameHistory())
	})
}

func TestAChangeThroughEtcdWithItsCheckOffIsNotJudgedWhenItComesAlone(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		caller := cluster.Nodes[1]
		cluster.MoveLeaderTo(cluster.Nodes[0])
		caller.Stop()
		caller.SetFlag("--strict-reconfig-check", "false")
		caller.Start()
		cluster.Nodes[2].Stop()
		url := framework.FreeURL(t, "http")
		// The founding counts as a change, until a request's time has passed.
		framework.Eventually(t, "an addition", func() error {
			ctx, cancel := context.WithTimeout(framework.Context(t), 3*time.Second)
			defer cancel()
			_, err := caller.Client().MemberAddAsLearner(ctx, []string{url})
			if errors.Is(err, rpctypes.ErrPeerURLExist) {
				return nil
			}
			return err
		})
	})
}

// TestTwoOfThreeFoundersFollowEtcdsRules founds with the oldest etcd, and never starts the third.
func TestTwoOfThreeFoundersFollowEtcdsRules(t *testing.T) {
	t.Parallel()
	cluster := framework.NewCluster(t, framework.Config{
		Programs: []string{framework.Quorate(t), framework.Etcd(t), framework.Quorate(t)},
	})
	own, etcd := cluster.Nodes[0], cluster.Nodes[1]
	own.SetFlag("--quota-backend-bytes", "1000000")
	// It then leaves the first election to quorate.
	etcd.SetFlag("--election-timeout", "20000")
	own.Spawn()
	etcd.Start()
	client := own.Client()
	framework.Eventually(t, "a cluster version", func() error {
		if !strings.Contains(etcd.Log(), "set the initial cluster version") {
			return errors.New("none yet")
		}
		return nil
	})
	_, err := client.Put(framework.Context(t), "key", strings.Repeat("v", 300_000))
	require.NoError(t, err)

	// etcd 3.4 applies these in spite of an alarm.
	again := clientv3.OpPut("key", "", clientv3.WithIgnoreValue())
	nested := clientv3.OpTxn(nil, []clientv3.Op{again}, nil)
	var calls sync.WaitGroup
	for range 30 {
		calls.Go(func() { _, _ = client.Txn(framework.Context(t)).Then(nested).Commit() })
	}
	calls.Wait()
	require.LessOrEqual(t, cluster.RequireSameHistory(), int64(5))
}

func TestForceNewClusterIsRefusedWhileEtcdsMembersHaveALeader(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		node := cluster.Nodes[0]
		node.Stop()
		node.SetFlag("--force-new-cluster", "true")
		node.Spawn()
		require.Contains(t, node.Fails(), "--force-new-cluster is refused")
		require.Len(t, cluster.Running(), 2)
	})
}

func TestAMemberLearnsFromEtcdsLeaderThatItHasLostEntries(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		node, older := cluster.Nodes[0], t.TempDir()
		cluster.MoveLeaderTo(cluster.Nodes[1])
		node.Stop()
		require.NoError(t, os.CopyFS(older, os.DirFS(node.DataDir)))
		node.Start()
		// Without the third member, a write shows that the first has acknowledged it.
		cluster.Nodes[2].Stop()
		_, err := node.Client().Put(framework.Context(t), "color", "teal")
		require.NoError(t, err)
		cluster.Nodes[2].Start()

		node.Stop()
		node.DataDir = older
		node.Spawn()
		require.Contains(t, node.Fails(), "has lost entries")
	})
}
