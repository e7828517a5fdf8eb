//! The names of objects. They say all that planning needs, so that a member can tend an archive
//! which it cannot decrypt, and `backup list` reads no object.

use std::fmt;
use std::time::{Duration, SystemTime};

use quorate_proto::raftpb::{Entry, EntryType};
use serde::{Deserialize, Serialize};

/// A folder of the log holds the chunks that end within one stretch of so many entries.
pub(super) const FOLDER_ENTRIES: u64 = 10_000;

/// One unbranched history of a cluster. A restored cluster may have its predecessor's ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimelineId {
    pub cluster: u64,
    pub number: u64,
}

impl TimelineId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (cluster, number) = text.split_once('/')?;
        Some(Self { cluster: u64::from_str_radix(cluster, 16).ok()?, number: number.parse().ok()? })
    }

    pub(super) fn shelf(self, shelf: Shelf) -> String {
        format!("{self}/{}", shelf.name())
    }

    pub(super) fn log_folder(self, number: u64) -> String {
        format!("{}/{number:012}", self.shelf(Shelf::Log))
    }
}

impl fmt::Display for TimelineId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:x}/{}", self.cluster, self.number)
    }
}

/// Microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(pub i64);

impl Time {
    /// Zero if that is later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as i64)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX);
        write!(out, "{time:.6}")
    }
}

/// An entry of the log, and the state that it led to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub index: u64,
    pub term: u64,
    /// See `fingerprint`. Zero if it is unknown.
    pub print: u32,
    /// At the end of a chunk that splits a batch, it may be too low.
    pub revision: i64,
    /// The entry had been applied by then.
    pub time: Time,
}

/// Tells a log from that of another cluster with the same ID, given that of the entry before. An
/// entry without a request ID keeps that, since two clusters may have such entries in common.
pub(super) fn fingerprint(before: u32, entry: &Entry) -> u32 {
    let is_request = entry.r#type() == EntryType::EntryNormal && !entry.data().is_empty();
    if is_request { crc32c::crc32c(entry.data()).max(1) } else { before }
}

/// Whether both are known, and differ.
pub(super) fn contradict(one: u32, other: u32) -> bool {
    one != other && one != 0 && other != 0
}

/// A folder of a timeline, for one kind of object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shelf {
    Log,
    Bases,
    Parts,
    Gaps,
    Hashes,
}

impl Shelf {
    const ALL: [Self; 5] = [Self::Log, Self::Bases, Self::Parts, Self::Gaps, Self::Hashes];

    fn name(self) -> &'static str {
        ["log", "bases", "parts", "gaps", "hashes"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// The entries from `first` up to its place, which take `bytes` uncompressed.
    Chunk {
        first: u64,
        bytes: u64,
    },
    /// Written after its parts. `keys` tells whether it is encrypted to today's recipients.
    Base {
        parts: u64,
        keys: u64,
    },
    /// It has its base's place, writer and nonce.
    Part {
        number: u64,
    },
    /// The entries after that one, up to its place, are left out on purpose.
    Gap {
        after: u64,
    },
    Hash {
        hash: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub timeline: TimelineId,
    pub place: Place,
    pub writer: u64,
    pub nonce: u32,
    pub kind: Kind,
    pub is_encrypted: bool,
}

impl Name {
    /// `None` for anything that a writer would not have named so, which is then left alone.
    pub(super) fn parse(path: &str) -> Option<Self> {
        let (folders, file) = path.rsplit_once('/')?;
        let shelf = folders.split('/').nth(2)?;
        let timeline = TimelineId::parse(folders.split_once(&format!("/{shelf}"))?.0)?;
        let (stem, extension) = file.split_once('.')?;
        let fields: [&str; 9] = stem.split('-').collect::<Vec<_>>().try_into().ok()?;
        let [index, term, print, revision, time, writer, nonce, one, two] = fields;
        let (one, two) = (one.parse().ok()?, two.parse().ok()?);
        let name = Self {
            timeline,
            place: Place {
                index: index.parse().ok().filter(|index| *index < i64::MAX as u64)?,
                term: term.parse().ok()?,
                print: u32::from_str_radix(print, 16).ok()?,
                revision: revision.parse().ok()?,
                time: Time(time.parse().ok()?),
            },
            writer: u64::from_str_radix(writer, 16).ok()?,
            nonce: u32::from_str_radix(nonce, 16).ok()?,
            kind: match Shelf::ALL.into_iter().find(|it| it.name() == shelf)? {
                Shelf::Log => Kind::Chunk { first: one, bytes: two },
                Shelf::Bases => Kind::Base { parts: one, keys: two },
                Shelf::Parts => Kind::Part { number: one },
                Shelf::Gaps => Kind::Gap { after: one },
                Shelf::Hashes => Kind::Hash { hash: one },
            },
            is_encrypted: extension.ends_with(".age"),
        };
        (name.to_string() == path).then_some(name)
    }

    /// The first index that a chunk or a gap stands for.
    pub(super) fn first(&self) -> u64 {
        match self.kind {
            Kind::Chunk { first, .. } => first,
            Kind::Gap { after } => after.saturating_add(1),
            _ => self.place.index,
        }
    }

    /// Those of a base.
    pub(super) fn parts(self) -> impl Iterator<Item = Self> {
        let count = if let Kind::Base { parts, .. } = self.kind { parts } else { 0 };
        (0..count).map(move |number| Self { kind: Kind::Part { number }, ..self })
    }

    pub(super) fn belongs_to(&self, base: &Self) -> bool {
        Self { kind: base.kind, ..*self } == *base
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { timeline, place, writer, nonce, .. } = self;
        let Place { index, term, print, revision, time: Time(time) } = place;
        let (folder, one, two) = match self.kind {
            Kind::Chunk { first, bytes } => {
                (timeline.log_folder(index / FOLDER_ENTRIES), first, bytes)
            }
            Kind::Base { parts, keys } => (timeline.shelf(Shelf::Bases), parts, keys),
            Kind::Part { number } => (timeline.shelf(Shelf::Parts), number, 0),
            Kind::Gap { after } => (timeline.shelf(Shelf::Gaps), after, 0),
            Kind::Hash { hash } => (timeline.shelf(Shelf::Hashes), hash, 0),
        };
        let extension = if self.is_encrypted { "zst.age" } else { "zst" };
        write!(out, "{folder}/{index:016}-{term}-{print:08x}-{revision}-{time}-")?;
        write!(out, "{writer:x}-{nonce:08x}-{one}-{two}.{extension}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNK: &str = "ab/2/log/000000000001/0000000000012345-3-0000beef-77-1700000000000000-c4-00000009-12000-512.zst";

    #[test]
    fn only_a_name_that_a_writer_gives_is_ours() {
        let name = Name::parse(CHUNK).unwrap();
        assert_eq!((name.first(), name.place.index, name.place.revision), (12000, 12345, 77));
        assert_eq!(name.place.time.to_string(), "2023-11-14T22:13:20.000000Z");
        assert!(Name::parse(&format!("{CHUNK}.age")).unwrap().is_encrypted);
        for other in [
            format!("{CHUNK}.bak"),
            format!("copy/{CHUNK}"),
            CHUNK.replace("/000000000001/", "/000000000002/"),
            CHUNK.replace("ab/2", "AB/2"),
            "ab/2/log/notes.txt".into(),
        ] {
            assert_eq!(Name::parse(&other), None, "{other}");
        }
    }
}
