package differential

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"quorate/e2e/framework"
)

// Low limits, so that requests cross them often.
const (
	maxRequestBytes = 4000
	maxTxnOps       = 10
)

const (
	quorate = iota
	etcd
)

const (
	// A session goes on after a difference, to show a few at once.
	mostDifferences = 4
	recentShown     = 8
)

// session is one seed's run on a fresh pair of servers.
type session struct {
	*rand.Rand
	t       *testing.T
	minor   int
	servers [2]*server
	peerURL string
	// What etcd's replies have told, from which requests are made that mostly succeed.
	revision, compacted  int64
	memberID             uint64
	authEnabled, alarmed bool
	// Whether every compaction so far, and the last one, was waited for.
	allPhysical, lastPhysical bool
	// By role; an upper bound.
	permissions map[string]int
	urlsUsed    int

	watching    *watchStreams
	tally       *tally
	recent      []request
	differences int
}

// request is one message for both servers.
type request struct {
	caller string
	method protoreflect.MethodDescriptor
	// message is nil if wire does not decode.
	message proto.Message
	wire    []byte
}

func (r request) String() string {
	if r.message == nil {
		return fmt.Sprintf("%s by %q, malformed: %x", r.method.Name(), r.caller, r.wire)
	}
	return fmt.Sprintf("%s by %q: %.1500v", r.method.Name(), r.caller, r.message)
}

func newSession(t *testing.T, seed, minor int) *session {
	s := &session{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), t: t, minor: minor, tally: newTally()}
	s.permissions = map[string]int{}
	s.allPhysical, s.lastPhysical = seed%2 == 0, true
	// Both advertise the same URLs, on which nothing listens, and so have the same IDs.
	s.peerURL = framework.FreeURL(t, "http")
	flags := []string{
		"--initial-advertise-peer-urls=" + s.peerURL,
		"--initial-cluster=solo=" + s.peerURL,
		"--advertise-client-urls=" + framework.FreeURL(t, "http"),
		fmt.Sprint("--max-request-bytes=", maxRequestBytes),
		fmt.Sprint("--max-txn-ops=", maxTxnOps),
		"--unsafe-no-fsync",
		"--bcrypt-cost=4",
		"--auth-token-ttl=86400",
	}
	nodes := [2]*framework.Node{
		framework.NewNode(t, framework.Quorate(t), "solo", flags...),
		framework.NewNode(t, reference(t), "solo", flags...),
	}
	for _, node := range nodes {
		node.Spawn()
	}
	for side, node := range nodes {
		node.WaitForLog(framework.Ready)
		s.servers[side] = connect(t, node)
		s.awaitClusterVersion(node)
	}
	return s
}

// Some requests are answered differently until a cluster has agreed on its version.
func (s *session) awaitClusterVersion(node *framework.Node) {
	framework.Eventually(s.t, "a cluster version", func() error {
		version := s.httpGet(node, "/version")
		if strings.Contains(version, "not_decided") || strings.Contains(version, `"3.0.0"`) {
			return fmt.Errorf("%s", version)
		}
		return nil
	})
}

func (s *session) run(requests int) {
	s.addRoot()
	steps := []struct {
		weight int
		take   func()
	}{
		{950, s.keyStep}, {8, s.compact}, {10, s.hash}, {2, s.alarmSpell},
		{25, s.watchStep}, {3, s.authSpell}, {10, s.authRead}, {5, s.memberStep},
	}
	total := 0
	for _, step := range steps {
		total += step.weight
	}
	for s.tally.requests < requests {
		draw := s.IntN(total)
		for _, step := range steps {
			if draw -= step.weight; draw < 0 {
				step.take()
				break
			}
		}
	}
	s.closeWatches()
	s.lastPhysical = true
	s.sendAs(root, &pb.CompactionRequest{Revision: s.revision, Physical: true})
	require.NotNil(s.t, s.sendAs(root, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}))
	require.NotNil(s.t, s.sendAs(root, &pb.HashKVRequest{}))
}

