package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"quorate/e2e/framework"
)

// The budgets that docs/reliability.md states, and room for the allocator and for buffers.
const (
	largeReadBytes  = 128 * mib
	callBytes       = 512 * mib
	unfinishedBytes = 192 * mib
	slackBytes      = 96 * mib
)

var everything = &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}

// asIs sends bytes that all calls share, so that the test itself stays small.
type asIs struct{}

func (asIs) Name() string                        { return "proto" }
func (asIs) Marshal(message any) ([]byte, error) { return message.([]byte), nil }
func (asIs) Unmarshal([]byte, any) error         { return nil }

// narrowConnection takes little more of a reply than the test has read.
func narrowConnection(t *testing.T, node *framework.Node) *grpc.ClientConn {
	connection, err := grpc.NewClient("passthrough:///"+address(node.ClientURL),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(1<<16))
	require.NoError(t, err)
	t.Cleanup(func() { connection.Close() })
	return connection
}

// flood makes one call many times at once on one connection, and never reads a reply's body. Each
// outcome is nil once a reply has begun, or the error. The calls stay open until hangUp.
func flood(t *testing.T, node *framework.Node, method string, request proto.Message, calls int) (outcomes chan error, hangUp func()) {
	connection := narrowConnection(t, node)
	encoded, err := proto.Marshal(request)
	require.NoError(t, err)
	outcomes = make(chan error, calls)
	start := func() error {
		stream, err := connection.NewStream(t.Context(), &grpc.StreamDesc{}, "/etcdserverpb.KV/"+method, grpc.ForceCodec(asIs{}))
		if err != nil {
			return err
		}
		_ = stream.SendMsg(encoded) // its error comes from RecvMsg
		if header, _ := stream.Header(); header != nil {
			return nil
		}
		return stream.RecvMsg(nil)
	}
	for range calls {
		go func() { outcomes <- rpctypes.Error(start()) }()
	}
	return outcomes, func() { connection.Close() }
}

// endure renews a lease and reads a key until every call has an outcome, and counts the outcomes.
func endure(t *testing.T, client *clientv3.Client, lease clientv3.LeaseID, outcomes chan error) map[error]int {
	counts := map[error]int{}
	ctx := framework.Context(t)
	for left := cap(outcomes); left > 0; {
		renew(t, client, lease)
		_, err := client.Get(ctx, "leased")
		require.NoError(t, err)
		time.Sleep(100 * time.Millisecond)
		for ; len(outcomes) > 0; left-- {
			counts[<-outcomes]++
		}
	}
	t.Log(counts)
	return counts
}

func requireGrowthWithin(t *testing.T, node *framework.Node, before, budget int64) {
	t.Helper()
	growth := node.PeakMemory() - before
	t.Logf("peak memory grew by %d MiB", growth/mib)
	require.Less(t, growth, budget+slackBytes)
}

func txnOf(op *pb.RequestOp, times int) *pb.TxnRequest {
	return &pb.TxnRequest{Success: slices.Repeat([]*pb.RequestOp{op}, times)}
}

var readEverything = &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: everything}}

func TestReadsOfManyKeysShareABudget(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	client := node.Client()
	const batches, batchKeys = 160, 128
	for batch := range batches {
		var puts []clientv3.Op
		for key := range batchKeys {
			puts = append(puts, clientv3.OpPut(fmt.Sprint("k", batch, "/", key), ""))
		}
		_, err := client.Txn(framework.Context(t)).Then(puts...).Commit()
		require.NoError(t, err)
	}
	lease, before := leasedKey(t, client, "leased", time.Hour), node.PeakMemory()

	// Each reply points to 20 MiB of keys, so four fit, and the others wait.
	outcomes, hangUp := flood(t, node, "Txn", txnOf(readEverything, 128), 40)
	for range 4 {
		require.NoError(t, framework.Receive(t, outcomes))
	}
	renew(t, client, lease)
	all, err := client.Get(framework.Context(t), "k", clientv3.WithPrefix())
	require.NoError(t, err)
	require.Len(t, all.Kvs, batches*batchKeys)
	hangUp()

	// A nested txn goes through the log, and is refused before that.
	inner := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txnOf(readEverything, 64)}}
	outcomes, _ = flood(t, node, "Txn", txnOf(inner, 64), 1)
	require.ErrorContains(t, framework.Receive(t, outcomes), "the txn reads 83886080 keys; split it")
	requireGrowthWithin(t, node, before, largeReadBytes)
}

