package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// How long to wait for one answer from a member that may be down or without a leader.
const attemptTimeout = 5 * time.Second

// Config describes a cluster. Its zero value is three plain quorate members.
type Config struct {
	// Programs has one server for each member. Without it, Size members run quorate.
	Programs []string
	Size     int
	// Flags, written as --name=value, and Env go to every member.
	Flags, Env []string
	// Calm is for tests that need one leader throughout: a stall of the machine or its disk then
	// starts no election. Leases last at least 5 s.
	Calm bool
	// Authority, if set, turns on mutual TLS for clients and between members.
	Authority *Authority
	// Prepare, if set, adjusts each member before its URLs are used, those added later too.
	Prepare func(*Node)
}

// Cluster is several nodes that form one cluster.
type Cluster struct {
	Nodes []*Node
	// Once auth is on, the methods here need root's password.
	RootPassword string
	config       Config
	named        int
	t            testing.TB
}

// NewCluster has nothing running, so that single nodes can be adjusted first.
func NewCluster(t testing.TB, config Config) *Cluster {
	t.Helper()
	if config.Size == 0 {
		config.Size = 3
	}
	if config.Programs == nil {
		config.Programs = slices.Repeat([]string{Quorate(t)}, config.Size)
	}
	c := &Cluster{config: config, t: t}
	for _, program := range config.Programs {
		c.Nodes = append(c.Nodes, c.NewMember(program))
	}
	for _, node := range c.Nodes {
		node.SetFlag("--initial-cluster", c.InitialCluster())
	}
	return c
}

func StartCluster(t testing.TB, config Config) *Cluster {
	t.Helper()
	c := NewCluster(t, config)
	c.Start()
	return c
}

// NewMember has the flags of this cluster's members, but is not yet one of them.
func (c *Cluster) NewMember(program string) *Node {
	node := NewNode(c.t, program, fmt.Sprintf("m%d", c.named))
	c.named++
	if authority := c.config.Authority; authority != nil {
		node.SecureClients(authority.Issue(node.Name), authority.Issue("client"))
		node.SecurePeers(authority.Issue(node.Name))
	}
	if c.config.Calm {
		node.Flags = append(node.Flags, "--election-timeout=3000", "--unsafe-no-fsync=true")
	}
	node.Flags = append(node.Flags, c.config.Flags...)
	node.Env = slices.Clone(c.config.Env)
	if c.config.Prepare != nil {
		c.config.Prepare(node)
	}
	return node
}

// Start starts every member that is not running, and waits until all serve.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, node := range c.Nodes {
		if !node.Running() {
			node.Spawn()
		}
	}
	for _, node := range c.Nodes {
		node.WaitForLog(Ready)
	}
}

// Kill is kill -9 of every member.
func (c *Cluster) Kill() {
	for _, node := range c.Running() {
		node.Kill()
	}
}

func (c *Cluster) Running() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Node) bool { return !node.Running() })
}

// InitialCluster is the value of --initial-cluster that names every node.
func (c *Cluster) InitialCluster() string {
	var entries []string
	for _, node := range c.Nodes {
		entries = append(entries, node.Name+"="+node.PeerURL)
	}
	return strings.Join(entries, ",")
}

// Endpoints are those of all members, with no login.
func (c *Cluster) Endpoints() Endpoints {
	endpoints := c.Nodes[0].Endpoints()
	for _, node := range c.Nodes[1:] {
		endpoints.URLs = append(endpoints.URLs, node.ClientURL)
	}
	return endpoints
}

// Client balances over all members.
func (c *Cluster) Client() *clientv3.Client { return c.Endpoints().Client() }

// ask makes one attempt at call on node, as root if there is a RootPassword.
func (c *Cluster) ask(node *Node, call func(context.Context, *clientv3.Client) error) error {
	endpoints := node.Endpoints()
	if c.RootPassword != "" {
		endpoints = endpoints.As("root", c.RootPassword)
	}
	client, err := endpoints.connect(attemptTimeout)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), attemptTimeout)
	defer cancel()
	return call(ctx, client)
}

