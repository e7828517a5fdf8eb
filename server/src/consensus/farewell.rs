//! When an even number of voters shrinks by one, as two do to one, the quorum shrinks too. Those
//! that remain may need the removed one's vote until they know that the removal is committed. So
//! the removed one stays, and tells them.
//!
//! It does so with an empty append, which etcd understands too. That is safe from a member that
//! does not lead: it replaces no entry, and commits only what is committed, if the logs match there.

use std::collections::BTreeSet;

use quorate_proto::raftpb::{Message, MessageType};

/// Its receiver takes the sender for the leader, so a live leader gets time to tell it first.
const TICKS_BETWEEN: u32 = 5;

pub(super) struct Farewell {
    append: Message,
    /// The voters that have not said that they know.
    unaware: BTreeSet<u64>,
    /// With no more than this many of those, the others are a majority.
    minority: usize,
    /// They lack the removal. Told again and again, they would never vote for one that has it.
    behind: BTreeSet<u64>,
    ticks: u32,
}

impl Farewell {
    /// `index` and `log_term` are those of the removal, or of a later entry that is committed.
    pub(super) fn new(from: u64, voters: &[u64], term: u64, (index, log_term): (u64, u64)) -> Self {
        let (r#type, commit) = (MessageType::MsgApp.into(), index);
        Self {
            append: Message { r#type, from, term, index, log_term, commit, ..Message::default() },
            unaware: voters.iter().copied().collect(),
            minority: voters.len() / 2,
            behind: BTreeSet::new(),
            ticks: 0,
        }
    }

    /// `voter` says that this member is removed. True once a majority has.
    pub(super) fn is_over_after(&mut self, voter: u64) -> bool {
        self.unaware.remove(&voter);
        self.unaware.len() <= self.minority
    }

    pub(super) fn hear(&mut self, message: &Message) {
        // Without pre-votes a voter's term rises as it campaigns, and it ignores an earlier one.
        if message.r#type() != MessageType::MsgPreVote {
            self.append.term = self.append.term.max(message.term);
        }
        let is_answer =
            message.r#type() == MessageType::MsgAppResp && message.index == self.append.index;
        self.behind.extend((is_answer && message.reject).then_some(message.from));
        // The refusal may have been a late one, of an append that overtook the removal.
        let campaigns = matches!(message.r#type(), MessageType::MsgPreVote | MessageType::MsgVote);
        let Message { log_term, index, .. } = self.append;
        if campaigns && (message.log_term, message.index) >= (log_term, index) {
            self.behind.remove(&message.from);
        }
    }

    pub(super) fn tick(&mut self) {
        self.ticks += 1;
    }

    pub(super) fn send_if_due(&mut self, messages: &mut Vec<Message>) {
        if self.ticks >= TICKS_BETWEEN {
            self.ticks = 0;
            let to_tell = self.unaware.difference(&self.behind);
            messages.extend(to_tell.map(|&to| Message { to, ..self.append.clone() }));
        }
    }
}
