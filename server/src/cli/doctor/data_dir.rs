//! The data directory: what it holds, whether it can be written, and how fast it syncs.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use quorate_wal::Metadata;
use rustix::fs::Access;

use crate::bootstrap::{barred, stored};
use crate::cli::display::size;
use crate::cli::report::Section;
use crate::config::{Config, ProxyMode, StorageConfig};
use crate::disk::{DiskError, Layout, Manifest, Owner};

const SYNCS: usize = 100;
const SYNC_BUDGET: Duration = Duration::from_secs(2);
const SLOW_SYNC: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Contents {
    /// A start would be a first start.
    pub is_empty: bool,
    pub is_in_use: bool,
    pub identity: Option<Metadata>,
}

pub(super) fn check(config: &Config, mut section: Section) -> Contents {
    let storage = &config.storage;
    let layout = Layout::new(&storage.data_dir, storage.wal_dir.as_deref());
    let mut contents = Contents::default();
    let dirs = [layout.root.clone(), layout.member(), layout.wal.clone()];
    let [root, member, wal] = dirs.map(|dir| nearest_existing(&dir));
    if let Err(why) = [&root, &member, &wal].into_iter().try_for_each(|dir| check_writable(dir)) {
        section.fault(why);
        return contents;
    }
    if config.proxy.mode != ProxyMode::Off {
        section.ok(format!("{} can be written", layout.root.display()));
        return contents;
    }
    if let Err(error) = read(&layout, storage, &mut contents, &mut section) {
        section.fault(error);
    }
    if layout.member().metadata().is_ok_and(|dir| dir.permissions().mode() & 0o077 != 0)
        && root.metadata().is_ok_and(|dir| dir.permissions().mode() & 0o077 != 0)
    {
        let member = layout.member();
        section.warning(format!("other users can read {0}; run chmod 700 {0}", member.display()));
    }
    check_space(&root, storage, &mut section);
    match slowest_sync(&wal) {
        Ok(slowest) if slowest <= SLOW_SYNC => {
            section.ok(format!("fdatasync takes {slowest:.1?} at p99"))
        }
        Ok(slowest) => section.warning(format!(
            "fdatasync takes {slowest:.1?} at p99, and every write waits for it; for under \
             {SLOW_SYNC:?}, put --wal-dir on a faster or less busy disk"
        )),
        Err(error) => {
            section.fault(format!("cannot write and sync a file in {}: {error}", wal.display()))
        }
    }
    contents
}

fn read(
    layout: &Layout,
    storage: &StorageConfig,
    contents: &mut Contents,
    section: &mut Section,
) -> Result<(), DiskError> {
    let root = layout.root.display();
    match layout.root.exists().then(|| layout.lock()) {
        Some(Err(DiskError::Locked { .. } | DiskError::HeldByEtcd { .. })) => {
            contents.is_in_use = true;
            section.warning(format!("a running process uses {root}; stop it before another start"));
        }
        locks => drop(locks.transpose()?),
    }
    let Some(log) = layout.existing_log()? else {
        stored::check_unused(layout)?;
        contents.is_empty = true;
        section.ok(format!("{root} holds no member yet"));
        return Ok(());
    };
    let (identity, whose) = match layout.owner()? {
        // A log that is being written may look torn or damaged.
        Owner::Etcd if contents.is_in_use => return Ok(()),
        Owner::Etcd => (quorate_wal::read(&*log, u64::MAX)?.metadata, "etcd's member"),
        Owner::Quorate => {
            let Manifest { backend: found, member_id, cluster_id, .. } =
                Manifest::read(layout)?.ok_or_else(|| layout.foreign_log())?;
            if let Some(wanted) = storage.backend.filter(|wanted| *wanted != found) {
                return Err(DiskError::OtherBackend { path: layout.root.clone(), found, wanted });
            }
            let identity = Metadata { member_id, cluster_id };
            if !contents.is_in_use && quorate_wal::read(&*log, u64::MAX)?.metadata != identity {
                return Err(layout.foreign_log());
            }
            (identity, "member")
        }
    };
    let Metadata { member_id, cluster_id } = identity;
    section.ok(format!("{root} holds {whose} {member_id:x} of cluster {cluster_id:x}"));
    contents.identity = Some(identity);
    barred::check(layout)
}

/// Where a missing directory would be created.
fn nearest_existing(dir: &Path) -> std::path::PathBuf {
    dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new(".")).into()
}

pub(super) fn check_writable(dir: &Path) -> Result<(), String> {
    let shown = dir.display();
    if !dir.is_dir() {
        return Err(format!("{shown} is not a directory; choose another path"));
    }
    rustix::fs::access(dir, Access::WRITE_OK | Access::EXEC_OK).map_err(|error| {
        format!(
            "cannot write in {shown}: {error}; give it to the server's user, and run as that user"
        )
    })
}

fn check_space(dir: &Path, storage: &StorageConfig, section: &mut Section) {
    let Ok(disk) = rustix::fs::statvfs(dir) else { return };
    let (free, quota) = (disk.f_bavail.saturating_mul(disk.f_frsize), storage.quota_bytes);
    if free < quota && quota != u64::MAX {
        section.warning(format!(
            "{} is free, less than the quota of {}; add space, or lower --quota-backend-bytes",
            size(free),
            size(quota)
        ));
    } else {
        section.ok(format!("{} is free", size(free)));
    }
}

/// The 99th percentile of small appends, to a file that has no name and so leaves no trace.
fn slowest_sync(dir: &Path) -> io::Result<Duration> {
    let (mut file, began) = (tempfile::tempfile_in(dir)?, Instant::now());
    let mut times = Vec::new();
    while times.is_empty() || times.len() < SYNCS && began.elapsed() < SYNC_BUDGET {
        file.write_all(&[1; 2048])?;
        let start = Instant::now();
        file.sync_data()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[(times.len() * 99).div_ceil(100) - 1])
}
