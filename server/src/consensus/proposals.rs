//! Proposals that raft would drop if they were stepped now: there is no leader, or leadership is
//! moving. Waiting here turns those moments into a short delay instead of a timeout.

use std::time::{Duration, Instant};

use quorate_proto::raftpb::{Entry, EntryType};

use super::gate::Ruling;
use super::log::weight;

/// Past this, what peers forward is dropped. This member's own are bounded where they are made.
const MAX_HELD_BYTES: u64 = 256 << 20;

/// How much longer the sender of a forwarded proposal waits, if the leader stays the same.
const SENDERS_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Proposal {
    pub entry: Entry,
    /// By then its sender has been told that it timed out.
    pub expires: Instant,
    /// A leader's own decision, void if it no longer leads in this term.
    pub only_in_term: Option<u64>,
}

struct Held {
    proposal: Proposal,
    is_forwarded: bool,
}

#[derive(Default)]
pub(super) struct Proposals {
    held: Vec<Held>,
    bytes: u64,
    /// What peers forward until then is void outside this term.
    confinement: Option<(u64, Instant)>,
}

impl Proposals {
    pub(super) fn add(&mut self, proposal: Proposal) {
        self.hold(Held { proposal, is_forwarded: false });
    }

    fn hold(&mut self, held: Held) {
        self.bytes += weight(&held.proposal.entry);
        self.held.push(held);
    }

    pub(super) fn add_forwarded(&mut self, entries: Vec<Entry>, now: Instant, expires: Instant) {
        let only_in_term = self.confinement.filter(|(_, until)| now < *until).map(|(term, _)| term);
        if self.bytes < MAX_HELD_BYTES {
            for entry in entries {
                let proposal = Proposal { entry, expires, only_in_term };
                self.hold(Held { proposal, is_forwarded: true });
            }
        }
    }

    pub(super) fn confine_forwarded(&mut self, term: u64, until: Instant) {
        self.confinement = Some((term, until));
    }

    /// This member has been elected since, so its peers have reason to send it more.
    pub(super) fn end_confinement_before(&mut self, term: u64) {
        self.confinement.take_if(|(confined_to, _)| *confined_to < term);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn drop_expired(&mut self, now: Instant, leads: bool) {
        let is_expired = |held: &mut Held| {
            let grace = if leads && held.is_forwarded { SENDERS_PATIENCE } else { Duration::ZERO };
            held.proposal.expires + grace <= now
        };
        for expired in self.held.extract_if(.., is_expired) {
            self.bytes -= weight(&expired.proposal.entry);
        }
    }

    /// Those that may go now, with at most one conf change. `judge` is also told how many are ahead.
    pub(super) fn take(
        &mut self,
        leading_term: Option<u64>,
        mut allow_conf_change: bool,
        mut judge: impl FnMut(&Entry, u64) -> Ruling,
    ) -> Vec<Entry> {
        let (mut taken, mut is_waiting) = (Vec::with_capacity(self.held.len()), false);
        self.held.retain_mut(|Held { proposal: Proposal { entry, only_in_term, .. }, .. }| {
            let is_conf_change = entry.r#type() != EntryType::EntryNormal;
            if is_waiting || is_conf_change && !allow_conf_change {
                return true;
            }
            let is_void = only_in_term.is_some() && *only_in_term != leading_term;
            let bytes = weight(entry);
            match if is_void { Ruling::Drop } else { judge(entry, taken.len() as u64) } {
                Ruling::Log => {
                    allow_conf_change &= !is_conf_change;
                    taken.push(std::mem::take(entry));
                }
                Ruling::LogAfter(first) => taken.extend([first, std::mem::take(entry)]),
                Ruling::Drop => {}
                Ruling::Wait => {
                    is_waiting = true;
                    return true;
                }
            }
            self.bytes -= bytes;
            false
        });
        taken
    }
}

/// Cuts `entries` into batches of about `batch_bytes`.
pub(super) fn batches(entries: Vec<Entry>, batch_bytes: u64) -> impl Iterator<Item = Vec<Entry>> {
    let mut entries = entries.into_iter();
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Vec::with_capacity(entries.len()), 0);
        while bytes < batch_bytes
            && let Some(entry) = entries.next()
        {
            bytes += weight(&entry);
            batch.push(entry);
        }
        (!batch.is_empty()).then_some(batch)
    })
}
