package differential

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"quorate/e2e/framework"
)

const streamWide = -1

// watchStreams is one stream to each server, with the same watches.
type watchStreams struct {
	caller string
	sides  [2]*watchStream
	close  context.CancelFunc
	// By watch ID.
	created map[int64]*pb.WatchCreateRequest
	// Those that a compaction has ended, which keep their ID until they are cancelled.
	compacted map[*pb.WatchCreateRequest]bool
	// Whether a watch with a start revision was created since the streams last settled.
	hasPastStart bool
}

type watchStream struct {
	pb.Watch_WatchClient
	replies chan *pb.WatchResponse
	// What each watch has received and is not yet compared. Servers may batch events as they
	// like, so these are single events, and at most one notice of a compaction.
	received map[int64][]proto.Message
}

func (s *session) openWatches() {
	ctx, cancel := context.WithCancel(s.t.Context())
	w := &watchStreams{caller: s.acceptedCaller(s.caller()), close: cancel, created: map[int64]*pb.WatchCreateRequest{}}
	w.compacted = map[*pb.WatchCreateRequest]bool{}
	for side, server := range s.servers {
		client, err := pb.NewWatchClient(server.conn).Watch(server.as(ctx, w.caller))
		require.NoError(s.t, err)
		stream := &watchStream{client, make(chan *pb.WatchResponse, 1<<16), map[int64][]proto.Message{}}
		go func() {
			defer close(stream.replies)
			for reply, err := client.Recv(); err == nil; reply, err = client.Recv() {
				stream.replies <- reply
			}
		}()
		w.sides[side] = stream
	}
	s.watching = w
}

func (s *session) closeWatches() {
	if s.watching != nil {
		s.settleWatches()
		s.watching.close()
		s.watching = nil
	}
}

func (s *session) watchStep() {
	if s.watching == nil {
		s.openWatches()
	}
	ids := slices.Sorted(maps.Keys(s.watching.created))
	switch draw := s.IntN(100); {
	case draw < 2:
		s.closeWatches()
	case draw < 12:
		s.requestProgress()
	case draw < 16:
		// These get no reply; one would be taken for the next request's.
		s.sendOnWatches(pick(s, cancelWatch(1000), &pb.WatchRequest{}))
	case draw < 25 && len(ids) > 0 || len(ids) > 8:
		s.settleWatches()
		id := pick(s, ids...)
		s.compareOnWatches(cancelWatch(id))
		delete(s.watching.created, id)
	default:
		s.createWatch()
	}
}

func (s *session) createWatch() {
	key, end := s.span()
	create := &pb.WatchCreateRequest{
		Key:            key,
		RangeEnd:       end,
		StartRevision:  sometimes(s, 45, pick(s, s.someRevision(), s.someRevision(), s.revision+20)),
		ProgressNotify: s.chance(20),
		PrevKv:         s.chance(40),
		WatchId:        sometimes(s, 30, 1+s.Int64N(12)),
		Fragment:       s.chance(30),
	}
	for s.chance(20) {
		create.Filters = append(create.Filters, enum[pb.WatchCreateRequest_FilterType](s, 2))
	}
	if reason := s.reasonToWithholdWatch(create); reason != "" {
		s.tally.withheld[reason]++
	} else if reply := s.compareOnWatches(newWatch(create)); !reply.Canceled {
		s.watching.created[reply.WatchId] = create
		s.watching.hasPastStart = s.watching.hasPastStart || create.StartRevision != 0
	}
}

// etcd answers only a stream that has watches, all of them started and caught up.
func (s *session) requestProgress() {
	s.settleWatches()
	for _, create := range s.watching.created {
		if create.StartRevision > s.revision || s.watching.compacted[create] {
			return
		}
	}
	if len(s.watching.created) > 0 {
		s.compareOnWatches(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{}})
	}
}

func newWatch(create *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}
}

func cancelWatch(id int64) *pb.WatchRequest {
	cancel := &pb.WatchCancelRequest{WatchId: id}
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: cancel}}
}

func (s *session) sendOnWatches(request *pb.WatchRequest) {
	for _, stream := range s.watching.sides {
		require.NoError(s.t, stream.Send(request))
	}
}

