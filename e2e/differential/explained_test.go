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
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Go's sort keeps ties in order only up to this length.
const stableSortLength = 12

func (s *session) reasonToWithhold(r request) string {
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
			return "quorate refuses an update to invalid peer URLs, which crashes etcd"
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
	// Of two reasons to refuse, quorate names the caller's first: it checks that before the log.
	if isOneOf(outcomes[quorate].err, rpctypes.ErrGRPCPermissionDenied, rpctypes.ErrGRPCUserEmpty) &&
		isOneOf(outcomes[etcd].err, rpctypes.ErrGRPCRequestTooLarge, rpctypes.ErrGRPCCorrupt, rpctypes.ErrGRPCNoSpace) {
		outcomes[quorate] = outcomes[etcd]
	}
	if s.minor < 7 {
		s.excuseOlder(r, outcomes)
	}
}

func (s *session) excuseWatchReplies(replies [2]*pb.WatchResponse) {}

func (s *session) excuseEvents(create *pb.WatchCreateRequest, events [2]proto.Message) {}

func isOneOf(refusal *status.Status, known ...error) bool {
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

// flatten lists the operations of both branches, at every depth.
func flatten(txn *pb.TxnRequest) (operations []*pb.RequestOp) {
	for _, branch := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		for _, operation := range branch {
			operations = append(append(operations, operation), flatten(operation.GetRequestTxn())...)
		}
	}
	return operations
}

// eachRange visits the ranges that were answered, those in txns included.
func eachRange(request, reply proto.Message, visit func(*pb.RangeRequest, *pb.RangeResponse)) {
	switch reply := reply.(type) {
	case *pb.RangeResponse:
		if request, _ := request.(*pb.RangeRequest); request != nil && reply != nil {
			visit(request, reply)
		}
	case *pb.RangeStreamResponse:
		eachRange(request, reply.RangeResponse, visit)
	case *pb.TxnResponse:
		txn, _ := request.(*pb.TxnRequest)
		branch := txn.GetFailure()
		if reply.GetSucceeded() {
			branch = txn.GetSuccess()
		}
		for i, answer := range reply.GetResponses()[:min(len(branch), len(reply.GetResponses()))] {
			eachRange(branch[i].GetRequestRange(), answer.GetResponseRange(), visit)
			eachRange(branch[i].GetRequestTxn(), answer.GetResponseTxn(), visit)
		}
	}
}
