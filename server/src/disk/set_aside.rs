//! Moves a damaged member's files out of the way, keeping them.
//!
//! With `--wal-dir` that takes many renames. The first one gives `member/` a name which tells any
//! later start to do the rest.

use std::path::PathBuf;

use super::{DirSettings, DiskError, Layout, files};

const UNDER_WAY: &str = "being-set-aside";
const PREFIX: &str = "damaged-";

impl DirSettings {
    /// Says where the files went.
    pub(crate) fn set_aside(&self) -> Result<PathBuf, DiskError> {
        let layout = self.layout();
        let _locks = layout.lock()?;
        layout.volume.rename(&layout.member(), &layout.root.join(UNDER_WAY))?;
        move_the_rest(&layout)
    }

    /// The directories that `set_aside` has left, and nobody has deleted.
    pub(crate) fn count_set_aside(&self) -> usize {
        let Layout { volume, root, .. } = self.layout();
        let entries = volume.list(&root).unwrap_or_default();
        entries.iter().filter(|path| files::name(path).starts_with(PREFIX)).count()
    }
}

/// Completes a move that a crash interrupted.
pub(super) fn finish(layout: &Layout) -> Result<(), DiskError> {
    if layout.volume.exists(&layout.root.join(UNDER_WAY)) && !layout.volume.exists(&layout.member())
    {
        move_the_rest(layout)?;
    }
    Ok(())
}

fn move_the_rest(layout: &Layout) -> Result<PathBuf, DiskError> {
    let Layout { volume, root, wal } = layout;
    let name = format!("{PREFIX}{}", volume.file_system().now().strftime("%Y%m%dT%H%M%S%.fZ"));
    // A --wal-dir may be a mount point, so only its contents can move.
    for segment in volume.list(wal)?.iter().filter(|path| volume.is_file(path)) {
        volume.create_dir(&wal.join(&name))?;
        volume.rename(segment, &wal.join(&name).join(files::name(segment)))?;
        volume.sync(wal)?;
    }
    let aside = root.join(&name);
    volume.rename(&root.join(UNDER_WAY), &aside)?;
    Ok(aside)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::DataDir;

    #[test]
    fn a_start_finishes_an_interrupted_move() {
        let temp = tempfile::TempDir::new().unwrap();
        let (data_dir, wal_dir) = (temp.path().join("data"), temp.path().join("wal"));
        std::fs::create_dir_all(data_dir.join(UNDER_WAY)).unwrap();
        std::fs::create_dir(&wal_dir).unwrap();
        std::fs::write(wal_dir.join("0000000000000001-0000000000000009.wal"), "left").unwrap();

        let settings = DirSettings { data_dir, wal_dir: Some(wal_dir), ..Default::default() };
        let layout = &DataDir::open(&settings).unwrap().layout;
        assert!(layout.existing_log().unwrap().is_none());
        let [aside] = &layout.volume.list(&layout.root).unwrap()[..] else {
            panic!("not one entry")
        };
        assert_eq!(layout.volume.list(&layout.wal.join(files::name(aside))).unwrap().len(), 1);
    }
}
