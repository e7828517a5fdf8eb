use bytes::{Bytes, BytesMut};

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
