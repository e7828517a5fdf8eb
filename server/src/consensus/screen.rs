//! Checks a peer's message before raft sees it, because raft panics on what no sound peer sends.

use std::collections::BTreeSet;

use prost::Message as _;
use quorate_proto::raftpb::{ConfChange, Entry, EntryType, Message, MessageType};
use raft::{Raft, StateRole};

use super::log::Log;

/// Far beyond any real term or index, and far enough from the top that sums cannot overflow.
const MAX_NUMBER: u64 = 1 << 62;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the message is malformed: {0}")]
    Malformed(&'static str),
    #[error("the message contradicts this member's log: {0}")]
    Contradicts(&'static str),
    /// This member takes no further part.
    #[error(
        "the leader knows that it stored entries up to {stored}, but it can vouch only for {held}"
    )]
    LostLog { stored: u64, held: u64 },
}

/// How far this member has told a leader that its log reaches.
pub(super) struct Acknowledged {
    term: u64,
    index: u64,
    /// What that leader says an earlier run acknowledged, where the log cannot show it.
    claimed: u64,
}

impl Acknowledged {
    /// In the term that it starts with, an earlier run may have acknowledged anything.
    pub(super) fn new(term: u64) -> Self {
        Self { term, index: u64::MAX, claimed: 0 }
    }

    pub(super) fn note(&mut self, sent: &Message) {
        if sent.r#type() == MessageType::MsgAppResp && !sent.reject {
            let claimed = if sent.term == self.term { self.claimed } else { 0 };
            let index = sent.index.max(self.in_term(sent.term));
            *self = Self { term: sent.term, index, claimed };
        }
    }

    /// Only an entry of the leader's own term shows that an earlier run's log is the leader's too.
    /// Until there is one, a heartbeat commits nothing, and the next append settles it.
    pub(super) fn doubt(&mut self, message: &mut Message, raft: &Raft<Log>) {
        if message.r#type() == MessageType::MsgHeartbeat
            && self.in_term(message.term) == u64::MAX
            && raft.raft_log.last_term() < message.term
        {
            self.claimed = self.claimed.max(std::mem::take(&mut message.commit));
        }
    }

    fn is_disproved_by(&self, message: &Message, raft: &Raft<Log>) -> bool {
        message.r#type() == MessageType::MsgApp
            && message.term == self.term
            && (raft.raft_log.committed + 1..=self.claimed).contains(&message.index)
            && !raft.raft_log.match_term(message.index, message.log_term)
    }

    fn in_term(&self, term: u64) -> u64 {
        if term == self.term { self.index } else { 0 }
    }
}

fn require(holds: bool, fault: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Malformed(fault)) }
}

pub(super) fn check(
    message: &Message,
    raft: &Raft<Log>,
    acknowledged: &Acknowledged,
) -> Result<(), Refusal> {
    check_form(message)?;
    // raft answers a message from an earlier term without looking further.
    if message.term < raft.term {
        return Ok(());
    }
    // A heartbeat commits only what its receiver has acknowledged in that term. A log that is long
    // enough proves nothing, since an old copy may end in entries that were later replaced.
    let held = raft.raft_log.last_index().min(acknowledged.in_term(message.term));
    if message.r#type() == MessageType::MsgHeartbeat && message.commit > held {
        return Err(Refusal::LostLog { stored: message.commit, held });
    }
    if acknowledged.is_disproved_by(message, raft) {
        let (stored, held) = (acknowledged.claimed, raft.raft_log.committed);
        return Err(Refusal::LostLog { stored, held });
    }
    check_against_log(message, raft)
}

fn check_form(message: &Message) -> Result<(), Refusal> {
    use MessageType::*;
    let kind = MessageType::try_from(message.r#type).unwrap_or(MsgHup);
    let numbers = [message.term, message.log_term, message.index, message.commit];
    require(numbers.iter().all(|&n| n < MAX_NUMBER), "a term or index is out of range")?;
    require(message.reject_hint < MAX_NUMBER, "the reject hint is out of range")?;
    require(message.from != raft::INVALID_ID, "it has no sender")?;
    match kind {
        MsgHup | MsgBeat | MsgUnreachable | MsgSnapStatus | MsgCheckQuorum => {
            Err(Refusal::Malformed("its type is not one that peers exchange"))
        }
        MsgProp => {
            require(message.term == 0, "a proposal carries a term")?;
            require(!message.entries.is_empty(), "a proposal is empty")?;
            require(message.entries.iter().all(is_proposable), "a conf change is unreadable")
        }
        MsgReadIndex => {
            require(message.term == 0, "a read request carries a term")?;
            let named = matches!(&message.entries[..], [only] if !only.data().is_empty());
            require(named, "a read request has no context")
        }
        MsgTransferLeader => Ok(()),
        _ if message.term == 0 => Err(Refusal::Malformed("it has no term")),
        MsgApp => check_append_form(message),
        MsgSnap => check_snapshot_form(message),
        _ => Ok(()),
    }
}

fn is_proposable(entry: &Entry) -> bool {
    match EntryType::try_from(entry.r#type) {
        Ok(EntryType::EntryNormal) => true,
        Ok(EntryType::EntryConfChange) => ConfChange::decode(entry.data()).is_ok(),
        _ => false,
    }
}

fn check_append_form(append: &Message) -> Result<(), Refusal> {
    require((append.index == 0) == (append.log_term == 0), "an append follows no term")?;
    let mut term = append.log_term.max(1);
    for (entry, index) in append.entries.iter().zip(append.index + 1..) {
        require(entry.index == index, "an append has a gap")?;
        require((term..=append.term).contains(&entry.term), "an append's terms are out of order")?;
        require(matches!(entry.r#type, 0 | 1), "an entry has a type that etcd does not log")?;
        term = entry.term;
    }
    Ok(())
}

fn check_snapshot_form(message: &Message) -> Result<(), Refusal> {
    let snapshot = message.snapshot.as_ref().ok_or(Refusal::Malformed("it has no snapshot"))?;
    let (metadata, state) = (&snapshot.metadata, &snapshot.metadata.conf_state);
    require((1..MAX_NUMBER).contains(&metadata.index), "the snapshot's index is out of range")?;
    require((1..=message.term).contains(&metadata.term), "the snapshot's term is out of range")?;
    let ids: BTreeSet<_> = state.voters.iter().chain(&state.learners).collect();
    let sound = ids.len() == state.voters.len() + state.learners.len()
        && !ids.contains(&raft::INVALID_ID)
        && !state.voters.is_empty()
        && state.voters_outgoing.is_empty()
        && state.learners_next.is_empty();
    require(sound, "the snapshot's voters and learners are inconsistent")
}

fn check_against_log(message: &Message, raft: &Raft<Log>) -> Result<(), Refusal> {
    let log = &raft.raft_log;
    let last = log.last_index();
    let leads_this_term = raft.state == StateRole::Leader && message.term == raft.term;
    match message.r#type() {
        MessageType::MsgAppResp if leads_this_term && message.index > last => {
            Err(Refusal::Contradicts("it answers an append past the end"))
        }
        MessageType::MsgApp
            if message.index == log.committed
                && !log.match_term(log.committed, message.log_term) =>
        {
            Err(Refusal::Contradicts("it disagrees with a committed entry"))
        }
        // raft would forward it with its term, and panic on that.
        MessageType::MsgTransferLeader if !leads_this_term && message.term != 0 => {
            Err(Refusal::Contradicts("it asks a follower to hand over"))
        }
        _ => Ok(()),
    }
}
