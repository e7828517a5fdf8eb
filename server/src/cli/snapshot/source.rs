//! What a restore reads: a snapshot, or the directory of a stopped member.

use std::path::{Path, PathBuf};

use quorate_proto::Bucket;
use quorate_wal::Recovered;

use crate::cli::stopped_member;
use crate::disk::{DiskError, Layout, Visit, os, snapshot};
use crate::net::BoxError;
use crate::state::{State, no_pause};

pub(super) struct Source<'a> {
    pub path: &'a Path,
    /// A member's state is read whole. A file's rows stay in it.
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

    pub(super) fn bytes(&self) -> u64 {
        let of_member = |state: &State| snapshot::size(state.view());
        self.member.as_ref().map_or_else(|| os::volume().size(self.path), of_member)
    }

    pub(super) fn for_each_row(
        &self,
        mut visit: impl FnMut(Bucket, &[u8], &[u8]) -> Result<(), String>,
    ) -> Result<(), DiskError> {
        let Some(state) = &self.member else {
            return snapshot::for_each_row(&os::volume(), self.path, visit);
        };
        let visited = Bucket::ALL.into_iter().try_for_each(|bucket| {
            state.view().for_each_row(bucket, no_pause, |key, value| visit(bucket, key, value))
        });
        visited.map_err(|reason| DiskError::damaged(self.path, reason))
    }

    pub(super) fn for_each_key_row(&self, visit: &mut Visit) -> Result<(), DiskError> {
        match &self.member {
            Some(state) => state.view().for_each_row(Bucket::Key, no_pause, visit),
            None => snapshot::for_each_key_row(self.path, visit),
        }
    }
}

/// A log that was copied from `own`, as for `--wal-dir`, may have gone on in either place.
fn is_older(named: &Recovered, own: &Recovered) -> bool {
    let end = |log: &Recovered| log.entries.last().map(|entry| entry.index);
    named.metadata == own.metadata && end(named) < end(own)
}
