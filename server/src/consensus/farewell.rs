//! When two voters shrink to one, the survivor needs the removed one's vote until it knows that the
//! removal is committed. So the removed one stays, and tells it.
//!
//! It does so with an empty append, which etcd understands too. That is safe from a member that
//! does not lead: it replaces no entry, and commits only what is committed, if the logs match there.

use quorate_proto::raftpb::{Message, MessageType};

pub(super) struct Farewell {
    append: Message,
    is_due: bool,
}

impl Farewell {
    /// `committed` is the index and term of the removal, or of a later entry that is committed.
    pub(super) fn new(from: u64, to: u64, term: u64, (index, log_term): (u64, u64)) -> Self {
        let r#type = MessageType::MsgApp.into();
        let append = Message {
            r#type,
            from,
            to,
            term,
            index,
            log_term,
            commit: index,
            ..Message::default()
        };
        Self { append, is_due: false }
    }

    pub(super) fn survivor(&self) -> u64 {
        self.append.to
    }

    /// Without pre-votes the survivor's term rises as it campaigns, and it ignores an earlier one.
    pub(super) fn hear(&mut self, message: &Message) {
        if message.r#type() != MessageType::MsgPreVote {
            self.append.term = self.append.term.max(message.term);
        }
    }

    pub(super) fn tick(&mut self) {
        self.is_due = true;
    }

    pub(super) fn take_if_due(&mut self) -> Option<Message> {
        std::mem::take(&mut self.is_due).then(|| self.append.clone())
    }
}
