//! From what the state gives to the encoded reply.

use bytes::Bytes;
use quorate_proto::etcdserverpb::ResponseHeader;

use crate::service::Reply;
use crate::state::{Body, Outcome};

/// A reply up to this size is encoded at once; a larger one as the client reads it.
const WHOLE_REPLY_BYTES: usize = 64 << 10;

pub(super) fn reply_with(header: ResponseHeader, body: Body) -> Reply {
    let (len, pieces) = Outcome { revision: header.revision, body }.encode(header);
    reply_in_pieces(len, pieces)
}

pub(super) fn reply_in_pieces(
    len: usize,
    mut pieces: impl Iterator<Item = Bytes> + Send + 'static,
) -> Reply {
    let first = if len <= WHOLE_REPLY_BYTES { pieces.next() } else { None };
    match first {
        Some(whole) if whole.len() == len => Reply::Whole(whole),
        first => Reply::Pieces { len, pieces: Box::new(first.into_iter().chain(pieces)) },
    }
}
