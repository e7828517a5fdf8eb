package monitoring

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"quorate/e2e/framework"
)

// collector is an OTLP receiver.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	t       *testing.T
	address string
	// While it is frozen, it takes calls and answers none.
	frozen   atomic.Bool
	mutex    sync.Mutex
	received []span
}

type span struct {
	*tracepb.Span
	resource map[string]any
}

// newCollector does not listen yet.
func newCollector(t *testing.T) *collector {
	return &collector{t: t, address: address(framework.FreeURL(t, "http"))}
}

func startCollector(t *testing.T) *collector {
	c := newCollector(t)
	c.listen()
	return c
}

func (c *collector) listen() {
	listener, err := net.Listen("tcp", c.address)
	require.NoError(c.t, err)
	server := grpc.NewServer()
	otlp.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(server.Stop)
}

func (c *collector) flags(more ...string) []string {
	return append(more, "--enable-distributed-tracing=true", "--distributed-tracing-address="+c.address)
}

func (c *collector) Export(ctx context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	if c.frozen.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, one := range scope.Spans {
				c.received = append(c.received, span{one, attributes(resource.Resource.Attributes)})
			}
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func (c *collector) spans() []span {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Clone(c.received)
}

func (c *collector) children(parent []byte) []span {
	return slices.DeleteFunc(c.spans(), func(s span) bool { return !slices.Equal(s.ParentSpanId, parent) })
}

// outline writes the spans under a parent as "a(b c)", in the order in which they were sent.
func (c *collector) outline(trace, parent []byte) string {
	var parts []string
	for _, child := range c.children(parent) {
		require.Equal(c.t, trace, child.TraceId)
		if inner := c.outline(trace, child.SpanId); inner != "" {
			parts = append(parts, child.Name+"("+inner+")")
		} else {
			parts = append(parts, child.Name)
		}
	}
	return strings.Join(parts, " ")
}

func (c *collector) waitForOutline(caller caller, expected string) {
	c.t.Helper()
	framework.Eventually(c.t, expected, func() error {
		if found := c.outline(caller.trace, caller.span); found != expected {
			return fmt.Errorf("found %q", found)
		}
		return nil
	})
}

// waitForChild returns the first span under a parent.
func (c *collector) waitForChild(parent []byte) span {
	c.t.Helper()
	framework.Eventually(c.t, "a span", func() error {
		if len(c.children(parent)) == 0 {
			return fmt.Errorf("none is under %x", parent)
		}
		return nil
	})
	return c.children(parent)[0]
}

func attributes(list []*common.KeyValue) map[string]any {
	found := map[string]any{}
	for _, attribute := range list {
		switch value := attribute.Value.Value.(type) {
		case *common.AnyValue_IntValue:
			found[attribute.Key] = value.IntValue
		case *common.AnyValue_BoolValue:
			found[attribute.Key] = value.BoolValue
		default:
			found[attribute.Key] = attribute.Value.GetStringValue()
		}
	}
	return found
}

// caller is the span of a client, in a trace of its own.
type caller struct {
	trace, span []byte
	flags       string
}

func newCaller() caller {
	ids := make([]byte, 24)
	_, _ = rand.Read(ids)
	return caller{ids[:16], ids[16:], "01"}
}

func (c caller) traceparent() string {
	return "00-" + hex.EncodeToString(c.trace) + "-" + hex.EncodeToString(c.span) + "-" + c.flags
}

func (c caller) context(t *testing.T) context.Context {
	return metadata.AppendToOutgoingContext(framework.Context(t), "traceparent", c.traceparent(), "tracestate", "vendor=7")
}
