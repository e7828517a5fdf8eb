package differential

// Where etcd 3.4 to 3.6 differ from 3.7, which quorate follows.

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func (s *session) reasonToWithholdFromOlder(r request) string {
	if r.method == rangeStream {
		return "RangeStream is new in 3.7"
	}
	if s.isLimited(r.caller) && hasNewPermissionRules(r.message) {
		return "older releases let anyone make this call, or word the denial otherwise"
	}
	switch m := r.message.(type) {
	case nil:
		return "older releases decode with a laxer library"
	case *pb.AlarmRequest:
		if m.Action != pb.AlarmRequest_GET && m.Alarm == pb.AlarmType_NONE {
			return "3.4 raises an alarm of no type"
		}
	case *pb.AuthRoleGrantPermissionRequest:
		if len(m.Perm.GetKey()) == 0 || anyMessage(m, hasEmptyRange) {
			return "3.4 grants a permission on an empty range"
		}
	case *pb.MemberUpdateRequest:
		if s.minor < 5 {
			return "3.4 makes a voter of an updated learner"
		}
	case *pb.AuthStatusRequest:
		if s.minor < 5 {
			return "AuthStatus is new in 3.5"
		}
	case *pb.HashKVRequest:
		if m.Revision != 0 && m.Revision <= s.compacted {
			return "3.4 keeps no hashes of compactions"
		}
	case *pb.RangeRequest, *pb.TxnRequest:
		if s.minor < 6 && anyMessage(m, hasUndefinedSort) {
			return "an undefined sort option crashes 3.4"
		}
		if txn, ok := m.(*pb.TxnRequest); ok && s.alarmed && isNested(txn) {
			return "older releases let a nested put past a NOSPACE alarm"
		}
	}
	return ""
}

func (s *session) reasonToWithholdWatchFromOlder(create *pb.WatchCreateRequest) string {
	if s.minor < 7 && create.StartRevision < 0 {
		return "3.4 accepts a watch from a negative revision"
	}
	if s.minor < 5 && create.StartRevision != 0 && create.StartRevision == s.compacted {
		return "3.4 loses a delete at the compacted revision"
	}
	return ""
}

func (s *session) excuseOlder(r request, outcomes *[2]outcome) {
	// Older releases look for these faults in another order.
	faults := []error{rpctypes.ErrGRPCKeyNotFound, rpctypes.ErrGRPCLeaseNotFound, rpctypes.ErrGRPCCompacted, rpctypes.ErrGRPCFutureRev}
	if isOneOf(outcomes[quorate].err, faults) && isOneOf(outcomes[etcd].err, faults) && mayHaveTwoFaults(r.message) {
		outcomes[quorate] = outcomes[etcd]
	}
	// 3.7 leaves the lease out of a reply with keys only.
	for _, o := range outcomes {
		eachRange(r.message, o.reply, func(request *pb.RangeRequest, reply *pb.RangeResponse) {
			for _, kv := range reply.Kvs {
				if request.KeysOnly && kv != nil {
					kv.Lease = 0
				}
			}
		})
		if hash, ok := o.reply.(*pb.HashKVResponse); ok && s.minor < 6 {
			hash.HashRevision = 0
		}
		if alarms, ok := o.reply.(*pb.AlarmResponse); ok && s.minor < 5 {
			alarms.Header = nil
		}
	}
}

func hasUndefinedSort(message protoreflect.Message) bool {
	r, _ := message.Interface().(*pb.RangeRequest)
	return pb.RangeRequest_SortOrder_name[int32(r.GetSortOrder())] == "" ||
		pb.RangeRequest_SortTarget_name[int32(r.GetSortTarget())] == ""
}

func mayHaveTwoFaults(message proto.Message) bool {
	txn, _ := message.(*pb.TxnRequest)
	return len(flatten(txn)) > 1 || anyMessage(message, func(m protoreflect.Message) bool {
		put, _ := m.Interface().(*pb.PutRequest)
		return put.GetLease() != 0 && put.GetIgnoreValue()
	})
}

func isNested(txn *pb.TxnRequest) bool {
	return len(flatten(txn)) > len(txn.Success)+len(txn.Failure)
}

func hasNewPermissionRules(message proto.Message) bool {
	switch m := message.(type) {
	case *pb.TxnRequest:
		return isNested(m) || slices.ContainsFunc(flatten(m), func(operation *pb.RequestOp) bool {
			put := operation.GetRequestPut()
			return put.GetLease() != 0 || put.GetPrevKv()
		})
	case *pb.LeaseGrantRequest, *pb.LeaseRevokeRequest, *pb.LeaseKeepAliveRequest, *pb.LeaseTimeToLiveRequest,
		*pb.LeaseLeasesRequest, *pb.CompactionRequest, *pb.AlarmRequest, *pb.MemberListRequest, *pb.MoveLeaderRequest,
		*pb.HashKVRequest:
		return true
	}
	return false
}

// 3.4 refuses a token while auth is off, where later releases ignore it.
func (s *session) acceptedCaller(caller string) string {
	if s.minor < 5 && !s.authEnabled {
		return anonymous
	}
	return caller
}
