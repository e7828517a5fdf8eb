package mixed

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/e2e/framework"
)

func TestAFollowerForwardsAPromotionToALeaderOfTheOtherKind(t *testing.T) {
	t.Parallel()
	quorate := framework.Quorate(t)
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		for name, programs := range map[string][]string{"follows": {quorate, etcd}, "leads": {etcd, quorate}} {
			t.Run(fmt.Sprintf("3.%d %s", framework.Minor(t, etcd), name), func(t *testing.T) {
				t.Parallel()
				cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: programs})
				leader, follower := cluster.Nodes[0], cluster.Nodes[1].Client()
				cluster.MoveLeaderTo(leader)
				learner, id := cluster.AddMember(quorate, true)
				ctx := framework.Context(t)
				cluster.MoveLeaderTo(leader)
				_, err := follower.Get(ctx, "caught up?")
				require.NoError(t, err)

				// Only the leader knows how far a learner is, so this refusal has crossed too.
				_, err = follower.MemberPromote(ctx, id)
				require.ErrorIs(t, err, rpctypes.ErrMemberLearnerNotReady)

				learner.Start()
				framework.Eventually(t, "the promotion", func() error {
					reply, err := follower.MemberPromote(ctx, id)
					if err == nil {
						require.Len(t, reply.Members, 3)
						for _, member := range reply.Members {
							require.False(t, member.IsLearner, member.Name)
						}
					}
					return err
				})
				require.Same(t, leader, cluster.Leader())
				cluster.RequireSameHistory()
			})
		}
	}
}

// Its directory says nothing of the cluster's version, and etcd crashes on another version's entries.
func TestTakingOverFromAJoinerThatNeverHeardFromItsLeader(t *testing.T) {
	t.Parallel()
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		t.Run(fmt.Sprintf("3.%d", framework.Minor(t, etcd)), func(t *testing.T) {
			t.Parallel()
			cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{etcd}})
			_, err := cluster.Client().Put(framework.Context(t), "color", "teal")
			require.NoError(t, err)
			joiner, _ := cluster.AddMember(etcd, true)
			joiner.SetFlag("--listen-peer-urls", framework.FreeURL(t, "http"))
			joiner.Spawn()
			joiner.WaitForLog("became follower")
			joiner.Kill()

			joiner.SetFlag("--listen-peer-urls", joiner.PeerURL)
			joiner.Program = framework.Quorate(t)
			joiner.Start()
			require.Contains(t, joiner.Log(), "importing")
			require.Contains(t, cluster.Nodes[0].Endpoints().Etcdctl("member", "list").OK(), joiner.ClientURL)
			require.Equal(t, "color\nteal", joiner.Endpoints().Etcdctl("get", "color", "--consistency=s").OK())
		})
	}
}

// etcd 3.4 logs even this read, with a name that no protobuf string may hold.
func TestANameThatIsNotUTF8InEtcdsLogStopsNoMember(t *testing.T) {
	t.Parallel()
	// Not from ETCD_BIN_DIR: the newest etcd and etcdctl refuse the name themselves.
	etcd, etcdctl, quorate := framework.Program(t, "etcd"), framework.Program(t, "etcdctl"), framework.Quorate(t)
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{etcd, quorate, quorate}})
	leader := cluster.Nodes[0]
	cluster.MoveLeaderTo(leader)
	// etcd takes no auth request until the cluster has a version.
	framework.Eventually(t, "the answer of an applied entry", func() error {
		get := framework.Command(etcdctl, "--endpoints="+leader.ClientURL, "user", "get", "ann\xff")
		if output := framework.Run(t, get).Fails(); !strings.Contains(output, "user name not found") {
			framework.Pause()
			return errors.New(output)
		}
		return nil
	})
	leader.Endpoints().Etcdctl("put", "after", "it").OK()
	require.EqualValues(t, 2, cluster.RequireSameHistory())
	require.Len(t, cluster.Running(), 3)

	// A restart reads the entry from the log again.
	cluster.Nodes[1].Kill()
	cluster.Nodes[1].Start()
	require.EqualValues(t, 2, cluster.RequireSameHistory())
	require.Len(t, cluster.Running(), 3)
}