func TestUnreadRepliesOfLargeValuesStayWithinTheirBudgets(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	client := node.Client()
	for key := range 24 {
		put(t, client, fmt.Sprint("k", key), strings.Repeat("v", mib))
	}
	lease, before := leasedKey(t, client, "leased", time.Hour), node.PeakMemory()

	outcomes, _ := flood(t, node, "Txn", txnOf(readEverything, 128), 1)
	require.ErrorContains(t, framework.Receive(t, outcomes), "trying to send message larger than max")

	// A call holds a piece or two of its reply, and here a piece is one value.
	const calls = 40
	outcomes, hangUp := flood(t, node, "Range", everything, calls)
	require.Equal(t, map[error]int{nil: calls}, endure(t, client, lease, outcomes))
	requireGrowthWithin(t, node, before, calls*2*mib)
	hangUp()

	before, outcomes = node.PeakMemory(), make(chan error, calls)
	web := node.Endpoints().HTTP()
	for range calls {
		go func() {
			reply, err := web.Post(node.ClientURL+"/v3/kv/range", "", strings.NewReader(`{"key":"aw==","range_end":"bA=="}`))
			if err == nil {
				context.AfterFunc(t.Context(), func() { reply.Body.Close() })
				if reply.StatusCode != http.StatusOK {
					err = errors.New(reply.Status)
				}
			}
			outcomes <- err
		}()
	}
	require.Equal(t, map[error]int{nil: calls}, endure(t, client, lease, outcomes))
	requireGrowthWithin(t, node, before, calls*5*mib)
}

func TestHTTPBodiesThatNeverEndAreRefusedWhileSmallCallsGoOn(t *testing.T) {
	t.Parallel()
	node := framework.StartCluster(t, framework.Config{Size: 1}).Nodes[0]
	filler := []byte(strings.Repeat("v", 2*mib))
	begin := func(route, opening string) (reply chan string) {
		connection, err := net.Dial("tcp", address(node.ClientURL))
		require.NoError(t, err)
		t.Cleanup(func() { connection.Close() })
		fmt.Fprintf(connection, "%s HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", route, 3*mib, opening)
		reply = make(chan string, 1)
		go connection.Write(filler)
		go func() {
			text, _ := io.ReadAll(connection)
			reply <- string(text)
		}()
		return reply
	}
	for range unfinishedBytes/len(filler) + 1 {
		begin("PUT /v2/keys/k", "value=")
	}
	for route, opening := range map[string]string{"POST /v3/kv/put": `{"value":"`, "PUT /v2/keys/k": "value="} {
		// One that arrives before the budget is full stays, and helps to fill it.
		framework.Eventually(t, route+" to be refused", func() error {
			select {
			case reply := <-begin(route, opening):
				require.Contains(t, reply, "too many requests")
				return nil
			case <-time.After(time.Second):
				return errors.New("it is being read")
			}
		})
	}
	put(t, node.Client(), "small", "v")
}

func TestMoreWritesThanTheDiskTakesAreRefusedWhileRenewalsFlow(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint("members=", size), func(t *testing.T) {
			t.Parallel()
			overloadWithWrites(t, size)
		})
	}
}

func overloadWithWrites(t *testing.T, size int) {
	cluster, disks := startOnDisks(t, size, "--election-timeout=3000")
	node := cluster.Leader()
	client := node.Client()
	lease, before, firstTerm := leasedKey(t, client, "leased", time.Hour), node.PeakMemory(), term(t, node)

	// A leader whose own disk stalls hands over on purpose, if it has anyone to hand over to.
	if size > 1 {
		delete(disks, node)
	}
	for _, disk := range disks {
		disk.stall()
	}
	outcomes, _ := flood(t, node, "Put", &pb.PutRequest{Key: []byte("k"), Value: make([]byte, mib)}, 1500)
	counts := endure(t, client, lease, outcomes)
	require.Zero(t, counts[nil], "writes were acknowledged without a sync")
	require.Equal(t, cap(outcomes), counts[rpctypes.ErrTooManyRequests]+counts[rpctypes.ErrTimeout])
	require.Greater(t, counts[rpctypes.ErrTooManyRequests], counts[rpctypes.ErrTimeout])
	requireGrowthWithin(t, node, before, callBytes+unfinishedBytes)

	for _, disk := range disks {
		disk.resume()
	}
	put(t, client, "after", strings.Repeat("v", mib))
	cluster.RequireSameHistory()
	for _, member := range cluster.Nodes {
		require.Equal(t, firstTerm, term(t, member), "the term of %s", member.Name)
	}
}
