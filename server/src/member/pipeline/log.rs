//! The replicated log, as the rest of the member uses it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use prost::Message;
use quorate_proto::etcdserverpb::InternalRaftRequest;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::{Entry, EntryType};
use quorate_proto::{RpcError, error};
use tokio::sync::mpsc;

use super::answers::AnswerTo;
use super::board::Board;
use super::inbox::{Command, Inbox};
use super::request_ids::RequestIds;
use super::waiting_reads::WaitingReads;
use crate::consensus::Proposal;
use crate::insight::audit::{Pending, Slot};
use crate::replica::waiter::Waiter;
use crate::runtime::Runtime;
use crate::service::shares::CALL_BYTES;
use crate::service::{Budget, Party, Room, RpcResult, Shares};
use crate::state::auth::Identity;
use crate::state::{Outcome, as_quotas_alarm};
use crate::telemetry::traces::StageSpan;

const COMMAND_SLOTS: usize = 1024;

/// The driver's end of the command queue.
pub(in crate::member) struct Commands(pub(super) mpsc::Receiver<Command>);

pub(in crate::member) struct Log {
    pub(super) runtime: Runtime,
    pub(super) board: Arc<Board>,
    pub(super) inbox: Inbox,
    pub(in crate::member) shares: Arc<Shares>,
    /// For what the member does unasked.
    pub(in crate::member) own_party: Party,
    commands: mpsc::Sender<Command>,
    request_timeout: Duration,
    max_request_bytes: usize,
}

