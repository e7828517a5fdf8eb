//! Reading entries back while the log is open.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

fn read_indexes(reader: &mut Reader, first: u64, last: u64, enough: usize) -> Vec<u64> {
    reader.read(first..=last, 1, enough).unwrap().iter().map(|entry| entry.index).collect()
}

#[test]
fn a_read_crosses_segments_and_stops_at_its_last_entry_or_its_bytes() {
    let (dir, mut wal) = create(4096);
    write(&mut wal, 1..=40, &[7; 1000]);
    assert!(segments(&dir).len() > 5);
    let reader = &mut wal.reader();
    assert_eq!(read_indexes(reader, 3, 30, usize::MAX), Vec::from_iter(3..=30));
    assert_eq!(read_indexes(reader, 31, 40, 3000), [31, 32, 33]);
    assert_eq!(read_indexes(reader, 2, 40, 0), [2]);
    write(&mut wal, 41..=50, &[8; 1000]);
    assert_eq!(reader.read(50..=50, 1, 0).unwrap()[0].data, [8; 1000][..]);
}

#[test]
fn a_read_passes_over_entries_that_a_later_segment_replaced_and_over_markers() {
    let (_, mut wal) = create(4096);
    write(&mut wal, 1..=20, &[1; 1000]);
    for index in 5..=25 {
        wal.append_entry(index, 2, 0, &[2; 1000]);
        wal.append_snapshot_marker(3, 1, &[]);
        wal.append_hard_state(2, 0, index);
        wal.sync().unwrap();
    }
    let reader = &mut wal.reader();
    assert_eq!(read_indexes(reader, 1, 4, usize::MAX), [1, 2, 3, 4]);
    for first in (5..=25).chain((5..=25).rev()) {
        for reader in [&mut *reader, &mut wal.reader()] {
            let entries = reader.read(first..=25, 2, usize::MAX).unwrap();
            assert!(entries.iter().map(|entry| entry.index).eq(first..=25));
            assert!(entries.iter().all(|entry| entry.data == [2; 1000][..]));
        }
    }
}

#[test]
fn an_entry_that_is_purged_or_was_never_written_is_missing() {
    let (_, mut wal) = create(4096);
    write(&mut wal, 1..=40, &[7; 1000]);
    let reader = &mut wal.reader();
    assert_eq!(read_indexes(reader, 1, 1, 0), [1]);
    wal.purge(20, 1).unwrap();
    for (index, term) in [(2, 1), (41, 1), (30, 2)] {
        let read = reader.read(index..=index, term, 0);
        assert!(matches!(read, Err(Error::MissingEntry { .. })), "{read:?}");
    }
    assert_eq!(read_indexes(reader, 21, 21, 0), [21]);
}

#[test]
fn no_damaged_byte_yields_a_wrong_entry() {
    let (dir, mut wal) = create(512);
    write(&mut wal, 1..=12, &[7; 50]);
    let read = || wal.reader().read(1..=12, 1, usize::MAX);
    let (sound, mut refusals) = (read().unwrap(), 0);
    for name in segments(&dir) {
        let bytes = dir.read(&name).unwrap();
        for offset in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[offset] ^= 0xff;
            for damaged in [&damaged, &bytes[..offset]] {
                replace(&dir, &name, damaged);
                match read() {
                    Ok(entries) => assert_eq!(entries, sound, "{name} at {offset}"),
                    Err(_) => refusals += 1,
                }
            }
        }
        replace(&dir, &name, &bytes);
    }
    assert!(refusals > 2 * 12 * 50);
}

#[test]
fn the_bytes_from_an_entry_count_whole_segments_at_their_real_length() {
    let (dir, mut wal) = create(4096);
    write(&mut wal, 1..=10, &[7; 10_000]);
    write(&mut wal, [11], &[]);
    let on_disk = |skipped| -> u64 {
        segments(&dir).iter().skip(skipped).map(|name| dir.read(name).unwrap().len() as u64).sum()
    };
    assert_eq!([1, 4].map(|index| wal.bytes_from(index)), [Some(on_disk(0)), Some(on_disk(3))]);
    wal.purge(3, 1).unwrap();
    assert_eq!([3, 4].map(|index| wal.bytes_from(index)), [None, Some(on_disk(0))]);
}

