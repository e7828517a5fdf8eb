//! Moves a damaged member's files out of the way, keeping them.
//!
//! With `--wal-dir` that takes many renames. The first one gives `member/` a name which tells any
//! later start to do the rest.

use std::path::PathBuf;

use super::{DirSettings, DiskError, Layout, files};

const UNDER_WAY: &str = "being-set-aside";

impl DirSettings {
    /// Says where the files went.
    pub(crate) fn set_aside(&self) -> Result<PathBuf, DiskError> {
        let layout = self.layout();
        let _locks = layout.lock()?;
        files::rename(&layout.member(), &layout.root.join(UNDER_WAY))?;
        move_the_rest(&layout)
    }
}

/// Completes a move that a crash interrupted.
pub(super) fn finish(layout: &Layout) -> Result<(), DiskError> {
    if layout.root.join(UNDER_WAY).exists() && !layout.member().exists() {
        move_the_rest(layout)?;
    }
    Ok(())
}

fn move_the_rest(layout: &Layout) -> Result<PathBuf, DiskError> {
    let name = format!("damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.fZ"));
    // A --wal-dir may be a mount point, so only its contents can move.
    for segment in files::list(&layout.wal)?.iter().filter(|path| path.is_file()) {
        files::create_dir(&layout.wal.join(&name))?;
        files::rename(segment, &layout.wal.join(&name).join(files::name(segment)))?;
        files::sync(&layout.wal)?;
    }
    let aside = layout.root.join(&name);
    files::rename(&layout.root.join(UNDER_WAY), &aside)?;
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
        files::create_dir(&data_dir.join(UNDER_WAY)).unwrap();
        files::create_dir(&wal_dir).unwrap();
        std::fs::write(wal_dir.join("0000000000000001-0000000000000009.wal"), "left").unwrap();

        let settings = DirSettings { data_dir, wal_dir: Some(wal_dir), ..Default::default() };
        let layout = &DataDir::open(&settings).unwrap().layout;
        assert!(layout.existing_log().unwrap().is_none());
        let [aside] = &files::list(&layout.root).unwrap()[..] else { panic!("not one entry") };
        assert_eq!(files::list(&layout.wal.join(files::name(aside))).unwrap().len(), 1);
    }
}
