//! Checks the authority mask against h2 itself, which reads the input with and without it.

use std::task::{Context, Poll, Waker};
use std::{iter, mem};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::{self, SendResponse};
use http::request::Parts;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::authority::{AuthorityMask, CONTINUATION, FRAME_HEAD_BYTES, HEADERS, PREFACE};
use crate::fuzz_input::pieces;

const RST_STREAM: u8 = 3;
const GOAWAY: u8 = 7;

/// The mask owns no memory, so no input can make it grow.
const _: () = assert!(!mem::needs_drop::<AuthorityMask>() && size_of::<AuthorityMask>() <= 128);

/// The input is all that a client sends on a connection.
pub fn authority(input: &[u8]) {
    let mut masked = input.to_vec();
    AuthorityMask::default().apply(&mut masked);

    let (mut mask, mut in_pieces) = (AuthorityMask::default(), Vec::new());
    for piece in pieces(input) {
        let start = in_pieces.len();
        in_pieces.extend_from_slice(piece);
        mask.apply(&mut in_pieces[start..]);
    }
    assert!(in_pieces == masked, "the output depends on where the input is cut");

    let Some(input) = input.strip_prefix(PREFACE) else {
        return assert!(masked == input, "HTTP/1 was changed");
    };
    let both = || frames(input).zip(frames(&masked[PREFACE.len()..]));
    for (sent, masked) in both() {
        let has_fields = matches!(sent.get(3), Some(&(HEADERS | CONTINUATION)));
        let kept = if has_fields { sent.len().min(FRAME_HEAD_BYTES) } else { sent.len() };
        assert!(sent[..kept] == masked[..kept], "bytes outside a header block were changed");
    }

    // Once h2 has refused something unmasked, the two may rightly part ways.
    let (mut plain, mut behind_mask) = (Server::new(input.len()), Server::new(input.len()));
    for (sent, masked) in both() {
        let Some(expected) = plain.read(sent) else { return };
        let found = behind_mask.read(masked).expect("the mask spoiled a good frame");
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| compare(found, expected));
    }
}

fn compare(masked: &Parts, sent: &Parts) {
    assert_eq!((&masked.method, &masked.headers), (&sent.method, &sent.headers));
    assert_eq!(masked.uri.scheme(), sent.uri.scheme());
    assert_eq!(masked.uri.path_and_query(), sent.uri.path_and_query());
    let [masked, sent] = [masked, sent].map(|it| it.uri.authority().map_or("", |it| it.as_str()));
    // Otherwise the server's HPACK table would evict what the client still refers to.
    assert!(masked.len() <= sent.len(), "{sent:?} grew to {masked:?}");
}

/// The last may be unfinished.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let &[a, b, c] = bytes.first_chunk()?;
        let len = FRAME_HEAD_BYTES + u32::from_be_bytes([0, a, b, c]) as usize;
        bytes.split_off(..len.min(bytes.len()))
    })
}

struct Server {
    client: DuplexStream,
    connection: server::Connection<DuplexStream, Bytes>,
    /// h2 resets a stream whose handles are dropped.
    open: Vec<(RecvStream, SendResponse<Bytes>)>,
}

impl Server {
    fn new(input_bytes: usize) -> Self {
        let (mut client, socket) = duplex(input_bytes + 1024);
        at_once(client.write_all(PREFACE)).unwrap();
        Self { client, connection: at_once(server::handshake(socket)).unwrap(), open: Vec::new() }
    }

    /// The requests that `frame` completes, or `None` if h2 refuses it.
    fn read(&mut self, frame: &[u8]) -> Option<Vec<Parts>> {
        at_once(self.client.write_all(frame)).unwrap();
        let (mut requests, mut context) = (Vec::new(), Context::from_waker(Waker::noop()));
        while let Poll::Ready(accepted) = self.connection.poll_accept(&mut context) {
            let (request, reply) = accepted?.ok()?;
            let (head, body) = request.into_parts();
            requests.push(head);
            self.open.push((body, reply));
        }
        let mut output = Vec::new();
        // It is never finished, but has read all there is.
        let _ = self.client.read_to_end(&mut output).now_or_never();
        let is_refusal = |frame: &[u8]| matches!(frame[3], HEADERS | RST_STREAM | GOAWAY);
        (!frames(&output).any(is_refusal)).then_some(requests)
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("the pipe has room for all the input")
}
