//! The directory of segments, and the files in it.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::file_system::File;
use super::{DiskError, OnPath, Pace, Volume, files, never_retried};
use crate::values::{Dictionary, ReadAt, Segment};

const SEGMENT: &str = "segment";
const PART: &str = "part";

/// The least and the most that a segment holds before the next is begun.
pub(super) const SEGMENT_BYTES: RangeInclusive<u32> = 1 << 20..=64 << 20;

/// Clones share their numbers.
#[derive(Clone)]
pub(crate) struct SegmentDir {
    pub(super) volume: Volume,
    pub(super) path: PathBuf,
    pub(super) pace: Pace,
    pub(super) segment_bytes: RangeInclusive<u32>,
    next_number: Arc<AtomicU64>,
}

/// A segment that is still growing.
pub(super) struct Appender {
    pub segment: Arc<Segment>,
    file: Arc<dyn File>,
}

pub(super) fn reader(file: Arc<dyn File>, start: u64) -> ReadAt {
    Box::new(move |out, offset| file.read_exact_at(out, start + offset))
}

impl SegmentDir {
    /// New files get numbers above those of all that are there.
    pub(super) fn new(volume: &Volume, path: PathBuf) -> Result<Self, DiskError> {
        let highest = volume.list(&path)?.iter().filter_map(|path| number_of(path)).max();
        let next_number = Arc::new(highest.unwrap_or(0).wrapping_add(1).into());
        let (volume, pace) = (volume.clone(), Pace::default());
        Ok(Self { volume, path, pace, segment_bytes: SEGMENT_BYTES, next_number })
    }

    /// A file that is missing does not keep the others from being used: its values are damaged.
    pub(super) fn open(
        &self,
        number: u64,
        len: u32,
        dictionary: Option<Arc<Dictionary>>,
    ) -> Result<Arc<Segment>, DiskError> {
        self.next_number.fetch_max(number.wrapping_add(1), Relaxed);
        let path = self.path_of(number);
        let read_at = match super::unless_missing(self.volume.file_system().open(&path)) {
            Ok(None) => Box::new(|_: &mut [u8], _| Err(io::Error::other("the file is missing"))),
            Ok(Some(file)) => reader(file.into(), 0),
            Err(error) => return Err(DiskError::io("open", &path, error)),
        };
        Ok(Segment::new(number, path, dictionary, len, read_at))
    }

    /// Its name is not yet durable.
    pub(super) fn create(
        &self,
        dictionary: Option<Arc<Dictionary>>,
    ) -> Result<Appender, DiskError> {
        self.append_to(None, 0, dictionary)
    }

    /// Goes on with a file after its first `len` bytes. One that is a `part` must be renamed to
    /// the segment's path later.
    pub(super) fn append_to(
        &self,
        part: Option<&Path>,
        len: u32,
        dictionary: Option<Arc<Dictionary>>,
    ) -> Result<Appender, DiskError> {
        self.volume.create_dir(&self.path)?;
        let number = self.next_number.fetch_add(1, Relaxed);
        let path = self.path_of(number);
        let opened = part.unwrap_or(&path);
        let file: Arc<dyn File> =
            self.volume.file_system().open_to_write(opened).on("create", opened)?.into();
        file.cut_to(len.into()).on("write", opened)?;
        let segment = Segment::new(number, path, dictionary, len, reader(file.clone(), 0));
        Ok(Appender { segment, file })
    }

    pub(super) fn numbers(&self) -> Result<Vec<u64>, DiskError> {
        Ok(self.volume.list(&self.path)?.iter().filter_map(|path| number_of(path)).collect())
    }

    /// Removes the segments that `listed_len` does not know, and what lies beyond that length in
    /// the others.
    pub(super) fn cut_back(
        &self,
        listed_len: impl Fn(u64) -> Option<u32>,
    ) -> Result<(), DiskError> {
        for path in self.volume.list(&self.path)? {
            match number_of(&path).map(&listed_len) {
                Some(None) => self.volume.remove(&path)?,
                Some(Some(len)) if self.volume.size(&path) > len.into() => {
                    let file = self.volume.file_system().open_to_write(&path);
                    file.and_then(|file| file.cut_to(len.into())).on("truncate", &path)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Where a segment of `sender` is gathered while a snapshot arrives.
    pub(super) fn part(&self, sender: u64, number: u64) -> PathBuf {
        self.path.join(format!("{sender:x}-{number}.{PART}"))
    }

    /// The number and length of each part that an earlier snapshot from `sender` has left. Those
    /// from other members are removed.
    pub(crate) fn parts_from(&self, sender: u64) -> Result<BTreeMap<u64, u64>, DiskError> {
        let (prefix, mut held) = (format!("{sender:x}-"), BTreeMap::new());
        for path in self.parts()? {
            let stem = files::name(&path).strip_prefix(&prefix).and_then(|it| it.split_once('.'));
            match stem.and_then(|(number, _)| number.parse().ok()) {
                Some(number) => _ = held.insert(number, self.volume.size(&path)),
                None => self.volume.remove(&path)?,
            }
        }
        Ok(held)
    }

    pub(crate) fn remove_parts(&self) -> Result<(), DiskError> {
        self.parts()?.iter().try_for_each(|path| self.volume.remove(path))
    }

    fn parts(&self) -> Result<Vec<PathBuf>, DiskError> {
        let mut paths = self.volume.list(&self.path)?;
        paths.retain(|path| path.extension().is_some_and(|kind| kind == PART));
        Ok(paths)
    }

    fn path_of(&self, number: u64) -> PathBuf {
        self.path.join(format!("{number}.{SEGMENT}"))
    }
}

fn number_of(path: &Path) -> Option<u64> {
    files::name(path).strip_suffix(SEGMENT)?.strip_suffix('.')?.parse().ok()
}

impl Appender {
    /// After a failure, the next call writes over what this one left.
    pub(super) fn append(&self, bytes: &[u8], pace: &Pace) -> Result<(), DiskError> {
        let Self { segment, file } = self;
        let end = u32::try_from(segment.len() as usize + bytes.len()).map_err(io::Error::other);
        let end = end.on("write", &segment.path)?;
        file.write_paced(bytes, segment.len().into(), pace).on("write", &segment.path)?;
        segment.grow_to(end);
        Ok(())
    }

    pub(super) fn sync(&self) -> Result<(), DiskError> {
        self.file.sync_data().map_err(never_retried).on("sync", &self.segment.path)
    }
}
