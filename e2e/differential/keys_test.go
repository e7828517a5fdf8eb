package differential

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Few keys, so that requests meet; with prefixes of each other and the extreme bytes.
var keys = []string{
	"\x00", "a", "a\x00", "a/", "a/1", "a/2", "a/3", "a0", "b", "b/1", "b/2", "b/2/x", "b/3", "b0",
	"c", "c/1", "c/2", "c\xff", "d", "é", "\xff", "\xff\xff",
}

const longTTL = 100_000

func (s *session) keyStep() {
	switch draw := s.IntN(100); {
	case draw < 10:
		s.leaseStep()
	case draw < 14:
		r := s.rangeRequest()
		if s.chance(85) {
			r.SortOrder, r.SortTarget = 0, 0
		}
		s.compare(request{s.caller(), rangeStream, r, s.encode(r)})
	case draw < 17:
		s.sendDamaged(s.keyRequest())
	default:
		s.send(s.keyRequest())
	}
}

func (s *session) keyRequest() proto.Message {
	switch draw := s.IntN(100); {
	case draw < 33:
		return s.rangeRequest()
	case draw < 65:
		return s.put()
	case draw < 70:
		return s.deleteRange()
	default:
		return s.txn(0)
	}
}

// sendDamaged sends an encoding that no client library would, which may or may not decode.
func (s *session) sendDamaged(message proto.Message) {
	wire := s.encode(message)
	switch at := s.IntN(len(wire) + 1); s.IntN(5) {
	case 0:
		wire = wire[:at]
	case 1:
		wire = slices.Insert(wire, at, byte(s.Uint32()))
	case 2:
		wire = slices.Replace(wire, at, min(at+1, len(wire)), byte(s.Uint32()))
	case 3:
		wire = append(wire, wire...)
	case 4:
		wire = protowire.AppendVarint(protowire.AppendTag(wire, 99, protowire.VarintType), 1)
	}
	method := methodFor(message)
	if proto.Unmarshal(wire, message) != nil {
		message = nil
	}
	s.compare(request{s.caller(), method, message, wire})
}

func (s *session) key() []byte {
	if s.IntN(200) == 0 {
		return nil
	}
	return []byte(pick(s, keys...))
}

// span is one key, a few, a prefix, everything from a key on, or any two keys in any order.
func (s *session) span() (key, end []byte) {
	switch draw := s.IntN(100); {
	case draw < 45:
		return s.key(), nil
	case draw < 70:
		first := s.IntN(len(keys) - 1)
		return []byte(keys[first]), []byte(keys[min(first+1+s.IntN(5), len(keys)-1)])
	case draw < 82:
		letter := pick(s, "a", "b", "c")
		return []byte(letter + "/"), []byte(letter + "0")
	case draw < 90:
		return s.key(), []byte{0}
	default:
		return s.key(), s.key()
	}
}

func (s *session) value() []byte {
	switch draw := s.IntN(2000); {
	case draw == 0:
		return make([]byte, maxRequestBytes+520<<10) // past what gRPC itself lets in
	case draw < 15:
		return bytes.Repeat([]byte{'v'}, maxRequestBytes-60+s.IntN(70))
	case draw < 60:
		return bytes.Repeat([]byte{'v'}, maxRequestBytes/3)
	case draw < 150:
		return nil
	default:
		return fmt.Append(nil, s.IntN(8))
	}
}

// someRevision is mostly readable, and often at an edge.
func (s *session) someRevision() int64 {
	if s.chance(70) {
		return s.compacted + s.Int64N(s.revision-s.compacted+1)
	}
	return pick(s, s.compacted-1, s.compacted, s.compacted+1, s.revision-1, s.revision, s.revision+1,
		1, -1, pick[int64](s, math.MinInt64, math.MaxInt64))
}

// sometimes gives value with the given chance, and else nothing.
func sometimes[T any](s *session, percent int, value T) (none T) {
	if s.chance(percent) {
		return value
	}
	return none
}

// enum is one of count valid values, or rarely an undefined one.
func enum[T ~int32](s *session, count int) T {
	if s.IntN(150) == 0 {
		return pick(s, T(count), -1)
	}
	return T(s.IntN(count))
}

func (s *session) rangeRequest() *pb.RangeRequest {
	key, end := s.span()
	r := &pb.RangeRequest{
		Key:               key,
		RangeEnd:          end,
		Limit:             sometimes(s, 35, pick[int64](s, 1, 2, 3, 5, 11, -1, math.MaxInt64)),
		Revision:          sometimes(s, 30, s.someRevision()),
		Serializable:      s.chance(30),
		KeysOnly:          s.chance(15),
		CountOnly:         s.chance(10),
		MinModRevision:    sometimes(s, 5, s.someRevision()),
		MaxModRevision:    sometimes(s, 5, s.someRevision()),
		MinCreateRevision: sometimes(s, 5, s.someRevision()),
		MaxCreateRevision: sometimes(s, 5, s.someRevision()),
	}
	if s.chance(40) {
		r.SortOrder, r.SortTarget = enum[pb.RangeRequest_SortOrder](s, 3), enum[pb.RangeRequest_SortTarget](s, 5)
	}
	return r
}

