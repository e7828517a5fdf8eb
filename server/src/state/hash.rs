//! The checksums by which members find out that they have diverged.

use std::fmt;

use crc32c::{crc32c, crc32c_append};
use quorate_proto::{Bucket, error};

use super::key_range::Span;
use super::retained::{Pause, without};
use super::rows::{APPLIED_INDEX, APPLIED_TERM, STORAGE_VERSION};
use super::{Record, RpcResult, View};

/// Comparable between members, etcd's included, when both revisions are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KvHash {
    pub hash: u32,
    /// Where no key is live, etcd's hash depends on whether the member has since compacted to that
    /// revision. This is the other of the two, and elsewhere the same as `hash`.
    pub alternative: u32,
    pub compact_revision: i64,
    pub revision: i64,
}

/// The hash that etcd takes while it compacts, and then gives for HashKV at that revision.
/// It holds the view from before the compaction, and so keeps the compacted records.
pub(crate) struct CompactionHash {
    before: Box<View>,
    revision: i64,
}

impl CompactionHash {
    pub(super) fn new(before: View, revision: i64) -> Self {
        Self { before: Box::new(before), revision }
    }

    /// Visits every record, but reads no value.
    pub(crate) fn compute(self, pause: impl Pause) -> KvHash {
        // Whatever happened at the revision itself is kept, even a deletion.
        let first_event = self.before.events_from(self.revision).next();
        let keeps_event = first_event.is_some_and(|event| event.mod_revision() == self.revision);
        self.before.hashes_up_to(self.revision, keeps_event, pause)
    }
}

impl fmt::Debug for CompactionHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompactionHash").field("revision", &self.revision).finish_non_exhaustive()
    }
}

impl View {
    /// Hashes the history up to `revision`, or all of it for 0. It reads no value.
    pub(crate) fn hash_kv(&self, revision: i64, pause: impl Pause) -> RpcResult<KvHash> {
        let revision = match revision {
            0 => self.revision(),
            ..0 => revision,
            _ if revision < self.compact_revision() => return Err(error::COMPACTED),
            _ if revision > self.revision() => return Err(error::FUTURE_REVISION),
            _ => revision,
        };
        Ok(self.hashes_up_to(revision, false, pause))
    }

    fn hashes_up_to(&self, revision: i64, keeps_event: bool, pause: impl Pause) -> KvHash {
        let has_keys = self.history.live(Span::new(b"", b"\0"), revision, false).next().is_some();
        let hash = self.hash_up_to(revision, has_keys || keeps_event, pause);
        let alternative =
            if has_keys { hash } else { self.hash_up_to(revision, !keeps_event, pause) };
        KvHash { hash, alternative, compact_revision: self.compact_revision(), revision }
    }

    /// Of the rows that the last compaction left, etcd skips those that one at `revision` would
    /// drop; but it skips none if that one would keep nothing at all.
    fn hash_up_to(&self, revision: i64, keeps_any: bool, pause: impl Pause) -> u32 {
        let compact_revision = self.compact_revision();
        let is_due = |record: &&Record| record.mod_revision() <= revision;
        let is_compacted = |record: &&Record| record.mod_revision() <= compact_revision;
        let replaced = self
            .events_from(compact_revision + 1)
            .take_while(|event| keeps_any && compact_revision > 0 && is_due(event))
            .filter_map(|event| self.history.predecessor(event))
            .filter(is_compacted);
        let records = without(self.retained_records(pause).take_while(is_due), replaced)
            .filter(|record| !(record.is_tombstone() && is_compacted(record)));
        hash_records(crc32c(Bucket::Key.name().as_bytes()), records)
    }

    /// Hashes the keys, and which leases, users and roles there are. Unlike `hash`, it does not
    /// depend on a member's flags, nor on whose snapshot it once took.
    pub(crate) fn hash_for_archive(&self, pause: impl Pause) -> u32 {
        let mut hash = self.hash_up_to(self.revision(), true, pause);
        for bucket in [Bucket::Lease, Bucket::AuthUsers, Bucket::AuthRoles] {
            hash = crc32c_append(hash, bucket.name().as_bytes());
            hash = self.small_rows(bucket).iter().fold(hash, |it, row| crc32c_append(it, &row.0));
        }
        let numbers = [self.revision() as u64, self.auth.revision(), self.auth.enabled().into()];
        crc32c_append(hash, numbers.map(u64::to_be_bytes).as_flattened())
    }

    /// Hashes every row but those that differ between members with the same data.
    pub(crate) fn hash(&self, pause: impl Pause) -> u32 {
        let mut hash = 0;
        for bucket in Bucket::ALL {
            hash = crc32c_append(hash, bucket.name().as_bytes());
            if bucket == Bucket::Key {
                hash = hash_records(hash, self.retained_records(pause));
            }
            for (key, value) in self.small_rows(bucket) {
                let is_local = matches!(&key[..], APPLIED_INDEX | APPLIED_TERM | STORAGE_VERSION);
                if !(bucket == Bucket::Meta && is_local) {
                    hash = crc32c_append(crc32c_append(hash, &key), &value);
                }
            }
        }
        hash
    }
}

fn hash_records<'a>(hash: u32, records: impl Iterator<Item = &'a Record>) -> u32 {
    let mut scratch = Vec::new();
    records.fold(hash, |hash, record| record.append_row_to_checksum(hash, &mut scratch))
}
