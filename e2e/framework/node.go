package framework

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Ready is what a server logs once it serves.
const Ready = "ready to serve client requests"

// Node is one member or proxy. Its fields outlast any one process, and may change between runs.
type Node struct {
	// Process is the latest run.
	*Process
	Program, Name, ClientURL, PeerURL, DataDir string
	// Flags override those made from the fields above.
	Flags, Env []string
	// ClientTLS is what Endpoints connect with.
	ClientTLS *TLSFiles
	t         testing.TB
}

// NewNode is not running yet. As it is, it starts a cluster of its own.
func NewNode(t testing.TB, program, name string, flags ...string) *Node {
	return &Node{
		Program:   program,
		Name:      name,
		ClientURL: FreeURL(t, "http"),
		PeerURL:   FreeURL(t, "http"),
		DataDir:   filepath.Join(t.TempDir(), "data"),
		Flags:     slices.Clone(flags),
		t:         t,
	}
}

// StartSingle is a running cluster of one.
func StartSingle(t testing.TB, program string, flags ...string) *Node {
	t.Helper()
	node := NewNode(t, program, "solo", flags...)
	node.Start()
	return node
}

// SetFlag sets --name=value, in place of any earlier value.
func (n *Node) SetFlag(name, value string) {
	n.Flags = append(slices.DeleteFunc(n.Flags, startsWith(name+"=")), name+"="+value)
}

// SecureClients serves clients over mutual TLS; Endpoints then present client.
func (n *Node) SecureClients(server, client *TLSFiles) {
	n.ClientURL = strings.Replace(n.ClientURL, "http:", "https:", 1)
	n.Flags = append(n.Flags, server.ServerFlags("")...)
	n.ClientTLS = client
}

func (n *Node) SecurePeers(files *TLSFiles) {
	n.PeerURL = strings.Replace(n.PeerURL, "http:", "https:", 1)
	n.Flags = append(n.Flags, files.ServerFlags("peer-")...)
}

// Args is the command line that Spawn uses.
func (n *Node) Args() []string {
	args := []string{
		"--name=" + n.Name,
		"--data-dir=" + n.DataDir,
		"--listen-client-urls=" + n.ClientURL,
		"--advertise-client-urls=" + n.ClientURL,
		"--listen-peer-urls=" + n.PeerURL,
		"--initial-advertise-peer-urls=" + n.PeerURL,
	}
	// A repeated list would add to the earlier one.
	args = slices.DeleteFunc(args, func(arg string) bool {
		return slices.ContainsFunc(n.Flags, startsWith(arg[:strings.Index(arg, "=")+1]))
	})
	if !slices.ContainsFunc(n.Flags, startsWith("--initial-cluster=")) &&
		!slices.ContainsFunc(n.Flags, startsWith("--discovery")) {
		args = append(args, "--initial-cluster="+n.Name+"="+n.PeerURL)
	}
	return append(args, n.Flags...)
}

// Spawn starts a process without waiting for it, as members that need each other must.
func (n *Node) Spawn() {
	n.t.Helper()
	require.False(n.t, n.Running(), "%s is already running", n.Name)
	cmd := Command(n.Program, n.Args()...)
	cmd.Dir = n.t.TempDir()
	cmd.Env = append(cmd.Env, n.Env...)
	n.Process = Start(n.t, cmd)
}

// Start starts or restarts it, and waits until it serves. That takes a quorum.
func (n *Node) Start() {
	n.t.Helper()
	n.Spawn()
	n.WaitForLog(Ready)
}

func (n *Node) Running() bool { return n.Process != nil && n.Process.Running() }

func (n *Node) Endpoints() Endpoints {
	return Endpoints{T: n.t, URLs: []string{n.ClientURL}, TLS: n.ClientTLS}
}

// Client talks to this node alone.
func (n *Node) Client() *clientv3.Client { return n.Endpoints().Client() }

func startsWith(prefix string) func(string) bool {
	return func(text string) bool { return strings.HasPrefix(text, prefix) }
}
