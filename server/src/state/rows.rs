//! The state as the rows of etcd's buckets, which is how checkpoints and snapshots hold it.

use prost::Message;
use quorate_proto::Bucket;
use quorate_proto::raftpb::ConfState;
use serde::{Deserialize, Serialize};

use super::history::NEVER_COMPACTED;
use super::retained::Pause;
use super::{Change, Membership, RowKey, State, Unreadable, View};

pub(super) const APPLIED_INDEX: &[u8] = b"consistent_index";
pub(super) const APPLIED_TERM: &[u8] = b"term";
pub(super) const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
pub(super) const FINISHED_COMPACTION: &[u8] = b"finishedCompactRev";
pub(crate) const STORAGE_VERSION: &[u8] = b"storageVersion";
pub(crate) const CONF_STATE: &[u8] = b"confState";

pub(super) const CLUSTER_VERSION: &[u8] = b"clusterVersion";
pub(super) const DOWNGRADE: &[u8] = b"downgrade";

type Row = (Vec<u8>, Vec<u8>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredDowngrade {
    #[serde(rename = "target-version")]
    pub target_version: String,
    pub enabled: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredConfState {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    voters: Vec<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    learners: Vec<u64>,
    auto_leave: bool,
}

/// Decodes the value of the `CONF_STATE` row.
pub(crate) fn parse_conf_state(json: &[u8]) -> Option<ConfState> {
    let StoredConfState { voters, learners, .. } = serde_json::from_slice(json).ok()?;
    Some(ConfState { voters, learners, ..ConfState::default() })
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("strings and numbers always serialize")
}

fn revision_bytes(revision: i64) -> Vec<u8> {
    RowKey::first_of(revision).to_bytes().as_ref().into()
}

pub(super) fn compaction_mark(name: &[u8], revision: i64) -> Change {
    Change::put(Bucket::Meta, name.into(), revision_bytes(revision))
}

impl Membership {
    /// In no particular order.
    pub(super) fn rows(&self, bucket: Bucket) -> Vec<Row> {
        let hex = |id: u64| format!("{id:x}").into_bytes();
        match bucket {
            Bucket::Members => self.members().map(|it| (hex(it.id), it.to_json())).collect(),
            Bucket::MembersRemoved => {
                self.removed().map(|id| (hex(id), "removed".into())).collect()
            }
            Bucket::Cluster => {
                let version = self.cluster_version().map(|version| version.to_string().into());
                let downgrade = self.downgrade().map(|target| {
                    to_json(&StoredDowngrade { target_version: target.to_string(), enabled: true })
                });
                present([(CLUSTER_VERSION, version), (DOWNGRADE, downgrade)])
            }
            _ => Vec::new(),
        }
    }
}

fn present(rows: impl IntoIterator<Item = (&'static [u8], Option<Vec<u8>>)>) -> Vec<Row> {
    rows.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

impl View {
    /// Visits a bucket's rows in key order, as they will be once trimming has finished. It blocks.
    pub(crate) fn for_each_row<E: From<Unreadable>>(
        &self,
        bucket: Bucket,
        pause: impl Pause,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if bucket != Bucket::Key {
            return self.small_rows(bucket).iter().try_for_each(|(key, value)| visit(key, value));
        }
        let mut row = Vec::new();
        self.retained_records(pause).try_for_each(|record| {
            row.clear();
            record.write_row(&mut row)?;
            visit(record.row_key().to_bytes().as_ref(), &row)
        })
    }

    /// The rows of any bucket but the keys', in key order.
    pub(crate) fn small_rows(&self, bucket: Bucket) -> Vec<Row> {
        let mut rows = match bucket {
            Bucket::Key => Vec::new(),
            Bucket::Lease => self.leases().map(|lease| lease.row()).collect(),
            Bucket::Alarm => {
                self.alarms.iter().map(|it| (it.encode_to_vec(), Vec::new())).collect()
            }
            Bucket::Auth | Bucket::AuthRoles | Bucket::AuthUsers => self.auth.rows(bucket),
            Bucket::Cluster | Bucket::Members | Bucket::MembersRemoved => {
                self.membership.rows(bucket)
            }
            Bucket::Meta => {
                let compacted = self.compact_revision();
                let mark = (compacted != NEVER_COMPACTED).then(|| revision_bytes(compacted));
                let marks = [(SCHEDULED_COMPACTION, mark.clone()), (FINISHED_COMPACTION, mark)];
                present(self.position_rows().into_iter().chain(marks))
            }
        };
        rows.sort_unstable();
        rows
    }

    /// The meta rows that say where in which log the state stands.
    fn position_rows(&self) -> [(&'static [u8], Option<Vec<u8>>); 4] {
        let conf = self.membership.conf_state();
        let conf =
            StoredConfState { voters: conf.voters, learners: conf.learners, auto_leave: false };
        // etcd refuses a storage version above its own, and has none before 3.6.
        let version = self.membership.cluster_version().filter(|_| !self.is_before_minor(6));
        [
            (APPLIED_INDEX, Some(self.applied_index.to_be_bytes().into())),
            (APPLIED_TERM, Some(self.applied_term.to_be_bytes().into())),
            (CONF_STATE, Some(to_json(&conf))),
            (STORAGE_VERSION, version.map(|it| format!("{}.{}.0", it.major, it.minor).into())),
        ]
    }
}

impl State {
    /// The rows that end every checkpoint, after the changes taken up to now.
    pub(crate) fn meta_changes(&self) -> Vec<Change> {
        let change = |(key, value): (&[u8], _)| match value {
            Some(value) => Change::put(Bucket::Meta, key.into(), value),
            None => Change::delete(Bucket::Meta, key.into()),
        };
        self.view.position_rows().map(change).into()
    }
}
