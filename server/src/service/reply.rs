use bytes::{Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use super::{Room, RpcResult};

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

    /// Keeps `room` until the last piece has been encoded, or the reply is dropped.
    pub(crate) fn holding(self, room: Option<Room>) -> Self {
        match (self, room) {
            (Self::Pieces { len, pieces }, Some(room)) => Self::Pieces {
                len,
                pieces: pieces.inspect(move |_| _ = room.num_permits()).boxed(),
            },
            (reply, _) => reply,
        }
    }

    pub(crate) async fn into_bytes(self) -> RpcResult<Bytes> {
        let (mut whole, mut pieces) = match self {
            Self::Whole(bytes) => return Ok(bytes),
            Self::Pieces { len, pieces } => (BytesMut::with_capacity(len), pieces),
        };
        while let Some(piece) = pieces.try_next().await? {
            whole.extend_from_slice(&piece);
            tokio::task::coop::consume_budget().await;
        }
        Ok(whole.freeze())
    }
}
