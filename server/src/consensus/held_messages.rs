//! Holds each message until what it promises is on disk.

use std::collections::VecDeque;

use quorate_proto::raftpb::{HardState, Message, MessageType};

/// With a stalled disk, messages past this many are dropped, as a network might drop them.
const MAX_HELD: usize = 4096;

#[derive(Default)]
pub(super) struct HeldMessages {
    held: VecDeque<(u64, Message)>,
    last_write: u64,
    last_vote_write: u64,
    term_and_vote: (u64, u64),
    persisted: u64,
    /// The receiver, term and index of the last acknowledgement within this tick.
    last_ack: Option<(u64, u64, u64)>,
}

impl HeldMessages {
    pub(super) fn writing(&mut self, number: u64, state: &HardState) {
        self.last_write = number;
        if self.term_and_vote != (state.term, state.vote) {
            self.term_and_vote = (state.term, state.vote);
            self.last_vote_write = number;
        }
    }

    pub(super) fn persisted(&mut self, number: u64) {
        self.persisted = self.persisted.max(number);
    }

    pub(super) fn all_persisted(&self) -> bool {
        self.persisted >= self.last_write
    }

    pub(super) fn tick(&mut self) {
        self.last_ack = None;
    }

    pub(super) fn add(&mut self, message: Message, send_now: &mut Vec<Message>) {
        use MessageType::{MsgAppResp, MsgPreVote, MsgPreVoteResp, MsgVote, MsgVoteResp};
        if message.r#type() == MsgAppResp {
            // Each new commit index comes as an empty append, whose answer would say nothing new.
            let ack = (!message.reject).then_some((message.to, message.term, message.index));
            if std::mem::replace(&mut self.last_ack, ack) == ack && ack.is_some() {
                return;
            }
        }
        let after = match message.r#type() {
            MsgAppResp | MsgVote | MsgVoteResp | MsgPreVote | MsgPreVoteResp => self.last_write,
            _ => self.last_vote_write,
        };
        if after <= self.persisted {
            self.release(send_now);
            send_now.push(message);
        } else if self.held.len() < MAX_HELD {
            self.held.push_back((after, message));
        }
    }

    pub(super) fn release(&mut self, send_now: &mut Vec<Message>) {
        while let Some((_, message)) = self.held.pop_front_if(|(after, _)| *after <= self.persisted)
        {
            send_now.push(message);
        }
    }
}
