//! Proposals that raft would drop if they were stepped now: there is no leader, or leadership is
//! moving. Waiting here turns those moments into a short delay instead of a timeout.

use std::time::Instant;

use quorate_proto::raftpb::{Entry, EntryType};

use super::log::weight;

/// Past this, what peers forward is dropped. This member's own are bounded where they are made.
const MAX_HELD_BYTES: u64 = 256 << 20;

pub(crate) struct Proposal {
    pub entry: Entry,
    /// By then its sender has been told that it timed out.
    pub expires: Instant,
    /// A leader's own decision, void if it no longer leads in this term.
    pub only_in_term: Option<u64>,
}

#[derive(Default)]
pub(super) struct Proposals {
    held: Vec<Proposal>,
    bytes: u64,
}

impl Proposals {
    pub(super) fn add(&mut self, proposal: Proposal) {
        self.bytes += weight(&proposal.entry);
        self.held.push(proposal);
    }

    pub(super) fn add_forwarded(&mut self, entries: Vec<Entry>, expires: Instant) {
        if self.bytes < MAX_HELD_BYTES {
            for entry in entries {
                self.add(Proposal { entry, expires, only_in_term: None });
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn drop_expired(&mut self, now: Instant) {
        for expired in self.held.extract_if(.., |proposal| proposal.expires <= now) {
            self.bytes -= weight(&expired.entry);
        }
    }

    /// Batches of about `batch_bytes`, with at most one conf change among them all.
    pub(super) fn take(
        &mut self,
        leading_term: Option<u64>,
        mut allow_conf_change: bool,
        batch_bytes: u64,
    ) -> Vec<Vec<Entry>> {
        let mut batches = Vec::new();
        let (mut batch, mut bytes) = (Vec::with_capacity(self.held.len()), 0);
        let may_go = |proposal: &mut Proposal| {
            proposal.entry.r#type() == EntryType::EntryNormal
                || std::mem::take(&mut allow_conf_change)
        };
        for Proposal { entry, only_in_term, .. } in self.held.extract_if(.., may_go) {
            self.bytes -= weight(&entry);
            if only_in_term.is_some() && only_in_term != leading_term {
                continue;
            }
            bytes += weight(&entry);
            batch.push(entry);
            if bytes >= batch_bytes {
                batches.push(std::mem::take(&mut batch));
                bytes = 0;
            }
        }
        batches.extend((!batch.is_empty()).then_some(batch));
        batches
    }
}
