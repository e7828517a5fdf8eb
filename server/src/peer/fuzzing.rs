//! The readers of a peer's stream: the response's head, its chunks, and the messages in them.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::stream;
use http::{HeaderMap, StatusCode};
use quorate_proto::raftpb::Message;
use tokio_util::io::StreamReader;

use super::frames::{self, Frames};
use super::handshake;
use super::response::{MAX_HEAD_BYTES, ResponseReader};
use crate::fuzz_input::pieces;

const MESSAGE_LIMIT: usize = 1000;

/// All that came before the first fault.
#[derive(Debug, Default, PartialEq)]
struct Received {
    head: Option<(StatusCode, HeaderMap)>,
    messages: Vec<Message>,
}

/// The input is the response to a request for a stream.
pub fn peer_stream(input: &[u8]) {
    let received = receive(pieces(input));
    // A longer head passes only if it comes in few reads.
    if input.len() < MAX_HEAD_BYTES {
        assert_eq!(received, receive([input].into_iter()), "the cuts made a difference");
    }
    if let Some((_, headers)) = &received.head {
        _ = (handshake::cluster_id_in(headers), handshake::mark(headers));
    }
    for mut message in received.messages {
        let (mut encoded, mut reader) = (BytesMut::new(), Frames::new(usize::MAX));
        frames::encode(&message, &mut encoded);
        reader.push(encoded);
        assert_eq!(reader.next().unwrap().as_ref(), Some(&message));
        if frames::admit(&mut message, 1, 2).is_ok() {
            assert!(message.to == 2 && message.snapshot.is_none());
        }
    }
}

fn receive<'a>(reads: impl Iterator<Item = &'a [u8]>) -> Received {
    let socket = StreamReader::new(stream::iter(reads.map(io::Result::Ok)));
    let (mut received, mut frames) = (Received::default(), Frames::new(MESSAGE_LIMIT));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _end: Result<(), Box<dyn Error>> = runtime.block_on(async {
        let mut response = ResponseReader::new(socket, Duration::from_secs(3600));
        received.head = Some(response.head().await?);
        loop {
            while let Some(piece) = response.piece()? {
                frames.push(piece);
                while let Some(message) = frames.next()? {
                    received.messages.push(message);
                }
            }
            response.read().await?;
        }
    });
    received
}
