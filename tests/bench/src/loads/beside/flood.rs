//! The calls of a careless client, which never backs off and never looks into a reply.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::rc::Rc;

use prost::Message;
use quorate_proto::Method;

use super::noisy::Tally;
use crate::http2::{Connection, Event, Outbox};
use crate::work::Work;

type Encode = dyn Fn(&mut Vec<u8>);

/// An endless series of requests. Clones draw from the same series.
#[derive(Clone)]
pub(super) struct Requests {
    method: Method,
    encode_next: Rc<Encode>,
}

impl Requests {
    pub(super) fn of(work: Work) -> Self {
        let sent = Cell::new(0);
        let encode_next = move |out: &mut Vec<u8>| work.encode(sent.replace(sent.get() + 1), out);
        Self { method: work.method(), encode_next: Rc::new(encode_next) }
    }

    pub(super) fn repeating(method: Method, request: impl Message) -> Self {
        let request = request.encode_to_vec();
        Self { method, encode_next: Rc::new(move |out| out.extend_from_slice(&request)) }
    }

    fn send(&self, outbox: &mut Outbox) {
        let stream = outbox.call(self.method);
        outbox.send(stream, &*self.encode_next);
    }
}

/// Keeps `in_flight` calls open until the connection is lost.
pub(super) async fn flood(
    mut link: Connection,
    requests: Requests,
    in_flight: usize,
    tally: Rc<Tally>,
) -> io::Result<()> {
    (0..in_flight).for_each(|_| requests.send(&mut link.outbox));
    loop {
        let turn = link.try_turn(|outbox, event| {
            match event {
                Event::Message { .. } => return,
                Event::End { .. } => tally.complete(1),
                Event::Failed { .. } => tally.fail(),
            }
            requests.send(outbox);
        });
        turn.await?;
    }
}

/// Makes one call, and holds the connection open without ever reading from it.
pub(super) async fn leave_unread(mut link: Connection, requests: Requests) -> io::Result<()> {
    requests.send(&mut link.outbox);
    link.flush().await?;
    pending().await
}
