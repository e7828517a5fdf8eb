//! What the members of one cluster are held to: one log, applied once more beside them.
//!
//! It sees each entry when the first member takes it as committed. So linearizability needs no
//! search: a reply must agree with its entry, and a read must show all that was committed before it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmType, PutRequest};
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::raftpb::{Entry, Message, MessageType};
use quorate_proto::{Bucket, MemberInfo};
use tokio::sync::watch;
use tracing::info;

use super::scheduler::Clock;
use super::stored_values::StoredValues;
use crate::config::Config;
use crate::member::Witness;
use crate::service::RpcResult;
use crate::state::tests::{encode, key_value};
use crate::state::{
    Effect, Loader, LocalRules, Membership, Payload, State, Unreadable, View, decode_entry,
    no_pause,
};

/// Members' hashes are compared at every so many entries.
const HASH_EVERY: u64 = 4;

/// What a client has asked to have logged, once for each time that it asked.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Errand {
    Put { key: Bytes, value: Bytes },
    Revoke(i64),
}

/// A moment in true time, with the sum of all clock jumps until then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(Duration);

impl Moment {
    /// A leader whose clock jumps ahead cannot know that less time has passed.
    pub(super) fn now(clock: &Clock) -> Self {
        let core = clock.core();
        Self(core.now + core.processes.iter().map(|process| process.clock_ahead).sum::<Duration>())
    }
}

#[derive(Default)]
pub(super) struct LeaseRecord {
    /// By its acknowledged grant and renewals.
    promised_until: Option<Moment>,
    expired_at: Option<Moment>,
    pub is_gone: bool,
}

/// What an archive is held to at one entry.
pub(super) struct Mark {
    pub committed: Duration,
    pub hash: u32,
    pub whole_hash: u32,
}

pub(super) struct Ledger {
    pub cluster_id: u64,
    clock: Clock,
    quota_bytes: u64,
    is_strict: bool,
    founders: BTreeSet<u64>,
    first_index: u64,
    entries: Vec<Entry>,
    state: State,
    /// In order. A deletion has no version.
    pub events: Vec<KeyValue>,
    /// What each operation came to: its revision, and its reply under an empty header.
    replies: HashMap<Vec<u8>, RpcResult<(i64, Bytes)>>,
    errands: HashMap<Errand, u32>,
    /// Operations whose callers were told that they had no effect.
    refused: BTreeSet<Vec<u8>>,
    request_ids: BTreeSet<u64>,
    pub leases: BTreeMap<i64, LeaseRecord>,
    hashes: BTreeMap<u64, u32>,
    /// By index, if the cluster is backed up.
    pub marks: BTreeMap<u64, Mark>,
    is_backed_up: bool,
    leaders: BTreeMap<u64, u64>,
    pub started: BTreeSet<u64>,
    /// They have learnt that they lost entries.
    pub barred: BTreeSet<u64>,
    /// The operator has asked for their removal, or they have lost data.
    pub removable: BTreeSet<u64>,
    /// Counts the removals.
    pub removals: watch::Sender<usize>,
    pub paths: BTreeSet<&'static str>,
}

fn encoded(operation: &Operation) -> Vec<u8> {
    let mut bytes = Vec::new();
    operation.encode(&mut bytes);
    bytes
}

fn puts_of(operation: &Operation) -> Vec<&PutRequest> {
    match operation {
        Operation::Put(put) => vec![put],
        Operation::Txn(txn) => (txn.success.iter().flat_map(|op| &op.request))
            .filter_map(
                |request| if let Request::RequestPut(put) = request { Some(put) } else { None },
            )
            .collect(),
        _ => Vec::new(),
    }
}

fn events_in(view: &View, from: i64) -> impl Iterator<Item = KeyValue> {
    view.events_from(from).map(key_value)
}

impl Ledger {
    /// Of a cluster that begins with `view`.
    pub(super) fn new(
        cluster_id: u64,
        view: &View,
        config: &Config,
        clock: Clock,
        is_backed_up: bool,
    ) -> Self {
        let mut loader = Loader::new(LocalRules::default());
        for bucket in Bucket::ALL {
            view.for_each_row::<Unreadable>(bucket, no_pause, |key, value| {
                loader.add(bucket, key, value).unwrap();
                Ok(())
            })
            .unwrap();
        }
        Self {
            cluster_id,
            clock,
            quota_bytes: config.storage.quota_bytes,
            is_strict: config.cluster.strict_reconfig_check,
            founders: BTreeSet::new(),
            first_index: view.applied_index() + 1,
            entries: Vec::new(),
            state: loader.finish(),
            events: events_in(view, 0).collect(),
            replies: HashMap::new(),
            errands: HashMap::new(),
            refused: BTreeSet::new(),
            request_ids: BTreeSet::new(),
            leases: BTreeMap::new(),
            hashes: BTreeMap::new(),
            marks: BTreeMap::new(),
            is_backed_up,
            leaders: BTreeMap::new(),
            started: BTreeSet::new(),
            barred: BTreeSet::new(),
            removable: BTreeSet::new(),
            removals: watch::Sender::new(0),
            paths: BTreeSet::new(),
        }
    }

