//! The one read index request that is under way, its retries, and the contexts of peers' requests.

use quorate_proto::raftpb::{Message, MessageType};
use raft::{Raft, ReadState};

use super::RaftStatus;
use super::log::Log;

const RETRY_AFTER_TICKS: u32 = 3;

struct Pending {
    first_context: u64,
    asked_under: Option<RaftStatus>,
    ticks_waited: u32,
}

pub(super) struct Reads {
    /// A leader merges requests with equal contexts, so each attempt in the cluster needs its
    /// own. Eight bytes, as etcd's are, counted up from a random start.
    next_context: u64,
    pending: Option<Pending>,
    requests_of_peers: u64,
}

impl Reads {
    pub(super) fn new(seed: u64) -> Self {
        let next_context = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1;
        Self { next_context, pending: None, requests_of_peers: 0 }
    }

    /// Some etcd releases retry under the same context. raft would take a late heartbeat reply to
    /// the first request as confirming the second, and with it every read queued in between.
    pub(super) fn number_request(&mut self, request: &mut Message) {
        self.requests_of_peers += 1;
        for entry in &mut request.entries {
            entry.data =
                Some([entry.data(), &self.requests_of_peers.to_be_bytes()].concat().into());
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pending.is_none()
    }

    pub(super) fn begin(&mut self) {
        let first_context = self.next_context;
        self.pending = Some(Pending { first_context, asked_under: None, ticks_waited: 0 });
    }

    pub(super) fn tick(&mut self) {
        if let Some(pending) = &mut self.pending {
            pending.ticks_waited = pending.ticks_waited.saturating_add(1);
        }
    }

    /// The context to ask with, if this leader has not been asked or has not answered.
    pub(super) fn next_attempt(&mut self, status: RaftStatus) -> Option<Vec<u8>> {
        let pending = self.pending.as_mut()?;
        if pending.asked_under == Some(status) && pending.ticks_waited < RETRY_AFTER_TICKS {
            return None;
        }
        (pending.asked_under, pending.ticks_waited) = (Some(status), 0);
        self.next_context += 1;
        Some((self.next_context - 1).to_be_bytes().to_vec())
    }

    /// An answer to any attempt will do, since all were made after the read began.
    pub(super) fn confirm(&mut self, answers: &[ReadState]) -> Option<u64> {
        let attempts = self.pending.as_ref()?.first_context..self.next_context;
        let answer = answers.iter().find(|answer| {
            <[u8; 8]>::try_from(&answer.request_ctx[..])
                .is_ok_and(|context| attempts.contains(&u64::from_be_bytes(context)))
        })?;
        self.pending = None;
        Some(answer.index)
    }
}

/// Adds this member's term to its own request, in a field that etcd and earlier releases ignore.
pub(super) fn state_term(message: &mut Message, raft: &Raft<Log>) {
    if message.r#type() == MessageType::MsgReadIndex && message.from == raft.id {
        message.log_term = raft.term;
    }
}

/// A leader's answer, if it needs no round of heartbeats.
///
/// That round shows that a quorum was still in this term after the read began, so that no later
/// leader can have committed anything before. A request shows as much of the follower that made it.
/// Among three voters, that follower and the leader are a quorum.
///
/// A follower that may lack committed entries gets the round all the same. If an append was lost,
/// its reply to the heartbeat brings another, which its read would otherwise await for a tick.
pub(super) fn answer_at_once(request: &Message, raft: &Raft<Log>) -> Option<Message> {
    let witnesses = [raft.id, request.from].into_iter().collect();
    let is_confirmed = request.log_term == raft.term && raft.prs().has_quorum(&witnesses);
    let follower = raft.prs().get(request.from).filter(|_| request.from != raft.id)?;
    let keeps_up = follower.matched >= raft.raft_log.committed;
    (is_confirmed && keeps_up && raft.commit_to_current_term()).then(|| Message {
        r#type: MessageType::MsgReadIndexResp.into(),
        to: request.from,
        from: raft.id,
        term: raft.term,
        index: raft.raft_log.committed,
        entries: request.entries.clone(),
        ..Message::default()
    })
}

/// Undoes `Reads::number_request`, if this is the answer to one.
pub(super) fn restore_context(message: &mut Message) {
    if message.r#type() == MessageType::MsgReadIndexResp {
        for context in message.entries.iter_mut().filter_map(|entry| entry.data.as_mut()) {
            context.truncate(context.len().saturating_sub(size_of::<u64>()));
        }
    }
}
