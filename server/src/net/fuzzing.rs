//! gRPC's framing, and URLs.

use bytes::Bytes;
use http::uri::Authority;

use super::Url;
use super::grpc_frame::{Decoder, HEADER_BYTES};
use crate::fuzz_input::pieces;

pub use super::tls::fuzzing::{certificate, client_hello};

const MESSAGE_LIMIT: usize = 300;

/// The input is the data of one stream. The decoder must agree with a plain reading of the whole.
pub fn grpc_frames(input: &[u8]) {
    let (mut expected, mut rest, mut is_faulty) = (Vec::new(), input, false);
    while let Some((&[flag, a, b, c, d], after)) = rest.split_first_chunk() {
        let len = u32::from_be_bytes([a, b, c, d]) as usize;
        is_faulty = flag > 1 || len > MESSAGE_LIMIT;
        let Some((message, after)) = after.split_at_checked(len).filter(|_| !is_faulty) else {
            break;
        };
        expected.push((flag == 1, Bytes::copy_from_slice(message)));
        rest = after;
    }
    // A reader may let several pieces pile up.
    for pieces_per_turn in [1, 3] {
        let (mut decoder, mut found) = (Decoder::new(MESSAGE_LIMIT), Vec::new());
        let outcome = Vec::from_iter(pieces(input)).chunks(pieces_per_turn).try_for_each(|turn| {
            turn.iter().for_each(|piece| decoder.push(Bytes::copy_from_slice(piece)));
            while let Some(message) = decoder.pop()? {
                found.push((message.compressed, message.bytes));
            }
            assert!(decoder.buffered() < HEADER_BYTES + MESSAGE_LIMIT);
            Ok::<_, quorate_proto::RpcError>(())
        });
        assert_eq!((&found, outcome.is_err()), (&expected, is_faulty));
        assert!(is_faulty || decoder.buffered() == rest.len());
    }
}

/// A URL must read back from its own text, and give a `Host` header that HTTP can carry.
pub fn url(input: &[u8]) {
    if let Ok(url) = String::from_utf8_lossy(input).parse::<Url>() {
        let again: Url = url.as_str().parse().unwrap();
        assert_eq!((again.as_str(), &again), (url.as_str(), &url));
        assert!(url.authority().parse::<Authority>().is_ok(), "{url}");
    }
}
