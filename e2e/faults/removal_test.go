package faults

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"quorate/e2e/framework"
)

// Until the survivor knows that the removal is committed, it needs the removed member's vote.
func TestARemovedLeaderOfTwoStaysUntilTheSurvivorKnows(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]func(testing.TB) string{
		"quorate": framework.Quorate,
		"etcd":    framework.NewestEtcd,
	} {
		t.Run(name+" survives", func(t *testing.T) {
			t.Parallel()
			network := newNetwork(t)
			cluster := framework.NewCluster(t, framework.Config{
				Programs: []string{framework.Quorate(t), program(t)},
				// The check would wait for answers that the first cut holds back.
				Flags:   []string{"--strict-reconfig-check=false"},
				Calm:    true,
				Prepare: network.attach,
			})
			leader, survivor := cluster.Nodes[0], cluster.Nodes[1]
			hangUpOnLeader := network.replugToHangUp(leader)
			cluster.Start()
			network.learnIDs(cluster)
			cluster.MoveLeaderTo(leader)
			id, atLeader, atSurvivor := cluster.ID(leader), leader.Client(), survivor.Client()
			put(t, atSurvivor, "key/before", "")
			require.Equal(t, 1, count(t, atLeader, "key/"))

			// The survivor's acknowledgement gets through only once nothing can come back.
			network.cut(survivor, leader)
			ctx, removed := framework.Context(t), make(chan error, 1)
			go func() {
				_, err := atLeader.MemberRemove(ctx, id)
				removed <- err
			}()
			waitUntilRemovalIsLogged(t, survivor, id)
			network.cut(leader, survivor)
			network.change(func() { delete(network.cuts, [2]*framework.Node{survivor, leader}) })
			require.NoError(t, framework.Receive(t, removed))

			leader.WaitForLog("staying until a majority of the voters has learnt of the removal")
			require.Equal(t, 2, membersKnown(t, atSurvivor))
			require.True(t, leader.Running())

			// The commit is held on the stream that the survivor has dialled, and is lost with it.
			hangUpOnLeader()
			network.heal()
			put(t, atSurvivor, "key/after", "")
			require.Equal(t, 2, count(t, atSurvivor, "key/"))
			require.Equal(t, 1, membersKnown(t, atSurvivor))
			require.Zero(t, leader.Wait())
		})
	}
}

// replugToHangUp must precede the start. The function that it gives closes every connection made
// to node so far, so that what a cut holds of node's answers never arrives.
func (n *network) replugToHangUp(node *framework.Node) (hangUp func()) {
	n.unplug(node)
	listener, err := net.Listen("tcp", address(node.PeerURL))
	require.NoError(n.t, err)
	n.forwarders[node].listener = listener
	target := n.forwarders[node].target
	var accepted sync.Map
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			accepted.Store(near, nil)
			go n.forward(near, node, target)
		}
	}()
	return func() {
		for near := range accepted.Range {
			near.(net.Conn).Close()
		}
	}
}

// No call shows an entry before it is committed, so this looks for it at the start of the WAL.
func waitUntilRemovalIsLogged(t *testing.T, node *framework.Node, id uint64) {
	t.Helper()
	// The type and the member of a raftpb.ConfChange.
	const typeField, memberField, removeNode = 2, 3, 1
	wire := protowire.AppendVarint(protowire.AppendTag(nil, typeField, protowire.VarintType), removeNode)
	wire = protowire.AppendVarint(protowire.AppendTag(wire, memberField, protowire.VarintType), id)
	framework.Eventually(t, "the removal in the WAL of "+node.Name, func() error {
		segments, err := filepath.Glob(filepath.Join(node.DataDir, "*", "wal", "*.wal"))
		require.NoError(t, err)
		require.NotEmpty(t, segments)
		first, err := os.Open(segments[0])
		require.NoError(t, err)
		defer first.Close()
		start, err := io.ReadAll(io.LimitReader(first, mib))
		require.NoError(t, err)
		if !bytes.Contains(start, wire) {
			return errors.New("it is not there")
		}
		return nil
	})
}

// membersKnown needs no quorum.
func membersKnown(t *testing.T, client *clientv3.Client) int {
	t.Helper()
	list, err := client.MemberList(framework.Context(t), clientv3.WithSerializable())
	require.NoError(t, err)
	return len(list.Members)
}
