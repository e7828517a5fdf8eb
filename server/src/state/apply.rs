//! Applying committed entries.

use std::mem;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{RequestOp, TxnRequest};
use quorate_proto::raftpb::Entry;
use quorate_proto::{Code, RpcError};

use super::auth::{self, Identity};
use super::entry::{self, FatalEntry, Payload};
use super::{Body, Change, Effect, Effort, Failure, Outcome, RpcResult, View};

/// The two local settings that decide what an entry does. They must match on all members.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalRules {
    /// In seconds: one and a half election timeouts, rounded up.
    pub least_lease_ttl: i64,
    pub max_learners: usize,
}

impl LocalRules {
    /// For reading files, when the member's flags are unknown: they change and refuse nothing.
    pub(crate) const OFFLINE: Self = Self { least_lease_ttl: 0, max_learners: usize::MAX };
}

impl Default for LocalRules {
    fn default() -> Self {
        Self { least_lease_ttl: 2, max_learners: 1 }
    }
}

/// The newest view, and what has happened to it since the member last asked.
pub(crate) struct State {
    pub(super) view: View,
    pub(super) rules: LocalRules,
    pub(super) changes: Vec<Change>,
    pub(super) effects: Vec<Effect>,
    pub(super) tally: Tally,
}

/// How many operations of each kind have been carried out, inside txns too.
#[derive(Default)]
pub(crate) struct Tally {
    pub puts: u64,
    pub deletes: u64,
    pub txns: u64,
}

impl State {
    pub(crate) fn new(rules: LocalRules) -> Self {
        let (changes, effects, tally) = Default::default();
        Self { view: View::default(), rules, changes, effects, tally }
    }

    /// While a clone of it lives, applying copies the tree nodes that it changes.
    pub(crate) fn view(&self) -> &View {
        &self.view
    }