// Leader waits for a member that leads and can reach a quorum.
func (c *Cluster) Leader() (leader *Node) {
	c.t.Helper()
	Eventually(c.t, "a leader", func() error {
		failures := errors.New("no running member leads")
		for _, leader = range c.Running() {
			err := c.ask(leader, func(ctx context.Context, client *clientv3.Client) error {
				status, err := client.Status(ctx, leader.ClientURL)
				if err != nil {
					return err
				}
				if status.Leader != status.Header.MemberId {
					return fmt.Errorf("%s follows %x", leader.Name, status.Leader)
				}
				_, err = client.Get(ctx, "quorum?")
				return err
			})
			if err == nil {
				return nil
			}
			failures = errors.Join(failures, err)
		}
		return failures
	})
	return leader
}

// Follower is a running member that does not lead.
func (c *Cluster) Follower() *Node {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(c.Running(), func(node *Node) bool { return node == leader })[0]
}

// ID is a running member's ID.
func (c *Cluster) ID(node *Node) (id uint64) {
	c.t.Helper()
	Eventually(c.t, "a status", func() error {
		return c.ask(node, func(ctx context.Context, client *clientv3.Client) error {
			status, err := client.Status(ctx, node.ClientURL)
			if err == nil {
				id = status.Header.MemberId
			}
			return err
		})
	})
	return id
}

func (c *Cluster) MoveLeaderTo(target *Node) {
	c.t.Helper()
	id := c.ID(target)
	Eventually(c.t, "the leadership to move", func() error {
		leader := c.Leader()
		if leader == target {
			return nil
		}
		return c.ask(leader, func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.MoveLeader(ctx, id)
			return errors.Join(fmt.Errorf("%s leads", leader.Name), err)
		})
	})
}

// AddMember adds a member to the configuration. Its node is ready to Start.
func (c *Cluster) AddMember(program string, learner bool) (node *Node, id uint64) {
	c.t.Helper()
	node = c.NewMember(program)
	var added *clientv3.MemberAddResponse
	// A cluster refuses this until its members have been connected for some seconds.
	Eventually(c.t, "a member to be added", func() error {
		return c.ask(c.Leader(), func(_ context.Context, client *clientv3.Client) (err error) {
			add := client.MemberAdd
			if learner {
				add = client.MemberAddAsLearner
			}
			// An attempt that timed out here could still take effect, and fail all later ones.
			added, err = add(Context(c.t), []string{node.PeerURL})
			return err
		})
	})
	c.Nodes = append(c.Nodes, node)
	var entries []string
	for _, member := range added.Members {
		url := member.PeerURLs[0]
		owner := slices.IndexFunc(c.Nodes, func(node *Node) bool { return node.PeerURL == url })
		entries = append(entries, c.Nodes[owner].Name+"="+url)
	}
	node.SetFlag("--initial-cluster", strings.Join(entries, ","))
	node.SetFlag("--initial-cluster-state", "existing")
	return node, added.Member.ID
}

// NewProxy is a quorate proxy for this cluster that serves plain HTTP. It is ready to Start.
func (c *Cluster) NewProxy(flags ...string) *Node {
	node := NewNode(c.t, Quorate(c.t), "proxy", "--proxy=on", "--initial-cluster="+c.InitialCluster())
	if c.config.Authority != nil {
		node.SecurePeers(c.config.Authority.Issue(node.Name))
	}
	node.Flags = append(node.Flags, flags...)
	return node
}

// RequireSameHistory checks that all running voters have one HashKV, and returns its revision.
func (c *Cluster) RequireSameHistory() (revision int64) {
	c.t.Helper()
	var hashes []*clientv3.HashKVResponse
	Eventually(c.t, "hashes at one revision", func() error {
		revision, hashes = 0, nil
		for _, node := range c.Running() {
			err := c.ask(node, func(ctx context.Context, client *clientv3.Client) error {
				caughtUp, err := client.Get(ctx, "caught up?")
				if err != nil {
					return err
				}
				if revision == 0 {
					revision = caughtUp.Header.Revision
				}
				hash, err := client.HashKV(ctx, node.ClientURL, revision)
				hashes = append(hashes, hash)
				return err
			})
			if err != nil {
				return err
			}
			if hashes[len(hashes)-1].CompactRevision != hashes[0].CompactRevision {
				return fmt.Errorf("unequal compactions: %v", hashes)
			}
		}
		return nil
	})
	require.NotEmpty(c.t, hashes)
	for _, hash := range hashes {
		require.Equal(c.t, hashes[0].Hash, hash.Hash, "at revision %d: %v", revision, hashes)
	}
	return revision
}
