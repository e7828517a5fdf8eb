//! A file that is parsed once, and again only when it has changed.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// File systems keep coarse times, so a file this young may change again under the same stamp.
const SETTLING_SECONDS: i64 = 3;

pub(super) struct CachedFile<T> {
    path: PathBuf,
    parse: fn(&str) -> T,
    last: Mutex<Option<Version<T>>>,
}

struct Version<T> {
    /// `None` until it can be relied on.
    stamp: Option<Stamp>,
    bytes: Vec<u8>,
    parsed: Arc<T>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    len: u64,
    /// Unlike the time of modification, no program can set it back.
    changed: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let changed = (file.ctime(), file.ctime_nsec());
        Self { inode: (file.dev(), file.ino()), len: file.len(), changed }
    }

    fn is_settled(&self) -> bool {
        jiff::Timestamp::now().as_second() >= self.changed.0 + SETTLING_SECONDS
    }
}

impl<T: Send + Sync + 'static> CachedFile<T> {
    pub(super) fn new(path: &Path, parse: fn(&str) -> T) -> Arc<Self> {
        Arc::new(Self { path: path.into(), parse, last: Mutex::default() })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// What the file holds now. The disk and the parser hold up no task of the calling runtime.
    pub(super) async fn current(self: &Arc<Self>) -> io::Result<Arc<T>> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || this.refresh()).await?
    }

    fn refresh(&self) -> io::Result<Arc<T>> {
        let mut last = self.last.lock();
        let stamp = Some(Stamp::of(&fs::metadata(&self.path)?)).filter(Stamp::is_settled);
        if let Some(last) = last.as_ref().filter(|last| stamp.is_some() && last.stamp == stamp) {
            return Ok(last.parsed.clone());
        }
        let bytes = fs::read(&self.path)?;
        let parsed = match last.take() {
            Some(last) if last.bytes == bytes => last.parsed,
            _ => {
                (self.parse)(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')).into()
            }
        };
        *last = Some(Version { stamp, bytes, parsed: parsed.clone() });
        Ok(parsed)
    }
}
