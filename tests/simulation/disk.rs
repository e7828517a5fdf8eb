//! What survives a crash: the WAL's files, and a checkpoint that changes atomically.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use quorate_proto::Bucket;
use quorate_proto::raftpb::{Entry, HardState};
use quorate_wal::{MemoryDirectory, Metadata, Options, Wal};

use super::Verdict;
use super::clients::member_info;
use crate::bootstrap::reconcile::{self, Resumption};
use crate::bootstrap::{replay, stored};
use crate::state::{Change, Loader, LocalRules, State, View, no_pause};

/// Tiny, so that runs cross and purge many segments.
const WAL_OPTIONS: Options = Options {
    first_segment_bytes: 2048,
    segment_bytes: 2048,
    background: false,
    unsafe_no_fsync: false,
};

#[derive(Clone, Default)]
pub(super) struct Rows(BTreeMap<(Bucket, Vec<u8>), Vec<u8>>);

impl Rows {
    pub(super) fn of(view: &View) -> Self {
        let mut rows = BTreeMap::new();
        for bucket in Bucket::ALL {
            let Ok(()) = view.for_each_row::<Infallible>(bucket, no_pause, |key, value| {
                rows.insert((bucket, key.to_vec()), value.to_vec());
                Ok(())
            });
        }
        Self(rows)
    }

    pub(super) fn commit(&mut self, changes: Vec<Change>) {
        for change in changes {
            let key = (change.bucket(), change.key().as_ref().to_vec());
            match change.value() {
                Some(value) => self.0.insert(key, value.to_vec()),
                None => self.0.remove(&key),
            };
        }
    }

    pub(super) fn load(&self) -> Verdict<State> {
        let mut loader = Loader::new(LocalRules::default());
        for ((bucket, key), value) in &self.0 {
            loader.add(*bucket, key, value).map_err(|error| error.to_string())?;
        }
        loader.finish().map_err(|error| error.to_string())
    }
}

pub(super) struct ResumedLog {
    pub wal: Wal,
    pub hard_state: HardState,
    pub entries: Vec<Entry>,
    pub was_torn: bool,
}

pub(super) struct Disk {
    pub log: MemoryDirectory,
    pub checkpoint: Rows,
}

impl Disk {
    /// A joiner has no founders.
    pub(super) fn format(member_id: u64, founders: &[u64]) -> Self {
        let log = MemoryDirectory::default();
        let owner = Metadata { member_id, cluster_id: 1 };
        let mut wal = Wal::create(Arc::new(log.clone()), WAL_OPTIONS, owner).unwrap();
        let founders: Vec<_> = founders.iter().copied().map(member_info).collect();
        stored::found_log(&mut wal, &founders).unwrap();
        Self { log, checkpoint: Rows::of(State::new(LocalRules::default()).view()) }
    }

    pub(super) fn recover(&self) -> Verdict<(State, ResumedLog)> {
        let state = self.checkpoint.load()?;
        let applied = replay::applied(&state);
        let opened = Wal::open(Arc::new(self.log.clone()), WAL_OPTIONS, applied.index + 1);
        let (mut wal, log) = opened.map_err(|error| error.to_string())?;
        let was_torn = log.torn_tail.is_some();
        let Resumption { restarts_log, hard_state } = reconcile::plan(applied, &log)?;
        let entries = if restarts_log {
            stored::restart_log(&mut wal, &state, hard_state).map_err(|error| error.to_string())?;
            Vec::new()
        } else {
            stored::entries_to_hand_on(log, applied.index)
        };
        Ok((state, ResumedLog { wal, hard_state, entries, was_torn }))
    }
}
