package differential

// The differences that are understood. A request is withheld where the two stores would part
// ways; otherwise it is sent, and the one detail is excused.

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Go's sort keeps ties in order only up to this length.
const stableSortLength = 12

const emptyRangePermission = "whether etcd permits an empty range depends on the shape of its interval tree"

func (s *session) reasonToWithhold(r request) string {
	if r.message != nil && hasMistypedField(r.method.Input(), r.wire) {
		return "quorate refuses a field of the wrong wire type; etcd skips it"
	}
	if s.isLimited(r.caller) && anyMessage(r.message, hasEmptyRange) {
		return emptyRangePermission
	}
	switch m := r.message.(type) {
	case *pb.TxnRequest:
		if putsInsideOpenDelete(m) {
			return "quorate refuses a txn that puts a key inside its own open-ended delete"
		}
	case *pb.RangeRequest:
		if r.method == rangeStream && (m.SortTarget != pb.RangeRequest_KEY && m.SortOrder == pb.RangeRequest_NONE) {
			return "etcd's RangeStream resumes at the wrong key after a sort target with no order"
		}
	case *pb.MemberUpdateRequest:
		if _, err := types.NewURLs(m.PeerURLs); err != nil {
			return "quorate refuses an update to invalid peer URLs; etcd takes it and may crash"
		}
		if !slices.IsSorted(m.PeerURLs) {
			return "quorate sorts updated peer URLs, as both do those of a new member"
		}
	case *pb.AuthRoleGrantPermissionRequest:
		if s.permissions[m.Name] >= stableSortLength {
			return "etcd leaves a large role's permissions on one key in any order"
		}
	case *pb.HashKVRequest:
		if !s.lastPhysical || !s.allPhysical && m.Revision != 0 && m.Revision <= s.compacted {
			return "HashKV depends on when a compaction that was not waited for finished"
		}
	}
	if s.minor < 7 {
		return s.reasonToWithholdFromOlder(r)
	}
	return ""
}

func (s *session) excuse(r request, outcomes *[2]outcome) {
	for side := range outcomes {
		o := &outcomes[side]
		// The decoder's own words follow this.
		if prefix := "grpc: error unmarshalling request"; strings.HasPrefix(o.err.Message(), prefix) {
			o.err = status.New(o.err.Code(), prefix)
		}
		eachRange(r.message, o.reply, func(request *pb.RangeRequest, reply *pb.RangeResponse) {
			if reply.Count > stableSortLength && request.SortTarget != pb.RangeRequest_KEY {
				keepOnlySortTarget(request.SortTarget, reply.Kvs)
			}
		})
	}
	ours, theirs := outcomes[quorate].err, outcomes[etcd].err
	// Of two reasons to refuse, quorate names the one that it can check sooner.
	if rank := refusalRank(ours); rank > 0 && rank < refusalRank(theirs) {
		outcomes[quorate].err = theirs
	}
	// quorate gives the code that etcd's API package has for this; etcd's server loses it.
	if errors.Is(ours.Err(), rpctypes.ErrGRPCMemberNotEnoughStarted) {
		outcomes[quorate].err = status.New(codes.Unknown, ours.Message())
	}
	if s.minor < 7 {
		s.excuseOlder(r, outcomes)
	}
}

func (s *session) reasonToWithholdWatch(create *pb.WatchCreateRequest) string {
	if s.isLimited(s.watching.caller) && anyMessage(create, hasEmptyRange) {
		return emptyRangePermission
	}
	return s.reasonToWithholdWatchFromOlder(create)
}

// refusalRank is the order of quorate's checks: the caller, the alarms, the size. Others rank 0.
func refusalRank(refusal *status.Status) int {
	return 1 + slices.IndexFunc([][]error{
		{rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCUserEmpty},
		{rpctypes.ErrGRPCCorrupt, rpctypes.ErrGRPCNoSpace},
		{rpctypes.ErrGRPCRequestTooLarge},
	}, func(group []error) bool { return isOneOf(refusal, group) })
}

func isOneOf(refusal *status.Status, known []error) bool {
	return slices.ContainsFunc(known, func(err error) bool { return errors.Is(refusal.Err(), err) })
}

// quorate leaves ties in key order; etcd leaves them in any.
func keepOnlySortTarget(target pb.RangeRequest_SortTarget, kvs []*mvccpb.KeyValue) {
	for i, kv := range kvs {
		kvs[i] = map[pb.RangeRequest_SortTarget]*mvccpb.KeyValue{
			pb.RangeRequest_VERSION: {Version: kv.Version},
			pb.RangeRequest_CREATE:  {CreateRevision: kv.CreateRevision},
			pb.RangeRequest_MOD:     {ModRevision: kv.ModRevision},
			pb.RangeRequest_VALUE:   {Value: kv.Value},
		}[target]
	}
}

func putsInsideOpenDelete(txn *pb.TxnRequest) bool {
	operations := flatten(txn)
	for _, first := range operations {
		if deletion := first.GetRequestDeleteRange(); bytes.Equal(deletion.GetRangeEnd(), []byte{0}) {
			for _, second := range operations {
				if put := second.GetRequestPut(); put != nil && bytes.Compare(put.Key, deletion.Key) >= 0 {
					return true
				}
			}
		}
	}
	return false
}

// hasMistypedField reads the bytes, since decoding drops all but the last member of a oneof.
func hasMistypedField(kind protoreflect.MessageDescriptor, wire []byte) bool {
	for len(wire) > 0 {
		number, wireType, length := protowire.ConsumeField(wire)
		alone := newMessage(kind)
		if length < 0 || proto.Unmarshal(wire[:length], alone) != nil {
			return false
		}
		field := kind.Fields().ByNumber(number)
		if field != nil && len(alone.ProtoReflect().GetUnknown()) > 0 {
			return true
		}
		if field != nil && field.Message() != nil && wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(wire)
			if inner, _ := protowire.ConsumeBytes(wire[tagLength:]); hasMistypedField(field.Message(), inner) {
				return true
			}
		}
		wire = wire[length:]
	}
	return false
}

func hasEmptyRange(message protoreflect.Message) bool {
	span, ok := message.Interface().(interface {
		GetKey() []byte
		GetRangeEnd() []byte
	})
	return ok && bytes.Compare(span.GetRangeEnd(), []byte{0}) > 0 && bytes.Compare(span.GetKey(), span.GetRangeEnd()) >= 0
}
