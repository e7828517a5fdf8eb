//! What a restore reads: a snapshot, or the directory of a stopped member.

use std::path::{Path, PathBuf};

use quorate_wal::Recovered;

use crate::cli::stopped_member;
use crate::disk::{DiskError, Layout, os, snapshot};
use crate::net::BoxError;
use crate::state::{LocalRules, State};

pub(super) struct Source<'a> {
    pub path: &'a Path,
    /// A file is read later.
    member: Option<State>,
    /// What the operator should know of a member's directory, in lines.
    pub notes: String,
}

impl<'a> Source<'a> {
    pub(super) fn open(path: &'a Path, wal_dir: Option<PathBuf>) -> Result<Self, BoxError> {
        if !path.is_dir() {
            return Ok(Self { path, member: None, notes: String::new() });
        }
        let layout = Layout::new(path, wal_dir.as_deref());
        let own = Layout::new(path, None);
        let has_another_log = own.wal.canonicalize().ok() != layout.wal.canonicalize().ok()
            && own.existing_log()?.is_some();
        let wrong_log = || {
            let own = own.wal.display();
            Err(format!("this member's log is in {own}; leave out --source-wal-dir").into())
        };
        if has_another_log && layout.existing_log()?.is_none() {
            return wrong_log();
        }
        let _locks = stopped_member::lock(&layout).map_err(|error| match error.downcast_ref() {
            Some(DiskError::MissingLog { wal_dir, .. }) => format!(
                "{} holds no log; name the member's own with --source-wal-dir",
                wal_dir.display()
            )
            .into(),
            _ => error,
        })?;
        let log = stopped_member::read_log(&layout)?;
        if has_another_log && is_older(&log, &stopped_member::read_log(&own)?) {
            return wrong_log();
        }
        let replayed = stopped_member::replay(&layout, &log).map_err(|error| match error {
            DiskError::ForeignLog { .. } => BoxError::from(format!(
                "the log in {} does not belong to the data in {}; name the member's own with \
                 --source-wal-dir",
                layout.wal.display(),
                path.display()
            )),
            _ => error.into(),
        })?;
        let stopped_member::Replayed { state, short_log_note, .. } = replayed;
        let (index, keys) = (state.view().applied_index(), state.view().key_count());
        if index == 0 && keys == 0 {
            return Err(format!(
                "the member in {} never received its cluster's data; restore from another member, \
                 or from a snapshot",
                path.display()
            )
            .into());
        }
        let mut notes = format!("Keys: {keys}\n");
        notes.extend(stopped_member::torn_tail_note(&log).map(|note| format!("Note: {note}\n")));
        notes.extend(
            short_log_note.map(|note| format!("Note: {note}; name that with --source-wal-dir\n")),
        );
        Ok(Self { path, member: Some(state), notes })
    }

    pub(super) fn is_file(&self) -> bool {
        self.member.is_none()
    }

    /// Checks every row. The values stay where they are. `progress` hears the size of a file's rows.
    pub(super) fn load(&mut self, progress: impl FnMut(usize)) -> Result<State, DiskError> {
        let of_file =
            || snapshot::load_watched(&os::volume(), self.path, LocalRules::OFFLINE, progress);
        self.member.take().map_or_else(|| Ok(of_file()?.state), Ok)
    }
}

/// A log that was copied from `own`, as for `--wal-dir`, may have gone on in either place.
fn is_older(named: &Recovered, own: &Recovered) -> bool {
    let end = |log: &Recovered| log.entries.last().map(|entry| entry.index);
    named.metadata == own.metadata && end(named) < end(own)
}
