package faults

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

var sender = regexp.MustCompile(`(?i)\nx-server-from: *(\w+)`)

// A network carries all peer traffic through a forwarder in front of each member. A cut holds back
// the bytes of one direction, as TCP does while packets are dropped.
type network struct {
	t          *testing.T
	forwarders map[*framework.Node]*forwarder
	changed    *sync.Cond
	// Both are guarded by changed.L. A key of cuts is from, to.
	byID map[string]*framework.Node
	cuts map[[2]*framework.Node]bool
}

type forwarder struct {
	target   string
	listener net.Listener
}

func newNetwork(t *testing.T) *network {
	n := &network{
		t:          t,
		forwarders: map[*framework.Node]*forwarder{},
		changed:    sync.NewCond(new(sync.Mutex)),
		byID:       map[string]*framework.Node{},
		cuts:       map[[2]*framework.Node]bool{},
	}
	t.Cleanup(func() {
		n.heal()
		for node := range n.forwarders {
			n.unplug(node)
		}
	})
	return n
}

// attach is for Config.Prepare.
func (n *network) attach(node *framework.Node) {
	hidden := framework.FreeURL(n.t, "http")
	node.SetFlag("--listen-peer-urls", hidden)
	n.forwarders[node] = &forwarder{target: address(hidden)}
	n.plug(node)
}

// learnIDs must precede any cut.
func (n *network) learnIDs(cluster *framework.Cluster) {
	for _, node := range cluster.Nodes {
		id := fmt.Sprintf("%x", cluster.ID(node))
		n.change(func() { n.byID[id] = node })
	}
}

func (n *network) plug(node *framework.Node) {
	listener, err := net.Listen("tcp", address(node.PeerURL))
	require.NoError(n.t, err)
	n.forwarders[node].listener = listener
	target := n.forwarders[node].target
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go n.forward(near, node, target)
		}
	}()
}

// unplug has connections refused, as the port of a dead member would.
func (n *network) unplug(node *framework.Node) { n.forwarders[node].listener.Close() }

func (n *network) cut(from, to *framework.Node) {
	n.change(func() { n.cuts[[2]*framework.Node{from, to}] = true })
}

func (n *network) heal() { n.change(func() { clear(n.cuts) }) }

func (n *network) change(edit func()) {
	n.changed.L.Lock()
	defer n.changed.L.Unlock()
	edit()
	n.changed.Broadcast()
}

// Raft's requests name their sender in their first bytes. Others, such as /version, are never cut.
func (n *network) forward(near net.Conn, node *framework.Node, target string) {
	defer near.Close()
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer far.Close()
	var caller string // guarded by changed.L
	pass := func(to, from net.Conn, link func() [2]*framework.Node) {
		defer to.Close()
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			n.changed.L.Lock()
			if from == near && caller == "" && bytes.Contains(data, []byte("HTTP/1.1")) {
				if match := sender.FindSubmatch(data); match != nil {
					caller = string(match[1])
				}
			}
			for n.cuts[link()] {
				n.changed.Wait()
			}
			n.changed.L.Unlock()
			return to.Write(data)
		}), from)
	}
	go pass(far, near, func() [2]*framework.Node { return [2]*framework.Node{n.byID[caller], node} })
	pass(near, far, func() [2]*framework.Node { return [2]*framework.Node{node, n.byID[caller]} })
}

type writerFunc func([]byte) (int, error)

func (write writerFunc) Write(data []byte) (int, error) { return write(data) }
