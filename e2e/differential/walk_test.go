package differential

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// anyMessage tells whether message, or one nested in it, matches.
func anyMessage(message proto.Message, matches func(protoreflect.Message) bool) bool {
	if message == nil {
		return false
	}
	found := matches(message.ProtoReflect())
	message.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				found = found || anyMessage(value.List().Get(i).Message().Interface(), matches)
			}
		default:
			found = found || anyMessage(value.Message().Interface(), matches)
		}
		return !found
	})
	return found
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
