//! What the calls have left for the stages, and the calls that wait for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use quorate_proto::raftpb;
use tokio::sync::Notify;

use super::answers::AnswerTo;
use super::awaiting_apply::AwaitingApply;
use super::request_ids::RequestIds;
use super::waiting_reads::WaitingReads;
use crate::consensus::{Fetch, Proposal};
use crate::disk::IncomingSnapshot;
use crate::replica::pending::Pending;
use crate::replica::waiter::Waiter;
use crate::state::{Outcome, State};

pub(super) type Writer = Waiter<AnswerTo<Outcome>>;
pub(super) type Defragmenter = AnswerTo<Result<(), String>>;

pub(super) enum Command {
    /// `None` lets consensus choose. The answer is the member chosen.
    Transfer {
        to: Option<u64>,
        caller: AnswerTo<Option<u64>>,
    },
    MatchIndexes {
        of: u64,
        caller: AnswerTo<Option<(u64, u64)>>,
    },
    /// It has arrived whole and been read, but raft has not yet accepted it.
    Snapshot {
        message: Box<raftpb::Message>,
        store: Box<IncomingSnapshot>,
        state: Box<State>,
    },
    SnapshotSent {
        to: u64,
        delivered: bool,
    },
    /// `None` if the WAL could not give them.
    Fetched {
        fetch: Fetch,
        entries: Option<Vec<raftpb::Entry>>,
    },
    Defragment(Defragmenter),
    Stop,
}

pub(super) struct Inbox {
    pub ids: RequestIds,
    /// `Budget::Proposals` bounds the next two.
    pub pending: Mutex<Pending<AnswerTo<Outcome>>>,
    /// By request ID, until the driver takes them.
    pub proposals: Mutex<Vec<(u64, Proposal)>>,
    pub reads: WaitingReads,
    pub quorum_checks: WaitingReads,
    pub awaiting_apply: AwaitingApply,
    pub wake_driver: Arc<Notify>,
    pub driver_awaits_apply: AtomicBool,
}

impl Inbox {
    pub(super) fn new(ids: RequestIds) -> Self {
        Self {
            ids,
            pending: Mutex::default(),
            proposals: Mutex::default(),
            reads: WaitingReads::default(),
            quorum_checks: WaitingReads::default(),
            awaiting_apply: AwaitingApply::default(),
            wake_driver: Arc::default(),
            driver_awaits_apply: AtomicBool::new(false),
        }
    }

    pub(super) fn take_writer(&self, request_id: u64) -> Option<Writer> {
        // Other members' entries need no lock.
        self.ids.may_be_own(request_id).then(|| self.pending.lock().take(request_id))?
    }

    pub(super) fn note_applied(&self) {
        if self.driver_awaits_apply.swap(false, SeqCst) {
            self.wake_driver.notify_one();
        }
    }

    /// Fails every proposal as stopped, and the reads that wait for apply.
    pub(super) fn close(&self) {
        self.awaiting_apply.clear();
        *self.pending.lock() = Pending::default();
    }
}
