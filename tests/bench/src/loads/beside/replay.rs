//! Watches that read the whole history, and are then made again.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use prost::Message;
use quorate_harness::request::{create_watch, watch_prefix};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCancelRequest, WatchCreateRequest, WatchRequest};

use super::noisy::Tally;
use crate::data::PREFIX;
use crate::http2::{Connection, Event, Outbox};
use crate::protobuf::{by_tag, repeated};
use crate::watchers::EVENTS_TAG;

struct Replays {
    stream: u32,
    /// The events of a whole history.
    history: u64,
    last_id: i64,
    /// How many events each open watch has yet to see.
    left: HashMap<i64, u64>,
}

/// Keeps `watches` replays of `history` events going on one stream, until that ends.
pub(super) async fn replay(
    mut link: Connection,
    watches: usize,
    history: u64,
    tally: Rc<Tally>,
) -> io::Result<()> {
    let stream = link.outbox.call(Method::Watch);
    let mut replays = Replays { stream, history, last_id: 0, left: HashMap::new() };
    (0..watches).for_each(|_| replays.create(&mut link.outbox));
    let mut is_open = true;
    while is_open {
        let turn = link.try_turn(|outbox, event| match event {
            Event::Message { message, .. } => replays.receive(message, outbox, &tally),
            Event::End { .. } | Event::Failed { .. } => is_open = false,
        });
        turn.await?;
    }
    Err(io::Error::other("the watch stream ended"))
}

impl Replays {
    fn create(&mut self, outbox: &mut Outbox) {
        self.last_id += 1;
        self.left.insert(self.last_id, self.history);
        let create = WatchCreateRequest {
            watch_id: self.last_id,
            start_revision: 1,
            ..watch_prefix(PREFIX)
        };
        outbox.send(self.stream, |out| create_watch(create).encode(out).unwrap());
    }

    fn cancel(&mut self, watch_id: i64, outbox: &mut Outbox) {
        self.left.remove(&watch_id);
        let cancel = RequestUnion::CancelRequest(WatchCancelRequest { watch_id });
        let request = WatchRequest { request_union: Some(cancel) };
        outbox.send(self.stream, |out| request.encode(out).unwrap());
    }

    fn receive(&mut self, reply: &[u8], outbox: &mut Outbox, tally: &Tally) {
        let [.., id, created, canceled] = by_tag::<5>(reply);
        let id = id.number as i64;
        if canceled.number != 0 {
            // A refusal need not carry the ID that was asked for.
            if self.left.remove(&id).is_some() || created.number != 0 {
                tally.fail();
                self.create(outbox);
            }
        } else if let Some(left) = self.left.get_mut(&id) {
            let events = repeated(reply, EVENTS_TAG).count() as u64;
            tally.complete(events);
            *left = left.checked_sub(events).expect("no more events than were written");
            if *left == 0 {
                self.cancel(id, outbox);
                self.create(outbox);
            }
        }
    }
}
