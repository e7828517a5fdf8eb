package differential

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// takeOwnChoices notes and removes what two etcds would not agree on either: tokens, IDs that a
// server picks, a lease's remaining time, and the order of sets.
func (s *session) takeOwnChoices(server *server, r request, reply proto.Message) {
	switch reply := reply.(type) {
	case *pb.AuthenticateResponse:
		require.NotEmpty(s.t, reply.Token)
		server.tokens[r.message.(*pb.AuthenticateRequest).Name], reply.Token = reply.Token, ""
	case *pb.LeaseGrantResponse:
		server.lastLease = reply.ID
		if r.message.(*pb.LeaseGrantRequest).ID == 0 {
			require.Positive(s.t, reply.ID)
			reply.ID = 0
		}
	case *pb.LeaseTimeToLiveResponse:
		if used := reply.GrantedTTL - reply.TTL; reply.GrantedTTL > 0 && used >= 0 && used < longTTL/10 {
			reply.TTL = reply.GrantedTTL
		}
		slices.SortFunc(reply.Keys, bytes.Compare)
	case *pb.LeaseLeasesResponse:
		slices.SortFunc(reply.Leases, func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
	case *pb.MemberAddResponse:
		server.added = append(server.added, reply.Member.ID)
		server.renumber([]*pb.Member{reply.Member})
	}
	if reply, ok := reply.(interface{ GetMembers() []*pb.Member }); ok {
		server.renumber(reply.GetMembers())
	}
}

func (s *server) renumber(members []*pb.Member) {
	for _, member := range members {
		if index := slices.Index(s.added, member.ID); index >= 0 {
			member.ID = uint64(index + 1)
		}
	}
	slices.SortFunc(members, func(a, b *pb.Member) int { return cmp.Compare(a.ID, b.ID) })
}

// withOwnIDs encodes a request with the IDs that this server gave to added members.
func (s *server) withOwnIDs(r request) []byte {
	own := func(id uint64) uint64 {
		if id-1 < uint64(len(s.added)) {
			return s.added[id-1]
		}
		return id
	}
	var message proto.Message
	switch m := r.message.(type) {
	case *pb.MemberRemoveRequest:
		message = &pb.MemberRemoveRequest{ID: own(m.ID)}
	case *pb.MemberUpdateRequest:
		message = &pb.MemberUpdateRequest{ID: own(m.ID), PeerURLs: m.PeerURLs}
	case *pb.MemberPromoteRequest:
		message = &pb.MemberPromoteRequest{ID: own(m.ID)}
	case *pb.MoveLeaderRequest:
		message = &pb.MoveLeaderRequest{TargetID: own(m.TargetID)}
	default:
		return r.wire
	}
	wire, _ := proto.Marshal(message)
	return wire
}
