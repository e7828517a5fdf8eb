//! The reader of a client's hello.

use std::io;

use futures_util::{FutureExt, stream};
use tokio_util::io::StreamReader;

use super::server_name::{HANDSHAKE, Hello, MASK, RECORD_HEADER, unmasked};
use crate::fuzz_input::pieces;

pub use super::chain::fuzzing::certificate;

/// The input is what a client sends first. Whatever is masked must be hashed as it was sent.
pub fn client_hello(input: &[u8]) {
    let mut socket = StreamReader::new(stream::iter(pieces(input).map(io::Result::Ok)));
    let Ok(hello) = Hello::read(&mut socket, Vec::new()).now_or_never().unwrap() else { return };
    let sent = &input[..hello.records.len()];
    let changed = sent.iter().zip(&hello.records).filter(|(old, new)| old != new).count();
    assert_eq!(changed, if hello.is_masked { MASK.len() } else { 0 });

    let message = handshake_in(sent);
    // A client that has its own use for the private number fails its handshake.
    if hello.is_masked && !message.windows(MASK.len()).any(|pair| pair == MASK) {
        assert_eq!(unmasked(&handshake_in(&hello.records)), message);
    }
}

fn handshake_in(mut records: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    while let Some(&[kind, _, _, high, low]) = records.split_off(..RECORD_HEADER)
        && let Some(body) = records.split_off(..usize::from(u16::from_be_bytes([high, low])))
    {
        message.extend(body.iter().filter(|_| kind == HANDSHAKE));
    }
    message
}