    pub(super) fn view(&self) -> &View {
        self.state.view()
    }

    pub(super) fn membership(&self) -> Membership {
        self.view().membership().clone()
    }

    /// The live keys from `key` on and before `end`, from the events alone.
    pub(super) fn keys_at(&self, revision: i64, key: &[u8], end: &[u8]) -> Vec<KeyValue> {
        assert!(revision <= self.view().revision(), "revision {revision} was never committed");
        let is_wanted =
            |it: &&KeyValue| it.mod_revision <= revision && (key..end).contains(&&it.key[..]);
        let latest: BTreeMap<_, _> =
            self.events.iter().filter(is_wanted).map(|it| (&it.key, it)).collect();
        latest.into_values().filter(|it| it.version > 0).cloned().collect()
    }

    pub(super) fn expect(&mut self, errand: Errand) {
        *self.errands.entry(errand).or_default() += 1;
    }

    pub(super) fn expect_puts(&mut self, operation: &Operation) {
        for PutRequest { key, value, .. } in puts_of(operation) {
            self.expect(Errand::Put { key: key.clone(), value: value.clone() });
        }
    }

    fn take_errand(&mut self, errand: &Errand) -> bool {
        self.errands.get_mut(errand).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }

    /// `None` if no such operation has been committed.
    pub(super) fn reply_to(&self, operation: &Operation) -> Option<RpcResult<(i64, Bytes)>> {
        self.replies.get(&encoded(operation)).cloned()
    }

    /// It must not have taken effect, and never may.
    pub(super) fn was_refused(&mut self, operation: &Operation) {
        assert!(!matches!(self.reply_to(operation), Some(Ok(_))), "a refused write took effect");
        self.refused.insert(encoded(operation));
    }

    pub(super) fn lease_was_promised(&mut self, id: i64, asked: Moment, ttl: i64) {
        let lease = self.leases.get_mut(&id).expect("a lease that was never granted was renewed");
        let until = Moment(asked.0 + Duration::from_secs(ttl as u64));
        lease.promised_until = lease.promised_until.max(Some(until));
        assert!(
            lease.expired_at.is_none_or(|at| at >= until),
            "lease {id} was renewed after it expired"
        );
    }

    fn commit(&mut self, entry: &Entry) {
        let index = entry.index;
        let place = index.checked_sub(self.first_index).expect("an entry from before the founding");
        if let Some(committed) = self.entries.get(place as usize) {
            return assert!(committed == entry, "entry {index} differs from the committed");
        }
        assert_eq!(place as usize, self.entries.len(), "entry {index} skips others");
        self.entries.push(entry.clone());

        let (before, members_before) =
            (self.view().revision(), self.view().membership().conf_state());
        let result = self.state.apply(entry, |_| true).unwrap().map(|outcome| {
            let revision = outcome.revision;
            (revision, encode(outcome))
        });
        self.events.extend(events_in(self.state.view(), before + 1));
        while self.state.trim(usize::MAX) {}
        self.state.take_changes();
        match decode_entry(entry).unwrap() {
            Payload::Request(header, operation) => {
                self.check_is_new(header.id);
                let (term, bytes) = (entry.term, self.view().retained_bytes());
                info!(index, term, bytes, "committed {:.60}", format!("{operation:?}"));
                self.check_request(&operation, result.is_ok(), self.view().revision() > before);
                self.replies.insert(encoded(&operation), result);
            }
            Payload::ConfChange(change) if change.id == 0 => {
                _ = self.founders.insert(change.node_id)
            }
            Payload::ConfChange(change) => {
                self.check_is_new(change.id);
                self.check_change(change.node_id, &members_before.voters);
            }
            Payload::Nothing => {}
        }
        self.follow_leases();
        if self.is_backed_up {
            let (hash, whole_hash) =
                (self.view().hash_for_archive(no_pause), self.view().hash(no_pause));
            self.marks.insert(index, Mark { committed: self.clock.now(), hash, whole_hash });
        }
        if index.is_multiple_of(HASH_EVERY) {
            self.hashes.insert(index, self.view().hash(no_pause));
        }
    }

    fn check_is_new(&mut self, request_id: u64) {
        assert!(
            self.request_ids.insert(request_id),
            "two entries have the request ID {request_id:x}"
        );
    }

    fn check_request(&mut self, operation: &Operation, took_effect: bool, has_written: bool) {
        for PutRequest { key, value, .. } in puts_of(operation) {
            let errand = Errand::Put { key: key.clone(), value: value.clone() };
            assert!(
                self.take_errand(&errand),
                "a put of {key:?} was logged more often than asked for"
            );
        }
        assert!(
            !took_effect || !self.refused.contains(&encoded(operation)),
            "a refused write took effect"
        );
        let stores = matches!(operation, Operation::LeaseGrant(_))
            || has_written && !puts_of(operation).is_empty();
        let (bytes, quota) = (self.view().retained_bytes(), self.quota_bytes);
        assert!(
            !(took_effect && stores) || bytes <= quota,
            "{bytes} bytes are stored, past the quota"
        );
        if self.view().has_alarm(AlarmType::Nospace) {
            self.paths.insert("a full quota");
        }
    }

