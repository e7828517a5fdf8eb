use bytes::{Bytes, BytesMut};

use super::Room;

/// One encoded message. A large one is encoded piece by piece as the client reads it, so it is
/// never held whole.
pub(crate) enum Reply {
    Whole(Bytes),
    Pieces {
        /// The sum of the pieces' lengths.
        len: usize,
        pieces: Box<dyn Iterator<Item = Bytes> + Send>,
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
    pub(crate) fn holding(self, room: Room) -> Self {
        let Self::Pieces { len, pieces } = self else { return self };
        Self::Pieces { len, pieces: Box::new(pieces.inspect(move |_| _ = room.num_permits())) }
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        match self {
            Self::Whole(bytes) => bytes,
            Self::Pieces { len, pieces } => {
                let mut whole = BytesMut::with_capacity(len);
                whole.extend(pieces);
                whole.freeze()
            }
        }
    }
}
