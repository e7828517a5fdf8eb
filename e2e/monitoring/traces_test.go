package monitoring

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"quorate/e2e/framework"
)

const (
	writeStages = "waiting_for_room until_committed waiting_for_apply applying reply"
	putOutline  = "etcdserverpb.KV/Put(put(" + writeStages + "))"
	getOutline  = "etcdserverpb.KV/Range(range(waiting_for_read_index reading))"
)

func tracedPut(t *testing.T, client *clientv3.Client) caller {
	t.Helper()
	caller := newCaller()
	_, err := client.Put(caller.context(t), "key", "value")
	require.NoError(t, err)
	return caller
}

func TestSpansContinueTheCallersTraceAndShowItsStages(t *testing.T) {
	t.Parallel()
	collector := startCollector(t)
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Flags: collector.flags()})
	node := cluster.Follower()
	client := node.Client()

	put := tracedPut(t, client)
	collector.waitForOutline(put, putOutline)
	call := collector.waitForChild(put.span)
	require.Equal(t, tracepb.Span_SPAN_KIND_SERVER, call.Kind)
	require.Equal(t, "vendor=7", call.TraceState)
	reached := call.StartTimeUnixNano
	for _, stage := range collector.children(collector.waitForChild(call.SpanId).SpanId) {
		require.LessOrEqual(t, reached, stage.StartTimeUnixNano, stage.Name)
		reached = stage.EndTimeUnixNano
	}
	require.LessOrEqual(t, reached, call.EndTimeUnixNano)

	read, serializable, txn, gateway := newCaller(), newCaller(), newCaller(), newCaller()
	_, err := client.Get(read.context(t), "\xff is not text")
	require.NoError(t, err)
	_, err = client.Get(serializable.context(t), "key", clientv3.WithSerializable())
	require.NoError(t, err)
	_, err = client.Txn(txn.context(t)).Then(clientv3.OpGet("key")).Commit()
	require.NoError(t, err)
	request, err := http.NewRequest(http.MethodPost, node.ClientURL+"/v3/kv/put", strings.NewReader(`{"key":"YQ=="}`))
	require.NoError(t, err)
	request.Header.Set("Traceparent", gateway.traceparent())
	status, _ := send(t, request)
	require.Equal(t, http.StatusOK, status)
	collector.waitForOutline(read, getOutline)
	collector.waitForOutline(serializable, "etcdserverpb.KV/Range(range(reading))")
	collector.waitForOutline(txn, "etcdserverpb.KV/Txn(txn(waiting_for_read_index reading))")
	collector.waitForOutline(gateway, putOutline)
}

func TestAWriteWithoutQuorumShowsWhereItStood(t *testing.T) {
	t.Parallel()
	collector := startCollector(t)
	cluster := framework.StartCluster(t, framework.Config{Size: 2, Flags: collector.flags()})
	kv := pb.NewKVClient(cluster.Nodes[0].Client().ActiveConnection())
	cluster.Nodes[1].Kill()
	caller := newCaller()
	_, err := kv.Put(caller.context(t), &pb.PutRequest{Key: []byte("key")})
	require.Error(t, err)
	collector.waitForOutline(caller, "etcdserverpb.KV/Put(put(waiting_for_room until_committed))")
	call := collector.waitForChild(caller.span)
	require.Equal(t, tracepb.Status_STATUS_CODE_ERROR, call.Status.Code)
	require.Equal(t, "UNAVAILABLE", attributes(call.Attributes)["rpc.response.status_code"])
}

func TestNamesAndAttributesAreEtcds(t *testing.T) {
	t.Parallel()
	operations := []clientv3.Op{
		clientv3.OpPut("key", "value"),
		clientv3.OpGet("k", clientv3.WithPrefix(), clientv3.WithLimit(5), clientv3.WithKeysOnly()),
		clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value("key"), "=", "value")},
			[]clientv3.Op{clientv3.OpDelete("old"), clientv3.OpPut("new", "value")}, nil),
		clientv3.OpDelete("a", clientv3.WithRange("c")),
	}
	describe := func(program string) (described []any) {
		collector := startCollector(t)
		node := framework.StartSingle(t, program, collector.flags("--distributed-tracing-instance-id=one")...)
		client := node.Client()
		var callers []caller
		for _, operation := range operations {
			callers = append(callers, newCaller())
			_, err := client.Do(callers[len(callers)-1].context(t), operation)
			require.NoError(t, err)
		}
		for _, caller := range callers {
			call := collector.waitForChild(caller.span)
			inner, outer := collector.waitForChild(call.SpanId), attributes(call.Attributes)
			described = append(described, call.Name, call.Kind, call.resource["service.name"], call.resource["service.instance.id"],
				outer["rpc.system.name"], outer["rpc.method"], outer["rpc.response.status_code"], inner.Name, attributes(inner.Attributes))
		}
		return described
	}
	require.Equal(t, describe(framework.NewestEtcd(t)), describe(framework.Quorate(t)))
}

