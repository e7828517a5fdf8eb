//! The tables of a store. An engine gives them in the order of their names, in which dictionaries
//! come before the segments that use them, and those before the index.

use quorate_proto::Bucket;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::disk) enum Table {
    /// Only format 1 has rows of `Bucket::Key`.
    Bucket(Bucket),
    Dictionaries,
    Segments,
    Index,
}

impl Table {
    pub(in crate::disk) fn name(self) -> &'static str {
        match self {
            Self::Bucket(bucket) => bucket.name(),
            Self::Dictionaries => "dictionaries",
            Self::Segments => "files",
            Self::Index => "index",
        }
    }

    pub(in crate::disk) fn named(name: &[u8]) -> Option<Self> {
        let own = [Self::Index, Self::Segments, Self::Dictionaries];
        let own = own.into_iter().find(|table| table.name().as_bytes() == name);
        own.or_else(|| Bucket::named(name).map(Self::Bucket))
    }
}