/// Counts the bytes that are read, and the most in one piece.
struct Metered(OsDirectory, AtomicUsize, AtomicUsize);

impl Directory for Metered {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.read_at(name, 0, usize::MAX)
    }

    fn read_at(&self, name: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.0.read_at(name, offset, len).inspect(|bytes| {
            self.1.fetch_add(bytes.len(), Relaxed);
            self.2.fetch_max(bytes.len(), Relaxed);
        })
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.0.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

#[test]
fn two_callers_that_read_on_each_read_a_segment_about_once_and_in_small_pieces() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = Arc::new(Metered(OsDirectory::open(scratch.path()).unwrap(), 0.into(), 0.into()));
    let mut wal = Wal::create(dir.clone(), options(16 << 20), OWNER).unwrap();
    (1..=240).for_each(|index| wal.append_entry(index, 1, 0, &[7; 64 << 10]));
    wal.sync().unwrap();
    let reader = &mut wal.reader();
    for first in (1..=112).step_by(16).flat_map(|first| [first, first + 128]) {
        assert_eq!(read_indexes(reader, first, 240, 1 << 20), Vec::from_iter(first..first + 16));
    }
    // 14 MiB are wanted, and 7 MiB are passed over to find the second caller's first entry.
    assert!(dir.1.load(Relaxed) < 24 << 20, "{:?}", dir.1);
    assert_eq!(dir.2.load(Relaxed), 128 << 10);
}

/// The index and term of each entry from `first` to `committed`.
fn read_committed(
    reader: &mut CommittedReader,
    first: u64,
    committed: (u64, u64),
) -> Result<Vec<(u64, u64)>, Error> {
    let (committed, mut found) = (Position { index: committed.0, term: committed.1 }, Vec::new());
    while let next = first + found.len() as u64
        && next <= committed.index
    {
        found.extend(reader.read(next, committed, 2000)?.iter().map(|it| (it.index, it.term)));
    }
    Ok(found)
}

#[test]
fn committed_entries_are_told_from_those_that_they_replaced() {
    let (_, mut wal) = create(4096);
    write(&mut wal, 1..=9, &[1; 1000]);
    let reader = &mut CommittedReader::new(wal.reader());
    assert_eq!(read_committed(reader, 2, (3, 1)).unwrap(), [(2, 1), (3, 1)]);
    for (indexes, term) in [(6..=8, 2), (5..=6, 3), (7..=8, 4)] {
        indexes.for_each(|index| wal.append_entry(index, term, 0, &[2; 1000]));
        wal.append_snapshot_marker(2, 1, &[]);
        wal.sync().unwrap();
    }
    for reader in [reader, &mut CommittedReader::new(wal.reader())] {
        assert_eq!(read_committed(reader, 4, (7, 4)).unwrap(), [(4, 1), (5, 3), (6, 3), (7, 4)]);
    }
}

#[test]
fn entries_that_a_snapshot_replaced_are_not_committed() {
    let (_, mut wal) = create(4096);
    write(&mut wal, 1..=9, &[1; 1000]);
    wal.append_snapshot_marker(9, 2, &[]);
    wal.append_entry(10, 2, 0, &[]);
    wal.sync().unwrap();
    let reader = &mut CommittedReader::new(wal.reader());
    assert!(matches!(read_committed(reader, 8, (10, 2)), Err(Error::MissingEntry { .. })));
    assert_eq!(read_committed(reader, 10, (10, 2)).unwrap(), [(10, 2)]);
    assert_eq!(read_committed(reader, 3, (4, 1)).unwrap(), [(3, 1), (4, 1)]);
}