func TestProxiesPassTheTraceOn(t *testing.T) {
	t.Parallel()
	collector := startCollector(t)
	cluster := framework.StartCluster(t, framework.Config{Size: 1, Calm: true, Flags: collector.flags()})
	plain, tracing := cluster.NewProxy(), cluster.NewProxy(collector.flags("--distributed-tracing-service-name=proxy")...)
	plain.Start()
	tracing.Start()
	grpcProxy := framework.Endpoints{T: t, URLs: []string{startGrpcProxy(t, cluster.Nodes[0])}}

	for _, client := range []*clientv3.Client{plain.Client(), grpcProxy.Client()} {
		caller := tracedPut(t, client)
		collector.waitForOutline(caller, putOutline)
		require.Equal(t, "vendor=7", collector.waitForChild(caller.span).TraceState)
	}
	caller := tracedPut(t, tracing.Client())
	collector.waitForOutline(caller, "etcdserverpb.KV/Put("+putOutline+")")
	require.Equal(t, "proxy", collector.waitForChild(caller.span).resource["service.name"])

	caller = newCaller()
	ctx, cancel := context.WithCancel(caller.context(t))
	framework.Receive(t, tracing.Client().Watch(ctx, "key", clientv3.WithCreatedNotify()))
	cancel()
	collector.waitForOutline(caller, "etcdserverpb.Watch/Watch(etcdserverpb.Watch/Watch)")
}

func TestSamplingFollowsTheCallerAndElseTheRateAndAStopFlushes(t *testing.T) {
	t.Parallel()
	for rate, roots := range map[string]int{"0": 0, "1000000": 2} {
		collector := startCollector(t)
		node := framework.StartSingle(t, framework.Quorate(t), "--experimental-enable-distributed-tracing=true",
			"--experimental-distributed-tracing-address="+collector.address, "--experimental-distributed-tracing-sampling-rate="+rate)
		client, unsampled := node.Client(), newCaller()
		unsampled.flags = "00"
		malformed := metadata.AppendToOutgoingContext(framework.Context(t), "traceparent", "00-nonsense")
		for _, ctx := range []context.Context{unsampled.context(t), malformed, framework.Context(t)} {
			_, err := client.Put(ctx, "key", "value")
			require.NoError(t, err)
		}
		sampled, watching := tracedPut(t, client), newCaller()
		framework.Receive(t, clientv3.NewWatcher(client).Watch(watching.context(t), "key", clientv3.WithCreatedNotify()))
		require.Zero(t, node.Stop())

		require.Equal(t, putOutline, collector.outline(sampled.trace, sampled.span))
		require.Contains(t, collector.outline(watching.trace, watching.span), "etcdserverpb.Watch/Watch")
		require.Empty(t, collector.children(unsampled.span))
		require.Len(t, collector.children(nil), roots)
	}
}

func TestSpansHoldNoSecrets(t *testing.T) {
	t.Parallel()
	const secret = "hush-hush"
	collector := startCollector(t)
	node := framework.StartSingle(t, framework.Quorate(t), collector.flags("--distributed-tracing-sampling-rate=1000000", "--bcrypt-cost=4")...)
	client, ctx := node.Client(), framework.Context(t)
	_, added := client.UserAdd(ctx, "root", secret)
	_, granted := client.UserGrantRole(ctx, "root", "root")
	_, enabled := client.AuthEnable(ctx)
	login, loggedIn := client.Authenticate(ctx, "root", secret)
	require.NoError(t, errors.Join(added, granted, enabled, loggedIn))
	ctx = metadata.AppendToOutgoingContext(ctx, "token", login.Token)
	_, put := client.Put(ctx, "key", secret)
	_, read := client.Get(ctx, "key")
	_, txn := client.Txn(ctx).If(clientv3.Compare(clientv3.Value("key"), "=", secret)).Then(clientv3.OpPut("key", secret)).Commit()
	require.NoError(t, errors.Join(put, read, txn))
	node.Stop()

	for _, name := range []string{"etcdserverpb.Auth/UserAdd", "etcdserverpb.Auth/Authenticate", "put", "range", "txn"} {
		require.True(t, slices.ContainsFunc(collector.spans(), func(s span) bool { return s.Name == name }), name)
	}
	for _, span := range collector.spans() {
		encoded, err := proto.Marshal(span.Span)
		require.NoError(t, err)
		require.NotContains(t, string(encoded), secret)
		require.NotContains(t, string(encoded), login.Token)
	}
}

func TestADeadOrFrozenCollectorCostsOnlySpans(t *testing.T) {
	t.Parallel()
	collector := newCollector(t)
	node := framework.StartSingle(t, framework.Quorate(t), collector.flags("--unsafe-no-fsync=true")...)
	client := node.Client()
	const spansOfAPut = 7

	tracedPut(t, client)
	waitForValue(t, node, "quorate_trace_spans_dropped_total", spansOfAPut)
	node.WaitForLog("--distributed-tracing-address")

	collector.listen()
	collector.waitForOutline(tracedPut(t, client), putOutline)
	waitForValue(t, node, "quorate_trace_spans_exported_total", spansOfAPut)

	collector.frozen.Store(true)
	tracedPut(t, client)
	waitForValue(t, node, "quorate_trace_spans_dropped_total", 2*spansOfAPut)
	tracedPut(t, client)
	require.Zero(t, node.Stop())
}

func TestBadTracingFlagsStopTheStart(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"sampling-rate=1000001", "sampling-rate=-1", "address=no-port", "address=https://127.0.0.1:1"} {
		node := framework.NewNode(t, framework.Quorate(t), "solo", newCollector(t).flags()...)
		name, value, _ := strings.Cut("--distributed-tracing-"+flag, "=")
		node.SetFlag(name, value)
		node.Spawn()
		require.Contains(t, node.Fails(), name)
	}
}