func (s *session) put() *pb.PutRequest {
	r := &pb.PutRequest{Key: s.key(), PrevKv: s.chance(30), IgnoreValue: s.chance(5), IgnoreLease: s.chance(5)}
	if !r.IgnoreValue || s.chance(15) {
		r.Value = s.value()
	}
	r.Lease = sometimes(s, 15, s.leaseID())
	return r
}

func (s *session) deleteRange() *pb.DeleteRangeRequest {
	key, end := s.span()
	return &pb.DeleteRangeRequest{Key: key, RangeEnd: sometimes(s, 60, end), PrevKv: s.chance(50)}
}

func (s *session) txn(depth int) *pb.TxnRequest {
	length := func() int {
		if s.IntN(150) == 0 {
			return maxTxnOps - 2 + s.IntN(4)
		}
		return s.IntN(4 - min(depth, 1))
	}
	r := &pb.TxnRequest{}
	for range length() {
		r.Compare = append(r.Compare, s.condition())
	}
	for _, branch := range []*[]*pb.RequestOp{&r.Success, &r.Failure} {
		for range length() {
			*branch = append(*branch, s.operation(depth))
		}
	}
	return r
}

func (s *session) operation(depth int) *pb.RequestOp {
	switch draw := s.IntN(300); {
	case draw == 0:
		return &pb.RequestOp{}
	case draw < 40 && depth < 4:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: s.txn(depth + 1)}}
	case draw < 150:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: s.put()}}
	case draw < 180:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: s.deleteRange()}}
	default:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: s.rangeRequest()}}
	}
}

func (s *session) condition() *pb.Compare {
	key, end := s.span()
	c := &pb.Compare{
		Key:      key,
		RangeEnd: sometimes(s, 40, end),
		Result:   enum[pb.Compare_CompareResult](s, 4),
		Target:   enum[pb.Compare_CompareTarget](s, 5),
	}
	operand := c.Target
	if s.chance(5) {
		operand = pb.Compare_CompareTarget(s.IntN(6))
	}
	switch operand {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: s.Int64N(4)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: sometimes(s, 60, s.someRevision())}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: sometimes(s, 60, s.someRevision())}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: s.value()}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: s.leaseID()}
	}
	return c
}

func (s *session) leaseID() int64 {
	return pick[int64](s, 1, 2, 3, 4, math.MaxInt64, -7)
}

// No lease lasts until it expires, since two servers would not agree on the revision of that.
func (s *session) leaseStep() {
	switch draw := s.IntN(100); {
	case draw < 30:
		s.send(&pb.LeaseGrantRequest{ID: s.leaseID(), TTL: pick[int64](s, longTTL, 2*longTTL, 9e9, 9e9+1)})
	case draw < 33:
		s.grantBriefly(&pb.LeaseGrantRequest{ID: pick[int64](s, 0, 99), TTL: pick[int64](s, -1, 0, 1, 3)})
	case draw < 42:
		s.send(&pb.LeaseRevokeRequest{ID: sometimes(s, 95, s.leaseID())})
	case draw < 65:
		s.send(&pb.LeaseKeepAliveRequest{ID: sometimes(s, 95, s.leaseID())})
	case draw < 90:
		s.send(&pb.LeaseTimeToLiveRequest{ID: sometimes(s, 95, s.leaseID()), Keys: s.chance(60)})
	default:
		s.send(&pb.LeaseLeasesRequest{})
	}
}

// grantBriefly compares a grant, then removes the lease unless it has expired already.
func (s *session) grantBriefly(grant *pb.LeaseGrantRequest) {
	if s.sendAs(root, grant) == nil {
		return
	}
	for _, server := range s.servers {
		revoke := &pb.LeaseRevokeRequest{ID: server.lastLease}
		server.call(s.t.Context(), s.acceptedCaller(root), methodFor(revoke), s.encode(revoke))()
	}
}

func (s *session) compact() {
	// Else how far each server had got with its watches would decide which are cancelled.
	s.settleWatches()
	s.send(&pb.CompactionRequest{Revision: s.someRevision(), Physical: s.allPhysical || s.chance(60)})
}

func (s *session) hash() {
	s.send(&pb.HashKVRequest{Revision: sometimes(s, 60, s.someRevision())})
}

// alarmSpell sends some requests under an alarm.
func (s *session) alarmSpell() {
	alarm := &pb.AlarmRequest{
		Action:   pb.AlarmRequest_ACTIVATE,
		MemberID: 77,
		Alarm:    pick(s, pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT, pb.AlarmType_NONE),
	}
	s.send(alarm)
	s.send(&pb.AlarmRequest{Alarm: pick(s, pb.AlarmType_NONE, pb.AlarmType_NOSPACE)})
	s.alarmed = true
	for range 10 {
		s.keyStep()
	}
	s.alarmed = false
	s.sendAs(root, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: 77, Alarm: alarm.Alarm})
}
