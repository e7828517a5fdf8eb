//! A data directory that this process has locked.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::segment_dir::{SEGMENT_BYTES, SegmentDir};
use super::{
    Backend, Cache, DiskError, FreshStore, Layout, Lock, Manifest, Owner, Pace, Volume, files,
    set_aside,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct DirSettings {
    pub volume: Volume,
    pub data_dir: PathBuf,
    pub wal_dir: Option<PathBuf>,
    /// `None`: the engine that the directory already has, or the default for a new one.
    pub backend: Option<Backend>,
    pub wal_options: quorate_wal::Options,
    pub cache_bytes: usize,
    /// `None` lets segments grow with the store.
    pub segment_bytes: Option<u32>,
}

impl DirSettings {
    pub(crate) fn layout(&self) -> Layout {
        Layout {
            volume: self.volume.clone(),
            ..Layout::new(&self.data_dir, self.wal_dir.as_deref())
        }
    }
}

pub(crate) struct DataDir {
    pub layout: Layout,
    pub backend: Backend,
    pub pace: Pace,
    pub wal_options: quorate_wal::Options,
    pub segments: SegmentDir,
    pub cache: Cache,
    /// The stores of the leader's snapshots, between the log's writer and the checkpoints'.
    pub(super) accepted: Mutex<Vec<FreshStore>>,
    /// Numbers new stores and temporary files. Starts above the live store's generation.
    next_number: AtomicU64,
    _locks: Vec<Lock>,
}

impl DataDir {
    /// Creates the directory if need be, and locks it. Writes no file.
    pub(crate) fn open(settings: &DirSettings) -> Result<Arc<Self>, DiskError> {
        let layout = settings.layout();
        layout.volume.create_dir(&layout.root)?;
        settings.wal_dir.as_deref().map(|dir| layout.volume.create_dir(dir)).transpose()?;
        let locks = layout.lock()?;
        sync_directories(&layout)?;
        set_aside::finish(&layout)?;

        let manifest = Manifest::read(&layout)?;
        let holds_member = layout.owner()? == Owner::Quorate && layout.existing_log()?.is_some();
        if !holds_member {
            sync_ancestors(&layout);
        }
        let backend = match (manifest.filter(|_| holds_member), settings.backend) {
            (Some(Manifest { backend: found, .. }), Some(wanted)) if found != wanted => {
                return Err(DiskError::OtherBackend { path: layout.root, found, wanted });
            }
            (Some(manifest), _) => manifest.backend,
            (None, wanted) => wanted.unwrap_or_default(),
        };
        let mut segments = SegmentDir::new(&layout.volume, layout.values())?;
        segments.segment_bytes = settings.segment_bytes.map_or(SEGMENT_BYTES, |it| it..=it);
        let generation = manifest.map(|manifest| layout.live_generation(&manifest)).transpose()?;
        Ok(Arc::new(Self {
            layout,
            backend,
            pace: segments.pace.clone(),
            segments,
            cache: Cache::new(settings.cache_bytes),
            accepted: Mutex::default(),
            wal_options: settings.wal_options,
            next_number: generation.map_or(1, |generation| generation.wrapping_add(1)).into(),
            _locks: locks,
        }))
    }

    /// A directory inside this one, which this one's locks cover, for putting a member together.
    pub(crate) fn staged_in(
        &self,
        root: &Path,
        wal_dir: Option<&Path>,
    ) -> Result<Arc<Self>, DiskError> {
        let (volume, backend) = (self.layout.volume.clone(), Some(self.backend));
        let own = Self::open(&DirSettings {
            volume,
            data_dir: root.into(),
            backend,
            ..Default::default()
        })?;
        let mut own = Arc::into_inner(own).expect("it has just been made");
        own.layout.wal = wal_dir.map_or(own.layout.wal, Path::to_path_buf);
        Ok(own.into())
    }

    /// Creates the member's directories, and closes them to other users. The root is left as it
    /// is, because it may be a mount point that is not ours.
    pub(crate) fn prepare(&self) -> Result<(), DiskError> {
        let member = self.layout.member();
        self.layout.volume.create_dir(&self.layout.checkpoints())?;
        self.layout.volume.create_dir(&self.layout.values())?;
        self.layout.volume.create_dir(&self.layout.wal)?;
        // A full disk still takes an empty note, but no directory.
        self.layout.volume.create_dir(&self.layout.notes())?;
        if let Err(error) = self.layout.volume.file_system().make_private(&member) {
            tracing::warn!(path = %member.display(), %error, "cannot make the directory private");
        }
        Ok(())
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn read_note(&self, name: &str) -> Result<Option<Vec<u8>>, DiskError> {
        self.layout.read_note(name)
    }

    pub(crate) fn remove_note(&self, name: &str) -> Result<(), DiskError> {
        if self.read_note(name)?.is_none() {
            return Ok(());
        }
        self.layout.volume.remove(&self.layout.notes().join(name))?;
        self.layout.volume.sync(&self.layout.notes())
    }

    /// Replaces a small named file atomically.
    pub(crate) fn write_note(&self, name: &str, bytes: &[u8]) -> Result<(), DiskError> {
        self.layout.volume.create_dir(&self.layout.notes())?;
        files::write_atomically(&self.layout.volume, &self.layout.notes().join(name), bytes)
    }
}

/// A process that was killed may have left a rename unsynced. A start must not act on it, as by
/// removing the store that it replaced, while a power cut could still undo it.
fn sync_directories(layout: &Layout) -> Result<(), DiskError> {
    let Layout { volume, root, wal } = layout;
    let inner = [
        layout.member(),
        layout.checkpoints(),
        layout.values(),
        layout.etcd_snapshots(),
        layout.notes(),
    ];
    let dirs = [root, wal].into_iter().chain(&inner);
    dirs.filter(|dir| volume.is_dir(dir)).try_for_each(|dir| volume.sync(dir))
}

/// A first start that was killed may have made any of these directories, and not synced its name.
fn sync_ancestors(layout: &Layout) {
    let Layout { volume, root, wal } = layout;
    for dir in [root, wal].into_iter().flat_map(|dir| volume.file_system().canonicalize(dir)) {
        // Some are not ours, and may be unreadable or on a file system that cannot sync.
        dir.ancestors().skip(1).for_each(|ancestor| drop(volume.sync(ancestor)));
    }
}
