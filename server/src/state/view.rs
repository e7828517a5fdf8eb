use std::sync::Arc;

use quorate_proto::etcdserverpb::AlarmMember;

use super::auth::AuthState;
use super::compaction::Trim;
use super::history::History;
use super::key_range::Span;
use super::lease::{LEASE_ROW_BYTES, Lease};
use super::membership::Membership;
use super::record::{Record, RowKey};
use super::tree::Tree;

/// The whole state at one applied index. A clone costs a few reference counts and never changes.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(super) applied_index: u64,
    pub(super) applied_term: u64,
    pub(super) history: History,
    pub(super) trim: Trim,
    pub(super) leases: Tree<Lease>,
    pub(super) alarms: Arc<Vec<AlarmMember>>,
    pub(super) auth: AuthState,
    pub(super) membership: Arc<Membership>,
}

impl View {
    pub(crate) fn applied_index(&self) -> u64 {
        self.applied_index
    }

    pub(crate) fn applied_term(&self) -> u64 {
        self.applied_term
    }

    pub(crate) fn revision(&self) -> i64 {
        self.history.revision
    }

    /// -1 before the first compaction.
    pub(crate) fn compact_revision(&self) -> i64 {
        self.history.compacted
    }

    /// The size that the quota counts. It falls as `State::trim` works.
    pub(crate) fn retained_bytes(&self) -> u64 {
        self.history.bytes - self.trim.spared_bytes + self.leases.weight() as u64 * LEASE_ROW_BYTES
    }

    /// No value is larger.
    pub(crate) fn largest_record(&self) -> u64 {
        self.history.largest_record
    }

    /// No deletion adds more.
    pub(crate) fn deletion_bytes(&self) -> u64 {
        self.history.deletion_bytes
    }

    pub(crate) fn key_count(&self) -> usize {
        self.history.key_count()
    }

    /// The key's current record.
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Record> {
        self.history.get(key, self.revision())
    }

    /// The current records of a request's `key` and `range_end`, in key order.
    pub(crate) fn records_in<'a>(
        &'a self,
        key: &'a [u8],
        range_end: &'a [u8],
    ) -> impl Iterator<Item = &'a Record> {
        self.history.live(Span::new(key, range_end), self.revision(), false)
    }

    /// Every change from `revision` on, in order. Complete from `history_floor` on.
    pub(crate) fn events_from(&self, revision: i64) -> impl Iterator<Item = &Record> {
        self.history.events_from(RowKey::first_of(revision))
    }

    /// As `events_from`, but it can start inside a revision.
    pub(crate) fn records_from(&self, first: RowKey) -> impl Iterator<Item = &Record> {
        self.history.events_from(first)
    }

    /// As `events_from`, for one key and without passing over the others.
    pub(crate) fn key_events_from<'a>(
        &'a self,
        key: &[u8],
        revision: i64,
    ) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.history.key_events_from(key, revision)
    }

    /// One key's puts and deletes before `revision`, newest first, as far as compaction leaves them.
    pub(crate) fn key_changes_before(
        &self,
        key: &[u8],
        revision: i64,
    ) -> impl Iterator<Item = &Record> {
        let compacted = self.compact_revision();
        let earlier = move |later: &&Record| {
            self.history.predecessor(later).filter(|_| later.mod_revision() > compacted)
        };
        std::iter::successors(self.history.last_change_before(key, revision), earlier)
    }

    /// An event's `prev_kv`: the key as it was one revision earlier, if that is still retained.
    pub(crate) fn previous(&self, event: &Record) -> Option<&Record> {
        let earlier = event.mod_revision() - 1;
        self.history.get(event.key(), earlier).filter(|_| earlier >= self.history_floor())
    }

    pub(crate) fn auth(&self) -> &AuthState {
        &self.auth
    }

    pub(crate) fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Whether the cluster still follows the rules of an etcd older than `3.minor`.
    pub(super) fn is_before_minor(&self, minor: u64) -> bool {
        super::auth::predates(self.membership.cluster_version(), minor)
    }
}