// compareOnWatches compares the direct replies to a request, and returns etcd's.
func (s *session) compareOnWatches(request *pb.WatchRequest) *pb.WatchResponse {
	replies := s.askOnWatches(request)
	if !proto.Equal(replies[quorate], replies[etcd]) {
		s.differ(fmt.Sprintf("Watch by %q: %v", s.watching.caller, request), replies[quorate], replies[etcd])
	}
	s.tally.requests++
	s.tally.outcomes[fmt.Sprintf("Watch: %T %s", request.RequestUnion, replies[etcd].CancelReason)]++
	return replies[etcd]
}

func (s *session) askOnWatches(request *pb.WatchRequest) (replies [2]*pb.WatchResponse) {
	s.sendOnWatches(request)
	for side := range replies {
		for replies[side] == nil {
			replies[side] = s.receive(side, request)
		}
	}
	return replies
}

// receive files the next reply under its watch. It returns one that answers a request instead.
func (s *session) receive(side int, awaited any) *pb.WatchResponse {
	stream := s.watching.sides[side]
	var reply *pb.WatchResponse
	select {
	case reply = <-stream.replies:
	case <-time.After(framework.Patience):
	}
	if reply == nil {
		s.differ(fmt.Sprint("no reply on a watch stream for ", awaited), s.watching.sides[quorate].received, s.watching.sides[etcd].received)
		s.t.FailNow()
	}
	id := reply.WatchId
	switch {
	case reply.CompactRevision != 0:
		stream.received[id] = append(stream.received[id], reply)
	case len(reply.Events) > 0:
		require.Contains(s.t, s.watching.created, id, "events for an unknown watch")
		require.True(s.t, !reply.Fragment || s.watching.created[id].Fragment, "an unwanted fragment")
		require.GreaterOrEqual(s.t, reply.Header.Revision, reply.Events[len(reply.Events)-1].Kv.ModRevision)
		for _, event := range reply.Events {
			stream.received[id] = append(stream.received[id], event)
		}
	case reply.Created || reply.Canceled || id == streamWide:
		return reply
	}
	return nil
}

// settleWatches waits until both servers have sent all that has happened, and compares it.
func (s *session) settleWatches() {
	w := s.watching
	if w == nil || len(w.created) == 0 {
		return
	}
	s.awaitIdleEtcdWatchers()
	// The refusal of an empty range follows what a server has begun to send.
	for quietRounds := 0; quietRounds < 2; quietRounds++ {
		s.askOnWatches(newWatch(&pb.WatchCreateRequest{Key: []byte("b"), RangeEnd: []byte("a")}))
		for _, id := range slices.Sorted(maps.Keys(w.created)) {
			what := fmt.Sprintf("watch %d by %q: %v", id, w.caller, w.created[id])
			for w.compareNext(s, id, what) {
				quietRounds = -1
			}
		}
	}
}

// compareNext compares one more event of a watch, if either server has sent one.
func (w *watchStreams) compareNext(s *session, id int64, what string) bool {
	if len(w.sides[quorate].received[id])+len(w.sides[etcd].received[id]) == 0 {
		return false
	}
	var next [2]proto.Message
	for side, stream := range w.sides {
		for len(stream.received[id]) == 0 {
			require.Nil(s.t, s.receive(side, what), "a reply to no request")
		}
		next[side], stream.received[id] = stream.received[id][0], stream.received[id][1:]
	}
	if _, isEvent := next[etcd].(*mvccpb.Event); isEvent {
		s.tally.events++
	} else {
		w.compacted[w.created[id]] = true
	}
	if !proto.Equal(next[quorate], next[etcd]) {
		s.differ(what, next[quorate], next[etcd])
	}
	return true
}

// etcd serves a watch from a past revision on a timer. A progress request cannot tell when it has:
// old releases answer early, and new ones not always.
func (s *session) awaitIdleEtcdWatchers() {
	if !s.watching.hasPastStart {
		return
	}
	framework.Eventually(s.t, "etcd's watchers to catch up", func() error {
		time.Sleep(40 * time.Millisecond) // a scrape is costly
		if !strings.Contains(s.httpGet(s.servers[etcd].node, "/metrics"), "_slow_watcher_total 0\n") {
			return errors.New("some are slow")
		}
		return nil
	})
	s.watching.hasPastStart = false
}

func (s *session) httpGet(node *framework.Node, path string) string {
	reply, err := plainHTTP.Get(node.ClientURL + path)
	require.NoError(s.t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	require.NoError(s.t, err)
	return string(body)
}

var plainHTTP = &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: framework.Patience}
