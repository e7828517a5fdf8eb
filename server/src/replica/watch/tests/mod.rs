mod model;
mod parts;
mod rules;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    CompactionRequest, DeleteRangeRequest, InternalRaftRequest, PutRequest, RequestOp,
    ResponseHeader, TxnRequest, WatchCreateRequest, WatchResponse,
};
use quorate_proto::raftpb::Entry;

use super::matcher::Matcher;
use super::notice::Notice;
use super::watchers::Watchers;
use crate::state::auth::Identity;
use crate::state::{LocalRules, State, View};

const FRAGMENT_BYTES: usize = 512 << 10;

/// A state and its matcher, moved on by hand.
struct Rig {
    state: State,
    matcher: Matcher,
}

impl Rig {
    fn new() -> Self {
        let state = State::new(LocalRules::default());
        Self { matcher: Matcher::new(Arc::new(state.view().clone())), state }
    }

    fn view(&self) -> Arc<View> {
        Arc::new(self.state.view().clone())
    }

    fn apply(&mut self, operation: Operation) -> i64 {
        let request = InternalRaftRequest { id: 1, header: None, operation: Some(operation) };
        let (index, data) = (self.state.view().applied_index() + 1, request.encode_to_vec());
        let entry = Entry { index, term: 1, data: Some(data.into()), ..Entry::default() };
        self.state.apply(&entry, |_| true).unwrap().unwrap().revision
    }

    fn put(&mut self, key: &str, value: &str) -> i64 {
        self.put_all([key], value)
    }

    /// In one revision.
    fn put_all(&mut self, keys: impl IntoIterator<Item = impl AsRef<str>>, value: &str) -> i64 {
        let put =
            |key: &str| PutRequest { key: bytes(key), value: bytes(value), ..Default::default() };
        let op = |put| RequestOp { request: Some(Request::RequestPut(put)) };
        let success = keys.into_iter().map(|key| op(put(key.as_ref()))).collect();
        self.apply(Operation::Txn(TxnRequest { success, ..Default::default() }))
    }

    fn delete(&mut self, key: &str, range_end: &str) -> i64 {
        let (key, range_end) = (bytes(key), bytes(range_end));
        self.apply(Operation::DeleteRange(DeleteRangeRequest { key, range_end, prev_kv: false }))
    }

    fn compact(&mut self, revision: i64) {
        self.apply(Operation::Compaction(CompactionRequest { revision, physical: false }));
    }

    fn trim(&mut self) {
        while self.state.trim(100) {}
    }

    /// What the hub does with a new view. Gives the fan-out.
    fn publish(&mut self) -> usize {
        self.matcher.show(self.view());
        std::iter::from_fn(|| self.matcher.is_behind().then(|| self.matcher.advance())).sum()
    }

    fn open(&mut self) -> Watchers {
        Watchers::new(&mut self.matcher)
    }

    fn create(&mut self, stream: &mut Watchers, request: WatchCreateRequest) -> WatchResponse {
        let view = self.view();
        decoded(stream.create(&mut self.matcher, view, Identity::default(), &request)).remove(0)
    }

    /// A stream with one watcher, which has nothing to send.
    fn parked(&mut self, request: WatchCreateRequest) -> Watchers {
        let mut stream = self.open();
        assert!(!self.create(&mut stream, request).canceled);
        assert_eq!(self.drain(&mut stream), []);
        stream
    }

    fn request_progress(&mut self, stream: &mut Watchers) {
        let view = self.view();
        stream.request_progress(&mut self.matcher, view);
    }

    /// `None` if the stream is idle.
    fn step(&mut self, stream: &mut Watchers) -> Option<Vec<WatchResponse>> {
        let has_work = stream.poll_work(&mut self.matcher, &Context::from_waker(Waker::noop()));
        has_work.is_ready().then(|| stream.step(&mut self.matcher).map_or(Vec::new(), decoded))
    }

    fn drain(&mut self, stream: &mut Watchers) -> Vec<WatchResponse> {
        std::iter::from_fn(|| self.step(stream)).flatten().collect()
    }
}

fn decoded(notice: Notice) -> Vec<WatchResponse> {
    let mut replies = VecDeque::new();
    let header = |revision| ResponseHeader { revision, ..Default::default() };
    notice.queue_replies(header, FRAGMENT_BYTES, &mut replies);
    let decode = |reply: crate::state::Unsent| {
        let bytes = reply.into_bytes();
        let response = WatchResponse::decode(bytes.clone()).unwrap();
        assert_eq!(response.encode_to_vec(), bytes, "the encoding is canonical");
        response
    };
    replies.into_iter().map(decode).collect()
}

fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

fn watch(key: &str, range_end: &str) -> WatchCreateRequest {
    WatchCreateRequest { key: bytes(key), range_end: bytes(range_end), ..Default::default() }
}

fn revisions(replies: &[WatchResponse]) -> Vec<i64> {
    let events = replies.iter().flat_map(|reply| &reply.events);
    events.map(|event| event.kv.as_ref().unwrap().mod_revision).collect()
}

fn header_revision(reply: &WatchResponse) -> i64 {
    reply.header.unwrap().revision
}
