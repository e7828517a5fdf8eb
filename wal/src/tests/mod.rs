mod crashes;
mod damage;
mod format;
mod log;
mod reader;

use std::sync::Arc;

use crate::*;

const OWNER: Metadata = Metadata { member_id: 0xa1, cluster_id: 0xc1 };
const FIRST: &str = "0000000000000000-0000000000000000.wal";

fn options(segment_bytes: u64) -> Options {
    Options {
        first_segment_bytes: segment_bytes,
        segment_bytes,
        background: false,
        unsafe_no_fsync: false,
    }
}

fn create(segment_bytes: u64) -> (MemoryDirectory, Wal) {
    let dir = MemoryDirectory::default();
    let wal = Wal::create(Arc::new(dir.clone()), options(segment_bytes), OWNER).unwrap();
    (dir, wal)
}

fn open(dir: &MemoryDirectory, segment_bytes: u64) -> Result<(Wal, Recovered), Error> {
    Wal::open(Arc::new(dir.clone()), options(segment_bytes), 0)
}

/// Appends and syncs entries of term 1, one at a time.
fn write(wal: &mut Wal, indexes: impl IntoIterator<Item = u64>, data: &[u8]) {
    for index in indexes {
        wal.append_entry(index, 1, 0, data);
        wal.sync().unwrap();
    }
}

fn indexes(log: &Recovered) -> Vec<u64> {
    log.entries.iter().map(|entry| entry.index).collect()
}

fn segments(dir: &dyn Directory) -> Vec<String> {
    segment::list(dir).unwrap().iter().map(ToString::to_string).collect()
}

fn replace(dir: &MemoryDirectory, name: &str, bytes: &[u8]) {
    let mut file = dir.open(name).unwrap();
    file.set_len(0).unwrap();
    file.write_at(bytes, 0).unwrap();
}

/// Where the last segment's records end.
fn end(dir: &MemoryDirectory) -> usize {
    recovery::replay(dir, 0, &|_| true).unwrap().tail_end as usize
}
