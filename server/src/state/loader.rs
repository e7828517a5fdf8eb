//! Building the state from the rows of a checkpoint or snapshot.

use std::sync::Arc;

use prost::Message;
use quorate_proto::etcdserverpb::AlarmMember;
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::{Bucket, MemberInfo, leasepb};
use semver::Version;

use super::history::{History, stored_bytes};
use super::key_range::Span;
use super::lease::Lease;
use super::rows::{self, StoredDowngrade};
use super::{Change, LocalRules, Membership, Record, RowKey, State, View};

#[derive(Debug, thiserror::Error)]
#[error("row \"{}\" of bucket {:?} is damaged: {cause}", .key.escape_ascii(), .bucket.name())]
pub(crate) struct LoadError {
    bucket: Bucket,
    key: Vec<u8>,
    cause: String,
}

type Cause = Box<dyn std::error::Error>;

pub(crate) struct Loader {
    state: State,
    records: Vec<Record>,
}

impl Loader {
    pub(crate) fn new(rules: LocalRules) -> Self {
        Self { state: State::new(rules), records: Vec::new() }
    }

    /// Buckets may come in any order, and the rows of each in key order.
    pub(crate) fn add(
        &mut self,
        bucket: Bucket,
        key: &[u8],
        value: &[u8],
    ) -> Result<(), LoadError> {
        let view = &mut self.state.view;
        let added = match bucket {
            Bucket::Key => self.add_key_row(key, value),
            Bucket::Lease => self.add_lease(value),
            Bucket::Meta => add_meta(view, key, value),
            Bucket::Alarm => AlarmMember::decode(key)
                .map(|alarm| _ = view.raise_alarm(alarm))
                .map_err(Cause::from),
            Bucket::Auth | Bucket::AuthRoles | Bucket::AuthUsers => {
                view.auth.load(bucket, key, value).map_err(Cause::from)
            }
            Bucket::Cluster | Bucket::Members | Bucket::MembersRemoved => {
                add_to_membership(Arc::make_mut(&mut view.membership), bucket, key, value)
            }
        };
        added.map_err(|cause| {
            let key = key[..key.len().min(64)].into();
            LoadError { bucket, key, cause: cause.to_string() }
        })
    }

    /// In place of a row of the key bucket.
    pub(crate) fn add_record(&mut self, record: Record) -> Result<(), &'static str> {
        let position = |record: &Record| (record.row_key().revision, record.row_key().sub);
        if self.records.last().is_some_and(|last| position(last) >= position(&record)) {
            return Err("it is out of order");
        }
        self.records.push(record);
        Ok(())
    }

    /// Those added so far.
    pub(crate) fn records(&self) -> &[Record] {
        &self.records
    }

    /// Finishes a compaction that was under way; the state's changes then hold its deletions.
    pub(crate) fn finish(self) -> State {
        let mut state = self.state;
        let View { history, trim, leases, .. } = &mut state.view;
        let (compacted, obsolete);
        compacted = history.compacted;
        (*history, obsolete) = History::of(self.records, compacted);
        if leases.weight() > 0 {
            let live = history.live(Span::new(b"", b"\0"), history.revision, false);
            live.for_each(|record| leases.attach(record));
        }
        let spared = history.compacted_events(RowKey::first_of(compacted));
        trim.spared_bytes = spared.filter(|event| event.is_tombstone()).map(stored_bytes).sum();
        trim.started = compacted;
        state.changes.extend(obsolete.into_iter().map(Change::DeleteRow));
        if std::mem::replace(&mut trim.finished, compacted) != compacted {
            state.changes.push(rows::compaction_mark(rows::FINISHED_COMPACTION, compacted));
        }
        state
    }

    fn add_key_row(&mut self, key: &[u8], value: &[u8]) -> Result<(), Cause> {
        let row = RowKey::parse(key).ok_or("its key is not a revision")?;
        // `etcdutl snapshot restore --bump-revision` leaves a row with an empty value, which
        // reads as a put to the empty key, here as in etcd.
        let key_value = KeyValue::decode(value)?;
        let record = if row.is_tombstone {
            Record::tombstone(row, &key_value.key)
        } else {
            Record::new(row, key_value)
        };
        Ok(self.add_record(record)?)
    }

    fn add_lease(&mut self, value: &[u8]) -> Result<(), Cause> {
        let leasepb::Lease { id, ttl, remaining_ttl } = Message::decode(value)?;
        let ttl = ttl.max(self.state.rules.least_lease_ttl);
        self.state.view.leases.insert(Lease::new(id, ttl, remaining_ttl));
        Ok(())
    }
}

fn add_meta(view: &mut View, key: &[u8], value: &[u8]) -> Result<(), Cause> {
    let number = || value.try_into().map(u64::from_be_bytes).map_err(|_| "it is not 8 bytes long");
    match key {
        rows::APPLIED_INDEX => view.applied_index = number()?,
        rows::APPLIED_TERM => view.applied_term = number()?,
        rows::SCHEDULED_COMPACTION | rows::FINISHED_COMPACTION => {
            let revision = RowKey::parse(value).ok_or("it is not a revision")?.revision;
            view.history.compacted = view.history.compacted.max(revision);
            if key == rows::FINISHED_COMPACTION {
                view.trim.finished = revision;
            }
        }
        // The others follow from the membership.
        _ => {}
    }
    Ok(())
}

fn add_to_membership(
    membership: &mut Membership,
    bucket: Bucket,
    key: &[u8],
    value: &[u8],
) -> Result<(), Cause> {
    match (bucket, key) {
        (Bucket::Members, _) => {
            let member: MemberInfo = serde_json::from_slice(value)?;
            if member.id != parse_id(key)? {
                return Err("it describes another member".into());
            }
            if !membership.is_removed(member.id) {
                membership.insert(member);
            }
        }
        (Bucket::MembersRemoved, _) => membership.remove(parse_id(key)?),
        (_, rows::CLUSTER_VERSION) => {
            membership.set_cluster_version(Some(str::from_utf8(value)?.parse()?));
        }
        (_, rows::DOWNGRADE) => {
            let stored: StoredDowngrade = serde_json::from_slice(value)?;
            let target = stored.enabled.then(|| Version::parse(&stored.target_version));
            membership.set_downgrade(target.transpose()?);
        }
        _ => {}
    }
    Ok(())
}

fn parse_id(hex: &[u8]) -> Result<u64, Cause> {
    Ok(u64::from_str_radix(str::from_utf8(hex)?, 16)?)
}