impl Log {
    pub(in crate::member) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        shares: Arc<Shares>,
        request_timeout: Duration,
        max_request_bytes: usize,
    ) -> (Arc<Self>, Commands) {
        let (commands, receiver) = mpsc::channel(COMMAND_SLOTS);
        let inbox = Inbox::new(RequestIds::new(board.id, runtime.random()));
        let own_party = shares.own_party();
        let log = Self {
            runtime,
            board,
            inbox,
            shares,
            own_party,
            commands,
            request_timeout,
            max_request_bytes,
        };
        (log.into(), Commands(receiver))
    }

    pub(in crate::member) fn next_request_id(&self) -> u64 {
        self.inbox.ids.next()
    }

    /// Waits until this member has applied it. After a timeout it may still take effect.
    pub(in crate::member) async fn propose(
        &self,
        party: &Party,
        operation: Operation,
        who: &Identity,
    ) -> RpcResult<Outcome> {
        // A login is not done when its entry is applied.
        let is_login = matches!(operation, Operation::Authenticate(_));
        let line = if is_login { Slot::default() } else { Slot::current() };
        line.edit(|line| line.identify(who));
        let (id, payload) = self.encode(operation, who);
        if payload.len() > self.max_request_bytes {
            return Err(error::REQUEST_TOO_LARGE);
        }
        self.submit_for(party, id, entry(EntryType::EntryNormal, payload), None, line).await
    }

    /// With every permission. A leader's decision names its term, and is void in any other.
    pub(in crate::member) async fn propose_own(
        &self,
        only_in_term: Option<u64>,
        operation: Operation,
    ) -> RpcResult<Outcome> {
        let (id, payload) = self.encode_own(operation);
        self.submit(id, EntryType::EntryNormal, payload, only_in_term).await
    }

    /// Like `propose_own`, but it is queued by the time that this returns: it would go stale while
    /// it waited for room. The caller bounds how many there are.
    pub(in crate::member) fn propose_at_once(
        &self,
        term: u64,
        operation: Operation,
        line: Option<Pending>,
    ) -> impl Future<Output = RpcResult<Outcome>> {
        let (id, payload) = self.encode_own(operation);
        self.enqueue(
            id,
            entry(EntryType::EntryNormal, payload),
            Some(term),
            self.runtime.now(),
            (None, line),
        )
    }

    pub(in crate::member) async fn propose_quota_alarm(
        &self,
        alarm: Operation,
    ) -> RpcResult<Outcome> {
        let (id, payload) = self.encode_quota_alarm(alarm);
        self.submit(id, EntryType::EntryNormal, payload, None).await
    }

    /// For the leader to log without a proposal.
    pub(in crate::member) fn quota_alarm_entry(&self, alarm: Operation) -> Entry {
        entry(EntryType::EntryNormal, self.encode_quota_alarm(alarm).1)
    }

    fn encode_quota_alarm(&self, alarm: Operation) -> (u64, Vec<u8>) {
        let (id, request) = self.request(alarm, &Identity::root(&self.board.auth()));
        (id, as_quotas_alarm(request).encode_to_vec())
    }

    fn encode_own(&self, operation: Operation) -> (u64, Vec<u8>) {
        self.encode(operation, &Identity::root(&self.board.auth()))
    }

    /// A new request ID, and the payload of an entry that carries it.
    fn encode(&self, operation: Operation, who: &Identity) -> (u64, Vec<u8>) {
        let (id, request) = self.request(operation, who);
        (id, request.encode_to_vec())
    }

    fn request(&self, operation: Operation, who: &Identity) -> (u64, InternalRaftRequest) {
        let id = self.next_request_id();
        (
            id,
            InternalRaftRequest { header: Some(who.header(id)), id: 0, operation: Some(operation) },
        )
    }

    /// Like `propose_own`, for a payload that already carries `id`.
    pub(in crate::member) async fn submit(
        &self,
        id: u64,
        kind: EntryType,
        payload: Vec<u8>,
        only_in_term: Option<u64>,
    ) -> RpcResult<Outcome> {
        self.submit_for(&self.own_party, id, entry(kind, payload), only_in_term, Slot::default())
            .await
    }

    async fn submit_for(
        &self,
        party: &Party,
        id: u64,
        entry: Entry,
        only_in_term: Option<u64>,
        line: Slot,
    ) -> RpcResult<Outcome> {
        let (now, began_alone) = (self.runtime.now(), self.shares.has_no_proposals());
        let waiting = StageSpan::begin("waiting_for_room", &self.runtime);
        let room =
            party.reserve_proposal(entry.data().len(), now, now + self.request_timeout).await?;
        drop(waiting);
        // Its room would never come back, and others may be waiting for it.
        if self.commands.is_closed() {
            return Err(error::STOPPED);
        }
        let outcome = self.enqueue(id, entry, only_in_term, now, (Some(room), line.take())).await?;
        if began_alone && self.shares.has_no_proposals() {
            self.shares.note_lone_write(self.runtime.since(now));
        }
        Ok(outcome)
    }

    fn enqueue(
        &self,
        id: u64,
        entry: Entry,
        only_in_term: Option<u64>,
        began: Instant,
        (room, line): (Option<Room>, Option<Pending>),
    ) -> impl Future<Output = RpcResult<Outcome>> {
        let (deadline, (mut caller, outcome)) =
            (began + self.request_timeout, AnswerTo::this_task(room));
        caller.listener = line.map(|line| Box::new(line.follow_entry()) as _);
        caller.until_committed = StageSpan::begin("until_committed", &self.runtime);
        self.inbox.pending.lock().insert(id, Waiter { caller, began, deadline });
        let mut proposals = self.inbox.proposals.lock();
        proposals.push((id, Proposal { entry, expires: deadline, only_in_term }));
        if proposals.len() == 1 {
            self.wake_driver_after_this_turn();
        }
        async { if self.commands.is_closed() { Err(error::STOPPED) } else { outcome.await } }
    }

    /// The other requests that this thread has already read then share the wake-up and the batch.
    fn wake_driver_after_this_turn(&self) {
        let wake_driver = self.inbox.wake_driver.clone();
        self.runtime.spawn(async move { wake_driver.notify_one() }.boxed());
    }

    /// The leader has dropped this proposal. False if nobody here waits for it.
    pub(in crate::member) fn refuse(&self, id: u64, refusal: RpcError) -> bool {
        self.inbox.take_writer(id).map(|writer| writer.caller.answer(Err(refusal))).is_some()
    }

    /// The applied index. Consensus is polled again once that, or the retained size, has moved.
    pub(in crate::member) fn poll_after_apply(&self) -> u64 {
        self.inbox.driver_awaits_apply.store(true, SeqCst);
        self.board.gauges.applied_index.load(SeqCst)
    }

    /// Waits until this member has applied every write acknowledged anywhere before the call.
    pub(in crate::member) async fn linearize(&self) -> RpcResult<()> {
        let _stage = StageSpan::begin("waiting_for_read_index", &self.runtime);
        self.wait_in(&self.inbox.reads).await
    }

    /// The same, where what this member has applied by the end of `patience` must do.
    pub(in crate::member) async fn catch_up_within(&self, patience: Duration) {
        let _best_effort = self.runtime.timeout(patience, self.linearize()).await;
    }

    /// Waits until a quorum has confirmed some leader, since the call. Apply may be far behind.
    pub(in crate::member) async fn check_quorum(&self) -> RpcResult<()> {
        self.wait_in(&self.inbox.quorum_checks).await
    }

    fn wait_in(&self, queue: &WaitingReads) -> impl Future<Output = RpcResult<()>> + use<> {
        let (began, (caller, admitted)) = (self.runtime.now(), AnswerTo::this_task(None));
        if queue.push(Waiter { caller, began, deadline: began + self.request_timeout }) {
            self.wake_driver_after_this_turn();
        }
        admitted
    }

    /// Begins a transfer, and gives its target. `None` if there is nobody to take over.
    pub(in crate::member) async fn transfer_leadership(
        &self,
        to: Option<u64>,
    ) -> RpcResult<Option<u64>> {
        self.ask(|caller| Command::Transfer { to, caller }).await
    }

    /// How far that member's log and the leader's own are known to reach. Only a leader knows.
    pub(in crate::member) async fn match_indexes(&self, of: u64) -> RpcResult<Option<(u64, u64)>> {
        self.ask(|caller| Command::MatchIndexes { of, caller }).await
    }

    /// Rewrites the checkpoint store, while reads and writes go on.
    pub(in crate::member) async fn defragment(
        &self,
        party: &Party,
    ) -> RpcResult<Result<(), String>> {
        let (caller, answer) = AnswerTo::this_task(Some(party.take(Budget::Calls, CALL_BYTES)?));
        self.send(Command::Defragment(caller)).await?;
        answer.await
    }

    pub(super) async fn send(&self, command: Command) -> RpcResult<()> {
        self.commands.send(command).await.map_err(|_| error::STOPPED)
    }

    async fn ask<T>(&self, command: impl FnOnce(AnswerTo<T>) -> Command) -> RpcResult<T> {
        let (caller, answer) = AnswerTo::this_task(None);
        self.send(command(caller)).await?;
        answer.await
    }
}

fn entry(kind: EntryType, payload: Vec<u8>) -> Entry {
    Entry { r#type: kind as i32, data: Some(payload.into()), ..Entry::default() }
}