    /// What the checkpoint store lacks, apart from `meta_changes`.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        mem::take(&mut self.changes)
    }

    /// How many changes wait to be taken.
    pub(crate) fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn take_tally(&mut self) -> Tally {
        mem::take(&mut self.tally)
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// For replaying entries as the member that archived them applied them.
    pub(crate) fn set_rules(&mut self, rules: LocalRules) {
        self.rules = rules;
    }

    /// Moves the state to another place in a log, as restoring a backup does.
    pub(crate) fn set_applied(&mut self, index: u64, term: u64) {
        (self.view.applied_index, self.view.applied_term) = (index, term);
    }

    /// `wanted` is asked once for each request, conf changes included, whether anyone here waits
    /// for that ID. If nobody does, the entry has the same effect but its result is incomplete.
    /// A refusal is a result like any other, which every member comes to. A fatal entry has no effect.
    pub(crate) fn apply(
        &mut self,
        entry: &Entry,
        wanted: impl FnOnce(u64) -> bool,
    ) -> Result<RpcResult<Outcome>, FatalEntry> {
        self.apply_decoded(entry, entry::decode(entry)?, wanted)
    }

    pub(crate) fn apply_decoded(
        &mut self,
        entry: &Entry,
        payload: Payload,
        wanted: impl FnOnce(u64) -> bool,
    ) -> Result<RpcResult<Outcome>, FatalEntry> {
        let (index_before, term_before) = (self.view.applied_index, self.view.applied_term);
        self.set_applied(entry.index, entry.term);
        let body = match payload {
            Payload::Nothing => Ok(Body::Empty),
            Payload::ConfChange(change) => self.change_conf(&change, wanted(change.id)),
            Payload::Request(header, operation) => {
                let who = Identity::from(&header);
                let was_introduced = self.view.membership.has_introductions();
                let body = match self.apply_request(&operation, &who, wanted(header.id)) {
                    Ok(body) => Ok(body),
                    Err(Failure::Refused(refusal)) => Err(refusal),
                    Err(Failure::Unreadable(cause)) => {
                        self.set_applied(index_before, term_before);
                        return Err(FatalEntry::NeedsValue { index: entry.index, cause });
                    }
                };
                if !was_introduced && self.view.membership.has_introductions() {
                    self.effects.push(Effect::FirstIntroduction { request_id: header.id });
                }
                if let Operation::Alarm(alarm) = operation
                    && super::entry::is_quotas_alarm(entry)
                {
                    self.effects.push(Effect::RanOutOfSpace { member: alarm.member_id });
                }
                body
            }
        };
        Ok(body.map(|body| self.outcome(body)))
    }

    pub(super) fn outcome(&self, body: Body) -> Outcome {
        Outcome { revision: self.view.revision(), body }
    }

    fn apply_request(
        &mut self,
        op: &Operation,
        who: &Identity,
        wanted: bool,
    ) -> Result<Body, Failure> {
        self.view.check_alarms_at_apply(op)?;
        match op {
            Operation::Txn(txn) if self.view.ignores_ranges_of(txn) => {
                self.apply_txn_before_3_7(op, txn, who, wanted)
            }
            _ => self.authorize_and_run(op, who, wanted),
        }
    }

    /// Makes the writes that an etcd member which did not propose the txn makes, whether or not
    /// its top-level ranges are valid and permitted.
    fn apply_txn_before_3_7(
        &mut self,
        op: &Operation,
        txn: &TxnRequest,
        who: &Identity,
        wanted: bool,
    ) -> Result<Body, Failure> {
        let whole = wanted.then(|| {
            auth::authorize_txn(&self.view, who, txn)?;
            self.authorize_and_run(op, who, true)
        });
        let refusal = match whole {
            Some(Ok(body)) => return Ok(body),
            Some(Err(Failure::Refused(refusal))) => Some(refusal),
            Some(Err(unreadable)) => return Err(unreadable),
            None => None,
        };
        let revision = self.view.revision();
        let result = self.authorize_and_run(&Operation::Txn(without_ranges(txn)), who, false);
        match refusal {
            None => result,
            Some(_) if matches!(result, Err(Failure::Unreadable(_))) => result,
            Some(refusal) if self.view.revision() == revision => Err(refusal.into()),
            // The plain refusal would tell the client that nothing was written.
            Some(refusal) => Err(RpcError::new(
                Code::Unknown,
                format!("the txn's writes were applied, but a range in it failed: {refusal}"),
            )
            .into()),
        }
    }

    /// Changes nothing if it fails.
    fn authorize_and_run(
        &mut self,
        op: &Operation,
        who: &Identity,
        wanted: bool,
    ) -> Result<Body, Failure> {
        auth::authorize(&self.view, who, op)?;
        match op {
            Operation::Range(request) if wanted => return Ok(self.view.range(request)?),
            Operation::Put(request) => {
                let value = self.view.plan_put(request)?;
                return Ok(self.write(wanted).put(request, value));
            }
            Operation::DeleteRange(request) => return Ok(self.write(wanted).delete_range(request)),
            Operation::Txn(txn) => {
                let plan = self.view.plan(txn, &Effort::unlimited())?;
                return Ok(self.write(wanted).txn(plan));
            }
            Operation::LeaseGrant(request) => return Ok(self.grant_lease(request)?),
            Operation::Alarm(request) => return Ok(Body::Alarms(self.apply_alarm(request))),
            Operation::Compaction(request) => self.compact(request.revision)?,
            Operation::LeaseRevoke(request) => return Ok(self.revoke_lease(request.id)?),
            Operation::LeaseCheckpoint(request) => self.checkpoint_leases(request),
            Operation::ClusterVersionSet(request) => self.set_cluster_version(&request.ver)?,
            Operation::ClusterMemberAttrSet(request) => {
                let attributes = request.member_attributes.clone().unwrap_or_default();
                self.set_member_attributes(request.member_id, attributes)?;
            }
            Operation::DowngradeInfoSet(request) => {
                self.set_downgrade(request.enabled.then_some(&request.ver))?;
            }
            Operation::Range(_) | Operation::V2(_) | Operation::DowngradeVersionTest(_) => {}
            _ => return Ok(self.apply_auth(op)?),
        }
        Ok(Body::Empty)
    }

    fn apply_auth(&mut self, op: &Operation) -> RpcResult<Body> {
        let View { auth, membership, applied_index, .. } = &mut self.view;
        let version = membership.cluster_version();
        auth.apply(op, *applied_index, version, &mut self.changes, &mut self.effects)
            .map(Body::Auth)
    }
}

fn without_ranges(txn: &TxnRequest) -> TxnRequest {
    let strip = |ops: &[RequestOp]| {
        let is_range = |op: &RequestOp| matches!(op.request, Some(Request::RequestRange(_)));
        ops.iter().filter(|op| !is_range(op)).cloned().collect()
    };
    let (success, failure) = (strip(&txn.success), strip(&txn.failure));
    TxnRequest { compare: txn.compare.clone(), success, failure }
}