// send compares the replies to a message from a random caller. It returns etcd's, if there is one.
func (s *session) send(message proto.Message) proto.Message {
	return s.sendAs(s.caller(), message)
}

func (s *session) sendAs(caller string, message proto.Message) proto.Message {
	return s.compare(request{caller, methodFor(message), message, s.encode(message)})
}

func (s *session) encode(message proto.Message) []byte {
	wire, err := proto.Marshal(message)
	require.NoError(s.t, err)
	return wire
}

func (s *session) compare(r request) proto.Message {
	r.caller = s.acceptedCaller(r.caller)
	if reason := s.reasonToWithhold(r); reason != "" {
		s.tally.withheld[reason]++
		return nil
	}
	s.recent = append(s.recent[max(0, len(s.recent)-recentShown):], r)
	var outcomes [2]outcome
	var await [2]func() outcome
	for side, server := range s.servers {
		await[side] = server.call(s.t.Context(), r.caller, r.method, server.withOwnIDs(r))
	}
	for side, server := range s.servers {
		outcomes[side] = await[side]()
		s.takeOwnChoices(server, r, outcomes[side].reply)
	}
	s.excuse(r, &outcomes)

	ours, theirs := outcomes[quorate], outcomes[etcd]
	if !proto.Equal(ours.reply, theirs.reply) || !proto.Equal(ours.err.Proto(), theirs.err.Proto()) {
		s.differ(fmt.Sprint(r), ours, theirs)
		if (ours.err == nil) != (theirs.err == nil) && r.method.Name() != "Range" {
			s.t.FailNow() // the stores may have parted ways
		}
	}
	s.tally.requests++
	s.tally.outcomes[fmt.Sprintf("%s: %s %.60s", r.method.Name(), theirs.err.Code(), theirs.err.Message())]++
	s.learn(r, theirs.reply)
	return theirs.reply
}

func (s *session) learn(r request, reply proto.Message) {
	if reply, ok := reply.(interface{ GetHeader() *pb.ResponseHeader }); ok {
		s.revision = max(s.revision, reply.GetHeader().GetRevision())
		s.memberID = max(s.memberID, reply.GetHeader().GetMemberId())
	}
	switch reply.(type) {
	case *pb.CompactionResponse:
		compaction := r.message.(*pb.CompactionRequest)
		s.compacted, s.lastPhysical = compaction.Revision, compaction.Physical
	case *pb.AuthRoleGrantPermissionResponse:
		s.permissions[r.message.(*pb.AuthRoleGrantPermissionRequest).Name]++
	case *pb.AuthRoleRevokePermissionResponse:
		s.permissions[r.message.(*pb.AuthRoleRevokePermissionRequest).Role]--
	case *pb.AuthRoleDeleteResponse:
		delete(s.permissions, r.message.(*pb.AuthRoleDeleteRequest).Role)
	case *pb.AuthEnableResponse:
		s.authEnabled = true
	case *pb.AuthDisableResponse:
		s.authEnabled = false
	}
}

func (s *session) differ(what string, ours, theirs any) {
	s.t.Errorf("after %d requests, at revision %d, compacted at %d, auth %t:\n%s\nquorate: %.3000v\netcd:    %.3000v",
		s.tally.requests, s.revision, s.compacted, s.authEnabled, what, ours, theirs)
	if s.differences++; s.differences == 1 {
		for _, r := range s.recent {
			s.t.Logf("before: %.400v", r)
		}
	}
	if s.differences == mostDifferences {
		s.t.FailNow()
	}
}

func (o outcome) String() string {
	if o.err != nil {
		return o.err.String()
	}
	return fmt.Sprint(o.reply)
}

func (s *session) chance(percent int) bool { return s.IntN(100) < percent }

func pick[T any](s *session, choices ...T) T { return choices[s.IntN(len(choices))] }
