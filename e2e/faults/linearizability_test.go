package faults

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

type world struct {
	*framework.Cluster
	t       *testing.T
	network *network
	disks   disks
}

// A fault leaves a majority able to work, and returns its cure.
type fault struct {
	name   string
	inject func(w *world, leader *framework.Node) (cure func())
}

var crashes = []fault{
	{"the leader killed", func(w *world, leader *framework.Node) func() { return w.kill(leader) }},
	{"a follower killed", func(w *world, leader *framework.Node) func() { return w.kill(w.others(leader)[0]) }},
	{"all killed", func(w *world, _ *framework.Node) func() {
		w.kill(w.Nodes...)()
		return func() {}
	}},
	{"the leader stopped", func(w *world, leader *framework.Node) func() {
		leader.Signal(syscall.SIGSTOP)
		return func() { leader.Signal(syscall.SIGCONT) }
	}},
}

var partitions = []fault{
	{"the leader isolated", func(w *world, leader *framework.Node) func() { return w.cutOff(leader, true, true) }},
	{"the leader unheard", func(w *world, leader *framework.Node) func() { return w.cutOff(leader, true, false) }},
	{"the leader deaf", func(w *world, leader *framework.Node) func() { return w.cutOff(leader, false, true) }},
	{"a follower cut from the leader alone", func(w *world, leader *framework.Node) func() {
		follower := w.others(leader)[0]
		w.network.cut(leader, follower)
		w.network.cut(follower, leader)
		return w.network.heal
	}},
}

var badDisks = []fault{
	{"the leader's disk full", func(w *world, leader *framework.Node) func() {
		w.disks[leader].fill(0)
		client := w.others(leader)[0].Client()
		exhaustLog(w.t, leader, client, "ballast/")
		return w.disks[leader].makeRoom
	}},
	{"the leader's disk stalled, then the leader killed", func(w *world, leader *framework.Node) func() {
		w.disks[leader].stall()
		return func() {
			restart := w.kill(leader)
			w.disks[leader].resume()
			restart()
		}
	}},
	{"the leader's sync failed", func(w *world, leader *framework.Node) func() {
		w.disks[leader].failOnce(".wal")
		leader.Fails()
		return w.Start
	}},
}

func (w *world) others(node *framework.Node) []*framework.Node {
	return slices.DeleteFunc(slices.Clone(w.Nodes), func(other *framework.Node) bool { return other == node })
}

func (w *world) kill(nodes ...*framework.Node) (restart func()) {
	for _, node := range nodes {
		w.network.unplug(node)
		node.Signal(syscall.SIGKILL)
	}
	return func() {
		for _, node := range nodes {
			node.Wait()
			w.network.plug(node)
		}
		w.Start()
	}
}

// cutOff returns once another member leads, which shows that the cut holds.
func (w *world) cutOff(leader *framework.Node, outgoing, incoming bool) (heal func()) {
	others := w.others(leader)
	for _, other := range others {
		if outgoing {
			w.network.cut(leader, other)
		}
		if incoming {
			w.network.cut(other, leader)
		}
	}
	id, client := w.ID(leader), others[0].Client()
	framework.Eventually(w.t, "another leader", func() error {
		status, err := client.Status(framework.Context(w.t), others[0].ClientURL)
		if err == nil && (status.Leader == id || status.Leader == 0) {
			return errors.New("none is elected")
		}
		return err
	})
	return w.network.heal
}

// FAULTS_ROUNDS is how often each fault strikes.
func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("FAULTS_ROUNDS"), "1"))
	require.NoError(t, err)
	for name, faults := range map[string][]fault{"crashes": crashes, "partitions": partitions, "disks": badDisks} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			history := recordUnder(t, slices.Repeat(faults, rounds))
			require.Equal(t, porcupine.Ok, check(history))
			require.Equal(t, porcupine.Illegal, check(withStaleRead(t, history)), "with a stale read planted")
		})
	}
}

func recordUnder(t *testing.T, faults []fault) []porcupine.Operation {
	w := &world{t: t, network: newNetwork(t), disks: disks{}}
	giveDisk := w.disks.prepare(t)
	w.Cluster = framework.StartCluster(t, framework.Config{
		// Few entries are kept, so that a member that was away may need a snapshot.
		Flags: []string{"--snapshot-count=20", "--snapshot-catchup-entries=20"},
		Prepare: func(node *framework.Node) {
			giveDisk(node)
			w.network.attach(node)
		},
	})
	w.network.learnIDs(w.Cluster)

	recorder := &recorder{start: time.Now()}
	stop := recorder.run(t, w.Cluster)
	defer stop()
	recorder.waitForWrites(t, "at the start")
	rand.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, fault := range faults {
		t.Logf("%5.1fs %s", time.Since(recorder.start).Seconds(), fault.name)
		cure := fault.inject(w, w.Leader())
		recorder.waitForWrites(t, "with "+fault.name)
		cure()
		recorder.waitForWrites(t, "after "+fault.name)
	}
	stop()

	for _, node := range w.Nodes {
		client := node.Client()
		for number := range registers {
			framework.Eventually(t, "a last read", func() error {
				_, err := recorder.record(t.Context(), client, call{key: register(number)})
				return err
			})
		}
	}
	t.Logf("%d calls, up to revision %d", len(recorder.history), w.RequireSameHistory())
	return recorder.history
}

// withStaleRead has the last read miss the last acknowledged put, as it would if that were lost.
func withStaleRead(t *testing.T, history []porcupine.Operation) []porcupine.Operation {
	history = slices.Clone(history)
	read := &history[len(history)-1]
	for _, op := range slices.Backward(history) {
		c, r := op.Input.(call), op.Output.(result)
		if c.key == read.Input.(call).key && c.write != "" && !c.isSwap && !r.isUnknown {
			read.Output = r
			return history
		}
	}
	t.Fatal("no put was acknowledged")
	return nil
}
