//! An encoded message on its way out. Values that are not in memory leave gaps in it, which
//! someone who may block fills.

use bytes::Bytes;

use super::{Record, Unreadable};
use crate::values::Peek;

pub(crate) const PIECE_BYTES: usize = 64 << 10;

/// A larger message is not encoded until there is room for it.
pub(super) const EAGER_BYTES: usize = 4 << 10;

pub(crate) enum Unsent {
    Whole(Bytes),
    Pieces {
        /// The sum of the pieces' lengths.
        len: usize,
        values: Census,
        /// Each is built when it is asked for.
        pieces: Box<dyn Iterator<Item = Piece> + Send>,
    },
}

impl Unsent {
    pub(crate) fn damaged(&self) -> Option<Record> {
        match self {
            Self::Whole(_) => None,
            Self::Pieces { values, .. } => values.damaged.clone(),
        }
    }
}

/// What is known of a message's values before any is read.
#[derive(Default)]
pub(crate) struct Census {
    pub count: usize,
    pub largest: usize,
    /// One that is known to be damaged. Once a message has begun, it can only be broken off.
    pub damaged: Option<Record>,
}

impl Census {
    pub(crate) fn note(&mut self, record: &Record) {
        self.count += 1;
        self.largest = self.largest.max(record.value().len());
        if record.value().is_lost() {
            self.damaged = Some(record.clone());
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.largest = self.largest.max(other.largest);
        self.damaged = self.damaged.take().or(other.damaged);
    }
}

pub(crate) enum Piece {
    Ready(Bytes),
    Draft(Draft),
}

pub(crate) struct Draft {
    pub bytes: Vec<u8>,
    /// Where each missing value belongs.
    gaps: Vec<(usize, Record)>,
}

impl Draft {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), gaps: Vec::new() }
    }

    /// Appends the record's `KeyValue`.
    pub(crate) fn push(&mut self, record: &Record) {
        self.push_peeked(record, &record.value().peek());
    }

    pub(super) fn push_peeked(&mut self, record: &Record, value: &Peek) {
        let lease = record.write_front(&mut self.bytes);
        if let Some(bytes) = value.bytes() {
            self.bytes.extend_from_slice(bytes);
        } else {
            self.gaps.push((self.bytes.len(), record.clone()));
            self.bytes.resize(self.bytes.len() + record.value().len(), 0);
        }
        self.bytes.extend_from_slice(lease);
    }

    pub(crate) fn finish(self) -> Piece {
        if self.gaps.is_empty() { Piece::Ready(self.bytes.into()) } else { Piece::Draft(self) }
    }

    /// It blocks. `on_read` sees each value that came from the disk. A failure gives the draft back.
    pub(crate) fn fill(
        mut self,
        mut on_read: impl FnMut(&Record, &[u8]),
    ) -> Result<Bytes, (Self, Unreadable)> {
        for filled in 0..self.gaps.len() {
            let (at, record) = &self.gaps[filled];
            let (value, gap) = (record.value(), &mut self.bytes[*at..][..record.value().len()]);
            let read = if value.is_in_memory() {
                value.with_bytes(|bytes| gap.copy_from_slice(bytes))
            } else {
                value.read_stored(gap).map(|()| on_read(record, gap))
            };
            if let Err(damage) = read {
                let unreadable = Unreadable::new(record, damage);
                self.gaps.drain(..filled);
                return Err((self, unreadable));
            }
        }
        Ok(self.bytes.into())
    }

    /// The records whose values it still lacks.
    pub(crate) fn missing(&self) -> impl Iterator<Item = &Record> {
        self.gaps.iter().map(|(_, record)| record)
    }
}

#[cfg(any(fuzzing, test))]
impl Unsent {
    pub(crate) fn into_bytes(self) -> Bytes {
        let (len, pieces) = match self {
            Self::Whole(bytes) => return bytes,
            Self::Pieces { len, pieces, .. } => (len, pieces),
        };
        let filled = pieces.flat_map(|piece| match piece {
            Piece::Ready(bytes) => bytes,
            Piece::Draft(draft) => draft.fill(|_, _| ()).map_err(|(_, error)| error).unwrap(),
        });
        let whole: Bytes = filled.collect();
        assert_eq!(whole.len(), len);
        whole
    }
}
