//! Reads a run of events from history, and makes replies of their stored bytes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::{iter, mem};

use bytes::Bytes;
use prost::Message;
use prost::encoding::{encode_varint, encoded_len_varint};
use quorate_proto::etcdserverpb::WatchResponse;

use crate::state::{Census, Draft, KeyRange, PIECE_BYTES, Piece, Record, Unsent, View};

/// A batch takes no further revision once it holds this much.
pub(super) const BATCH_BYTES: usize = 128 << 10;

/// Nor once it has looked at this many changes, so that other tasks get their turn.
const BATCH_SCAN: usize = 8192;

/// A larger batch, or one with values on disk, is encoded as the client reads it. No fragment limit is this small.
const ENCODED_BATCH_BYTES: usize = 2 * BATCH_BYTES;

/// Up to this size, copying events into their reply is cheaper than sending them as a piece.
const COPIED_BYTES: usize = 8 << 10;

/// The keys of `WatchResponse.events`, `Event.kv` and `Event.prev_kv`, and `Event.type = DELETE`.
const EVENTS_KEY: u8 = 11 << 3 | 2;
const KV_KEY: u8 = 2 << 3 | 2;
const PREV_KV_KEY: u8 = 3 << 3 | 2;
const DELETE_FIELD: [u8; 2] = [1 << 3, 1];

/// What a watcher wants to see. Watchers with the same selection and cursor share a batch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Selection {
    pub range: KeyRange,
    pub puts: bool,
    pub deletes: bool,
    /// Events from this revision on carry their `prev_kv`.
    pub previous_from: Option<i64>,
}

impl Selection {
    fn event(&self, view: &View, record: &Record) -> Option<Event> {
        let is_of_wanted_kind = if record.is_tombstone() { self.deletes } else { self.puts };
        if !is_of_wanted_kind || !self.range.contains(record.key()) {
            return None;
        }
        let wants_previous = self.previous_from.is_some_and(|from| record.mod_revision() >= from);
        let previous = (wants_previous && record.version() != 1).then(|| view.previous(record));
        Some(Event { record: record.clone(), previous: previous.flatten().cloned() })
    }
}

/// Whole revisions.
#[derive(Clone)]
pub(super) struct Batch {
    pub events: Option<Events>,
    /// The first revision that it does not cover.
    pub next: i64,
}

impl Batch {
    /// `changes` hold, in order, at least all that `selection` takes, up to revision `last`.
    pub(super) fn read<'a>(
        view: &View,
        selection: &Selection,
        changes: impl Iterator<Item = &'a Record>,
        last: i64,
    ) -> Self {
        let (mut events, mut bytes, mut next) = (Vec::new(), 0, last + 1);
        let mut revision = 0;
        for (scanned, record) in changes.take_while(|it| it.mod_revision() <= last).enumerate() {
            let is_new_revision = mem::replace(&mut revision, record.mod_revision()) != revision;
            if is_new_revision && (bytes >= BATCH_BYTES || scanned >= BATCH_SCAN) {
                next = revision;
                break;
            }
            if let Some(event) = selection.event(view, record) {
                bytes += event.field_len();
                events.push(event);
            }
        }
        Self { events: Events::new(events, bytes), next }
    }

    /// The memory that it holds beyond history's own.
    pub(super) fn heap_bytes(&self) -> usize {
        self.events.as_ref().map_or(0, |events| match &events.form {
            Form::Encoded(bytes) => bytes.len(),
            Form::Listed(list) => size_of_val::<[Event]>(list),
        })
    }
}

/// At least one. A clone shares them.
#[derive(Clone)]
pub(super) struct Events {
    form: Form,
    count: usize,
    pub last_revision: i64,
}

#[derive(Clone)]
enum Form {
    Encoded(Bytes),
    Listed(Arc<[Event]>),
}

