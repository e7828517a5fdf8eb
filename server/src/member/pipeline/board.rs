//! What the stages publish, for any thread to read. Each item has one writer.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::ResponseHeader;
use quorate_proto::{MemberInfo, error};
use tokio::sync::watch;

use super::repairs::Repairs;
use super::views::Views;
use crate::consensus::RaftStatus;
use crate::replica::driver::Halt;
use crate::replica::quota::Usage;
use crate::service::RpcResult;
use crate::state::auth::AuthState;
use crate::state::{Membership, View};

#[derive(Default)]
pub(super) struct Gauges {
    pub term: AtomicU64,
    pub commit_index: AtomicU64,
    pub applied_index: AtomicU64,
    pub revision: AtomicI64,
    pub retained_bytes: AtomicU64,
    pub largest_record: AtomicU64,
    pub deletion_bytes: AtomicU64,
    pub store_bytes: AtomicU64,
    pub is_learner: AtomicBool,
    pub disk_is_stalled: AtomicBool,
    /// The next entry needs a value that is damaged.
    pub apply_is_blocked: AtomicBool,
    pub has_halted: AtomicBool,
    /// The number of the last durable `LogWrite`.
    pub persisted: AtomicU64,
    pub last_fsync_micros: AtomicU64,
}

pub(in crate::member) struct Board {
    pub id: u64,
    pub cluster_id: u64,
    pub views: Views,
    pub repairs: Repairs,
    /// The first entry that the backup wants kept in the WAL.
    pub unarchived: Mutex<Option<u64>>,
    pub(super) gauges: Gauges,
    pub(super) status: watch::Sender<RaftStatus>,
    pub(super) status_since: Mutex<Instant>,
    /// As of the index beside it.
    pub(super) membership: watch::Sender<(u64, Membership)>,
    /// Kept apart from the views, because reading one makes apply copy what it changes.
    pub(super) auth: ArcSwap<AuthState>,
    /// It is removed, and the voters that remain do not need it.
    pub(super) is_released: watch::Sender<bool>,
    halt: watch::Sender<Option<Halt>>,
}

impl Board {
    pub(in crate::member) fn new(id: u64, cluster_id: u64, view: &View, now: Instant) -> Self {
        Self {
            id,
            cluster_id,
            views: Views::new(view.clone()),
            repairs: Repairs::default(),
            unarchived: Mutex::default(),
            gauges: Gauges::default(),
            status: watch::Sender::default(),
            status_since: now.into(),
            membership: watch::Sender::new((view.applied_index(), view.membership().clone())),
            auth: ArcSwap::from_pointee(view.auth().clone()),
            is_released: watch::Sender::new(false),
            halt: watch::Sender::new(None),
        }
    }

    pub(in crate::member) fn header(&self, revision: i64) -> ResponseHeader {
        let raft_term = self.gauges.term.load(Relaxed);
        ResponseHeader { cluster_id: self.cluster_id, member_id: self.id, revision, raft_term }
    }

    pub(in crate::member) async fn current_header(&self) -> ResponseHeader {
        self.header(self.views.current().await.revision())
    }

    pub(in crate::member) fn status(&self) -> RaftStatus {
        *self.status.borrow()
    }

    pub(in crate::member) fn status_since(&self) -> Instant {
        *self.status_since.lock()
    }

    pub(in crate::member) fn status_changes(&self) -> watch::Receiver<RaftStatus> {
        self.status.subscribe()
    }

    pub(in crate::member) fn has_leader(&self) -> bool {
        self.status().leader != 0
    }

    pub(in crate::member) fn is_leader(&self) -> bool {
        self.status().leader == self.id
    }

    pub(in crate::member) fn leading_term(&self) -> RpcResult<u64> {
        let RaftStatus { leader, term } = self.status();
        if leader == self.id { Ok(term) } else { Err(error::NOT_LEADER) }
    }

    pub(in crate::member) fn membership(&self) -> Membership {
        self.membership.borrow().1.clone()
    }

    pub(in crate::member) fn membership_changes(&self) -> watch::Receiver<(u64, Membership)> {
        self.membership.subscribe()
    }

    pub(in crate::member) fn other_members(&self) -> Vec<MemberInfo> {
        self.membership.borrow().1.members().filter(|it| it.id != self.id).cloned().collect()
    }

    pub(in crate::member) fn is_learner(&self) -> bool {
        self.gauges.is_learner.load(Relaxed)
    }

    pub(in crate::member) fn check_not_learner(&self) -> RpcResult<()> {
        if self.is_learner() { Err(error::NOT_SUPPORTED_FOR_LEARNER) } else { Ok(()) }
    }

    pub(in crate::member) fn auth(&self) -> Guard<Arc<AuthState>> {
        self.auth.load()
    }

    pub(in crate::member) fn commit_index(&self) -> u64 {
        self.gauges.commit_index.load(Relaxed)
    }

    pub(in crate::member) fn applied_index(&self) -> u64 {
        self.gauges.applied_index.load(Acquire)
    }

    pub(in crate::member) fn revision(&self) -> i64 {
        self.gauges.revision.load(Relaxed)
    }

    pub(in crate::member) fn usage(&self) -> Usage {
        let Gauges { retained_bytes, largest_record, deletion_bytes, .. } = &self.gauges;
        Usage {
            // First, so that tombstones that have left it show in the retained size.
            deletion_bytes: deletion_bytes.load(Acquire),
            retained_bytes: retained_bytes.load(Relaxed),
            largest_record: largest_record.load(Relaxed),
        }
    }

    pub(in crate::member) fn store_bytes(&self) -> u64 {
        self.gauges.store_bytes.load(Relaxed)
    }

    pub(in crate::member) fn disk_is_stalled(&self) -> bool {
        self.gauges.disk_is_stalled.load(Relaxed)
    }

    pub(in crate::member) fn apply_is_blocked(&self) -> bool {
        self.gauges.apply_is_blocked.load(Relaxed)
    }

    pub(in crate::member) fn has_halted(&self) -> bool {
        self.gauges.has_halted.load(Relaxed)
    }

    pub(in crate::member) async fn halted(&self) -> Halt {
        let mut halt = self.halt.subscribe();
        let reason = halt.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.expect("the sender lives in self")
    }

    /// The first reason stands.
    pub(super) fn halt(&self, reason: Halt) {
        self.gauges.has_halted.store(true, Relaxed);
        self.halt.send_modify(|halt| _ = halt.get_or_insert(reason));
    }

    pub(super) fn fail(&self, error: impl std::fmt::Display) {
        self.halt(Halt::Failed(error.to_string()));
    }
}
