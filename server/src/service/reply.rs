use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::shares::{CALL_BYTES, turns};
use super::{Budget, Party, Room, RpcResult};

const PIECE_BYTES: usize = 64 << 10;
/// Up to this size, a reply that is held whole counts as a page.
const WHOLE_PAGE_BYTES: usize = 4 << 20;

/// An error among them breaks the message off, and ends its call.
pub(crate) type Pieces = BoxStream<'static, RpcResult<Bytes>>;

/// One encoded message. A large one is encoded piece by piece as the client reads it, so it is
/// never held whole.
pub(crate) enum Reply {
    Whole(Bytes),
    Pieces {
        /// The sum of the pieces' lengths.
        len: usize,
        pieces: Pieces,
    },
}

impl Reply {
    pub(crate) fn encode(message: &impl prost::Message) -> Self {
        Self::Whole(message.encode_to_vec().into())
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Pieces { len, .. } => *len,
        }
    }

    /// Keeps `room` until it has been sent. One in pieces may be broken off to make room for others.
    pub(crate) fn holding(self, room: Option<Room>) -> Self {
        let Some(room) = room else { return self };
        match self {
            Self::Whole(bytes) if bytes.len() <= PIECE_BYTES => Self::Whole(room.tied_to(bytes)),
            Self::Whole(bytes) => {
                Self::Pieces { len: bytes.len(), pieces: room.until_read(cut_up(bytes)) }
            }
            Self::Pieces { len, pieces } => Self::Pieces { len, pieces: room.until_read(pieces) },
        }
    }

    pub(crate) async fn into_bytes(self) -> RpcResult<Bytes> {
        let (mut whole, mut pieces) = match self {
            Self::Whole(bytes) => return Ok(bytes),
            Self::Pieces { len, pieces } => (BytesMut::with_capacity(len), pieces),
        };
        while let Some(piece) = pieces.try_next().await? {
            whole.extend_from_slice(&piece);
            turns::give_way().await;
        }
        Ok(whole.freeze())
    }
}

/// Copies, since a slice that is waiting to be sent would keep the whole.
fn cut_up(whole: Bytes) -> Pieces {
    let starts = (0..whole.len()).step_by(PIECE_BYTES);
    let piece = move |at| Bytes::copy_from_slice(&whole[at..whole.len().min(at + PIECE_BYTES)]);
    stream::iter(starts.map(piece).map(Ok)).boxed()
}

impl Party {
    /// For a reply that is held whole. A small one needs none.
    pub(crate) async fn room_for_whole_reply(&self, len: usize) -> Option<Room> {
        let budget = if len <= WHOLE_PAGE_BYTES { Budget::Pages } else { Budget::WholeReplies };
        if len <= CALL_BYTES { None } else { Some(self.reserve(budget, len).await) }
    }
}

impl Room {
    /// It is given back when the last of the bytes is dropped.
    pub(crate) fn tied_to(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(WithRoom { bytes, _room: self })
    }
}

struct WithRoom {
    bytes: Bytes,
    _room: Room,
}

impl AsRef<[u8]> for WithRoom {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