    fn check_change(&mut self, member: u64, voters_before: &[u64]) {
        let membership = self.membership();
        let voters = membership.conf_state().voters;
        let started = voters
            .iter()
            .filter(|id| self.started.contains(id) || self.founders.contains(id))
            .count();
        let has_grown =
            self.is_strict && voters.len() > voters_before.len() && voters_before.len() > 1;
        assert!(
            !has_grown || started > voters.len() / 2,
            "{started} of {} voters have ever run",
            voters.len()
        );
        if membership.removed().count() > *self.removals.borrow() {
            let may_go = self.removable.contains(&member) || !self.started.contains(&member);
            assert!(may_go, "member {member:x} was evicted, although it has its data");
            self.paths.insert(if voters.len() == 1 && voters_before.len() == 2 {
                "two voters shrinking to one"
            } else {
                "a removal"
            });
            self.removals.send_replace(membership.removed().count());
        }
    }

    fn follow_leases(&mut self) {
        for effect in self.state.take_effects() {
            match effect {
                Effect::LeaseGranted { id, .. } => {
                    _ = self.leases.insert(id, LeaseRecord::default())
                }
                Effect::LeaseRevoked { id } => {
                    let (was_asked, now) =
                        (self.take_errand(&Errand::Revoke(id)), Moment::now(&self.clock));
                    let lease = self.leases.entry(id).or_default();
                    (lease.is_gone, lease.expired_at) = (true, (!was_asked).then_some(now));
                    assert!(
                        was_asked || lease.promised_until <= Some(now),
                        "lease {id} expired early"
                    );
                    self.paths.extend((!was_asked).then_some("an expiry"));
                }
                _ => {}
            }
        }
    }
}

/// What has been seen of one run of one member.
pub(super) struct Witnessed {
    pub id: u64,
    pub ledger: Arc<Mutex<Ledger>>,
    applied_index: AtomicU64,
    revision: AtomicI64,
    members: Mutex<Membership>,
    snapshots: AtomicU64,
    pub stored_values: StoredValues,
}

impl Witnessed {
    pub(super) fn new(id: u64, ledger: Arc<Mutex<Ledger>>, stored_values: StoredValues) -> Self {
        ledger.lock().started.insert(id);
        let (applied_index, revision, members, snapshots) = Default::default();
        Self { id, ledger, applied_index, revision, members, snapshots, stored_values }
    }

    pub(super) fn applied_index(&self) -> u64 {
        self.applied_index.load(Relaxed)
    }

    pub(super) fn revision(&self) -> i64 {
        self.revision.load(Relaxed)
    }

    pub(super) fn members(&self) -> Vec<MemberInfo> {
        self.members.lock().members().cloned().collect()
    }

    pub(super) fn has_rotten_disk(&self) -> bool {
        self.stored_values.may_be_damaged()
    }

    pub(super) fn had_snapshot(&self) -> bool {
        self.snapshots() > 0
    }

    /// How many it has been offered.
    pub(super) fn snapshots(&self) -> u64 {
        self.snapshots.load(Relaxed)
    }

    pub(super) fn is_offered_snapshot(&self) {
        self.snapshots.fetch_add(1, Relaxed);
        self.ledger.lock().paths.insert("a snapshot");
    }

    pub(super) fn sends(&self, message: &Message) {
        let (id, term, mut ledger) = (self.id, message.term, self.ledger.lock());
        assert!(
            !ledger.barred.contains(&id),
            "member {id:x} has lost entries, and still takes part"
        );
        if message.r#type() == MessageType::MsgHeartbeat {
            assert_eq!(
                *ledger.leaders.entry(term).or_insert(id),
                id,
                "term {term} has two leaders"
            );
        }
    }
}

impl Witness for Witnessed {
    fn committed(&self, entries: &[Entry]) {
        let mut ledger = self.ledger.lock();
        entries.iter().for_each(|entry| ledger.commit(entry));
    }

    fn read_back(&self, entries: &[Entry]) {
        self.committed(entries);
        self.ledger.lock().paths.insert("entries from the WAL");
    }

    fn published(&self, view: &View) {
        let index = view.applied_index();
        assert!(
            self.applied_index.swap(index, Relaxed) <= index,
            "a member went back to entry {index}"
        );
        self.stored_values.follow(view);
        self.revision.store(view.revision(), Relaxed);
        *self.members.lock() = view.membership().clone();
        let expected = self.ledger.lock().hashes.get(&index).copied();
        assert!(
            expected.is_none_or(|it| it == view.hash(no_pause)),
            "a member's data differs at entry {index}"
        );
    }
}
