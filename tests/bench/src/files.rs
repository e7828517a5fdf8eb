//! A member's files: the space that they take, and their pages in the page cache.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use quorate_harness::Node;
use rustix::fs::{Advice, OFlags, fadvise, major, minor};

const PAGE_BYTES: usize = 4096;
const SECTOR_BYTES: u64 = 512;
const PIECE_BYTES: usize = 4 << 20;

/// What comes and goes meanwhile is left out.
fn files_under(dir: &Path) -> Vec<(PathBuf, Metadata)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => files.extend(files_under(&entry.path())),
            metadata => files.extend(metadata.map(|metadata| (entry.path(), metadata))),
        }
    }
    files
}

fn open_all(node: &Node) -> impl Iterator<Item = File> {
    files_under(&node.data_dir).into_iter().flat_map(|(path, _)| File::open(path))
}

/// Allocated bytes of a running member.
pub(crate) struct Space {
    pub(crate) wal: u64,
    /// With the files that it has deleted but still holds open.
    pub(crate) rest: u64,
}

pub(crate) fn space(node: &Node) -> Space {
    let mut space = Space { wal: 0, rest: 0 };
    let wal = node.data_dir.join("member/wal");
    for (path, file) in files_under(&node.data_dir) {
        *(if path.starts_with(&wal) { &mut space.wal } else { &mut space.rest }) +=
            file.blocks() * SECTOR_BYTES;
    }
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid())).expect("a live process");
    let open = descriptors.flatten().flat_map(|descriptor| fs::metadata(descriptor.path()));
    space.rest +=
        open.filter(|file| file.nlink() == 0).map(|file| file.blocks() * SECTOR_BYTES).sum::<u64>();
    space
}

pub(crate) fn require_free(bytes: u64) {
    let dir = std::env::temp_dir();
    let disk = rustix::fs::statvfs(&dir).expect("TMPDIR is a directory");
    let [free, needed] = [disk.f_bavail * disk.f_frsize, bytes].map(|bytes| bytes / 1_000_000);
    assert!(
        free >= needed,
        "{} has {free} MB free, and this load needs {needed}; set TMPDIR, or lower --scale",
        dir.display()
    );
}

/// What all processes have written to the device under TMPDIR, if it has one.
pub(crate) fn device_written_bytes() -> Option<u64> {
    let device = fs::metadata(std::env::temp_dir()).ok()?.dev();
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let sectors = fs::read_to_string(path).ok()?.split_whitespace().nth(6)?.parse::<u64>().ok()?;
    Some(sectors * SECTOR_BYTES)
}

/// Takes an idle member's files out of the page cache.
pub(crate) fn evict(node: &mut Node) {
    let maps = fs::read_to_string(format!("/proc/{}/maps", node.pid())).expect("a live process");
    node.pause();
    for (path, _) in files_under(&node.data_dir.canonicalize().unwrap()) {
        if maps.lines().any(|line| line.ends_with(&*path.to_string_lossy())) {
            rewrite_directly(&path).expect("a TMPDIR on a disk, which allows O_DIRECT");
        }
    }
    for file in open_all(node) {
        // The advice passes over dirty pages.
        file.sync_data().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
    node.resume();
}

/// The advice also passes over mapped pages, such as all of etcd's. A direct write drops them.
fn rewrite_directly(path: &Path) -> io::Result<()> {
    let direct = OFlags::DIRECT.bits() as i32;
    let file = File::options().read(true).write(true).custom_flags(direct).open(path)?;
    let mut buffer = vec![0; PIECE_BYTES + PAGE_BYTES];
    let aligned = buffer.as_ptr().align_offset(PAGE_BYTES);
    let piece = &mut buffer[aligned..][..PIECE_BYTES];
    for offset in (0..file.metadata()?.len()).step_by(PIECE_BYTES) {
        let length = file.read_at(piece, offset)?;
        file.write_all_at(&piece[..length], offset)?;
    }
    Ok(())
}

/// Brings a member's files into the page cache.
pub(crate) fn warm(node: &Node) {
    for mut file in open_all(node) {
        io::copy(&mut file, &mut io::sink()).unwrap();
    }
}
