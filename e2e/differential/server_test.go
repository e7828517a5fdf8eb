package differential

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"quorate/e2e/framework"
)

// server is one side of a pair. It is called without the client library, which retries and
// refuses bad requests itself.
type server struct {
	node *framework.Node
	conn *grpc.ClientConn
	// By caller. Each server issues its own.
	tokens map[string]string
	// The members that were added, in order. Each server picks its own IDs.
	added []uint64
	// The ID in its latest grant, which it may have picked too.
	lastLease int64
}

// outcome is a reply or an error.
type outcome struct {
	reply proto.Message
	err   *status.Status
}

func connect(t *testing.T, node *framework.Node) *server {
	conn, err := grpc.NewClient("passthrough:///"+strings.TrimPrefix(node.ClientURL, "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// A fixed window spares a ping with every reply.
		grpc.WithStaticStreamWindowSize(4<<20), grpc.WithStaticConnWindowSize(4<<20),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.WaitForReady(true)))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return &server{node: node, conn: conn, tokens: map[string]string{forger: "forged.1"}}
}

func (s *server) as(ctx context.Context, caller string) context.Context {
	if token, ok := s.tokens[caller]; ok {
		return metadata.AppendToOutgoingContext(ctx, "token", token)
	}
	return ctx
}

// call sends one message, and returns a function that waits for the outcome. The chunks of a
// streamed reply are merged.
func (s *server) call(ctx context.Context, caller string, method protoreflect.MethodDescriptor, wire []byte) func() outcome {
	ctx, cancel := context.WithTimeout(s.as(ctx, caller), framework.Patience)
	path := "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
	shape := &grpc.StreamDesc{ClientStreams: method.IsStreamingClient(), ServerStreams: true}
	stream, err := s.conn.NewStream(ctx, shape, path, grpc.ForceCodec(rawRequests{}))
	if err == nil {
		// A failure here comes again from RecvMsg, with its status.
		_ = errors.Join(stream.SendMsg(wire), stream.CloseSend())
	}
	return func() outcome {
		defer cancel()
		reply := newMessage(method.Output())
		for err == nil {
			err = stream.RecvMsg(reply)
		}
		if err != io.EOF {
			return outcome{err: status.Convert(err)}
		}
		return outcome{reply: reply}
	}
}

// rawRequests sends bytes as they are, and merges what it receives into the reply.
type rawRequests struct{}

func (rawRequests) Name() string                     { return "proto" }
func (rawRequests) Marshal(wire any) ([]byte, error) { return wire.([]byte), nil }
func (rawRequests) Unmarshal(wire []byte, reply any) error {
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(wire, reply.(proto.Message))
}

func newMessage(descriptor protoreflect.MessageDescriptor) proto.Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName())
	if err != nil {
		panic(err)
	}
	return kind.New().Interface()
}

var (
	services    = (&pb.RangeRequest{}).ProtoReflect().Descriptor().ParentFile().Services()
	rangeStream = services.ByName("KV").Methods().ByName("RangeStream")
)

// methodFor is the RPC that takes request.
func methodFor(request proto.Message) protoreflect.MethodDescriptor {
	for i := range services.Len() {
		methods := services.Get(i).Methods()
		for j := range methods.Len() {
			method := methods.Get(j)
			if method.Input() == request.ProtoReflect().Descriptor() && method != rangeStream {
				return method
			}
		}
	}
	panic("no RPC takes this message")
}
