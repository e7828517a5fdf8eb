use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::shares::{CALL_BYTES, turns};
use super::{Budget, Party, Room, RpcResult};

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

    /// Keeps `room` until it has been sent.
    pub(crate) fn holding(self, room: Option<Room>) -> Self {
        let Some(room) = room else { return self };
        match self {
            Self::Whole(bytes) => Self::Whole(room.tied_to(bytes)),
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

struct StreamWithRoom<T: 'static>(Option<(BoxStream<'static, T>, Room)>);

impl<T> Stream for StreamWithRoom<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.as_mut().map_or(Poll::Ready(None), |(items, _)| items.poll_next_unpin(context))
    }
}

impl<T> Drop for StreamWithRoom<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|(items, room)| room.free(items));
    }
}

impl Party {
    /// For a reply that is held whole. A small one needs none.
    pub(crate) async fn room_for_whole_reply(&self, len: usize) -> Option<Room> {
        let budget = if len <= WHOLE_PAGE_BYTES { Budget::Pages } else { Budget::WholeReplies };
        if len <= CALL_BYTES { None } else { Some(self.reserve(budget, len).await) }
    }
}

impl Room {
    /// It is given back when the stream is dropped.
    pub(crate) fn until_read<T: 'static>(
        self,
        items: BoxStream<'static, T>,
    ) -> BoxStream<'static, T> {
        StreamWithRoom(Some((items, self))).boxed()
    }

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