impl Events {
    fn new(events: Vec<Event>, bytes: usize) -> Option<Self> {
        let (count, last_revision) = (events.len(), events.last()?.record.mod_revision());
        let form = match (bytes <= ENCODED_BATCH_BYTES).then(|| encode(&events, bytes)) {
            Some(Piece::Ready(encoded)) => Form::Encoded(encoded),
            _ => Form::Listed(events.into()),
        };
        Some(Self { form, count, last_revision })
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Completes `head` with the events. If it has `fragment` set, they are spread over replies of
    /// less than `fragment_bytes`, and only the last has it cleared.
    pub(super) fn queue_replies(
        self,
        mut head: WatchResponse,
        fragment_bytes: usize,
        replies: &mut VecDeque<Unsent>,
    ) {
        let list = match self.form {
            Form::Listed(list) => list,
            Form::Encoded(events) => {
                head.fragment = false;
                return replies.push_back(reply_with_encoded(&head, events));
            }
        };
        let room = if head.fragment { fragment_bytes - head.encoded_len() } else { usize::MAX };
        let mut start = 0;
        while start < list.len() {
            let (count, bytes) = fitting(&list[start..], room);
            let part = start..start + count;
            start = part.end;
            head.fragment = start < list.len();
            let mut values = Census::default();
            list[part.clone()].iter().flat_map(Event::records).for_each(|(_, it)| values.note(it));
            replies.push_back(reply_in_pieces(&head, bytes, values, pieces(list.clone(), part)));
        }
    }
}

fn reply_with_encoded(head: &WatchResponse, events: Bytes) -> Unsent {
    if events.len() > COPIED_BYTES {
        let (len, events) = (events.len(), iter::once(Piece::Ready(events)));
        return reply_in_pieces(head, len, Census::default(), events);
    }
    let mut whole = Vec::with_capacity(head.encoded_len() + events.len());
    head.encode_raw(&mut whole);
    whole.extend_from_slice(&events);
    Unsent::Whole(whole.into())
}

fn reply_in_pieces(
    head: &WatchResponse,
    event_bytes: usize,
    values: Census,
    events: impl Iterator<Item = Piece> + Send + 'static,
) -> Unsent {
    let head = Bytes::from(head.encode_to_vec());
    Unsent::Pieces {
        len: head.len() + event_bytes,
        values,
        pieces: Box::new(iter::once(Piece::Ready(head)).chain(events)),
    }
}

fn pieces(list: Arc<[Event]>, mut rest: Range<usize>) -> impl Iterator<Item = Piece> {
    iter::from_fn(move || {
        let events = &list[rest.clone()];
        let (count, bytes) = fitting(events, PIECE_BYTES);
        rest.start += count;
        (count > 0).then(|| encode(&events[..count], bytes))
    })
}

/// The count and size of the first events that stay under `room`. The very first always does.
fn fitting(events: &[Event], room: usize) -> (usize, usize) {
    let mut bytes = 0;
    for (count, len) in events.iter().map(Event::field_len).enumerate() {
        if count > 0 && bytes + len >= room {
            return (count, bytes);
        }
        bytes += len;
    }
    (events.len(), bytes)
}

fn encode(events: &[Event], bytes: usize) -> Piece {
    let mut out = Draft::with_capacity(bytes);
    events.iter().for_each(|event| event.write_field(&mut out));
    out.finish()
}

struct Event {
    record: Record,
    previous: Option<Record>,
}

impl Event {
    fn type_field(&self) -> &'static [u8] {
        if self.record.is_tombstone() { &DELETE_FIELD } else { &[] }
    }

    fn records(&self) -> impl Iterator<Item = (u8, &Record)> {
        let previous = self.previous.iter().map(|record| (PREV_KV_KEY, record));
        iter::once((KV_KEY, &self.record)).chain(previous)
    }

    fn message_len(&self) -> usize {
        let records = self.records().map(|(_, record)| field_len(record.encoded_len()));
        self.type_field().len() + records.sum::<usize>()
    }

    fn field_len(&self) -> usize {
        field_len(self.message_len())
    }

    fn write_field(&self, out: &mut Draft) {
        out.bytes.push(EVENTS_KEY);
        encode_varint(self.message_len() as u64, &mut out.bytes);
        out.bytes.extend_from_slice(self.type_field());
        for (key, record) in self.records() {
            out.bytes.push(key);
            encode_varint(record.encoded_len() as u64, &mut out.bytes);
            out.push(record);
        }
    }
}

fn field_len(content_len: usize) -> usize {
    1 + encoded_len_varint(content_len as u64) + content_len
}
