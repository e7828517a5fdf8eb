//! What this member checks and notes as leader, for each proposal of any member that it logs.

use std::sync::Arc;
use std::time::Instant;

use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::Entry;

use super::Member;
use super::quota::SpaceInFlight;
use crate::consensus::{Gate, Ruling};
use crate::state::{Payload, decode_entry};

pub(super) struct LogGate {
    member: Arc<Member>,
    space: SpaceInFlight,
}

impl LogGate {
    pub(super) fn new(member: Arc<Member>) -> Self {
        Self { member, space: SpaceInFlight::default() }
    }

    fn logged(&mut self, operation: &Operation, index: u64) {
        if let Operation::LeaseRevoke(revoke) = operation {
            self.member.leases.lock().revocation_logged(revoke.id, index);
        }
        self.space.logged(&self.member.pipeline.gauges, operation, index);
    }
}

impl Gate for LogGate {
    fn begin_term(&mut self, term: u64, unapplied: &mut dyn Iterator<Item = &Entry>) {
        // A deposed leader may have gone on renewing for this long.
        let from = Instant::now() + self.member.config.raft.election_timeout;
        self.member.leases.lock().begin_term(term, from);
        self.space = SpaceInFlight::default();
        for entry in unapplied {
            if let Ok(Payload::Request(_, operation)) = decode_entry(entry) {
                self.logged(&operation, entry.index);
            }
        }
    }

    fn judge(&mut self, proposal: &Entry, index: u64) -> Ruling {
        match decode_entry(proposal) {
            Ok(Payload::ConfChange(change)) => self.member.judge_change_as_leader(&change),
            Ok(Payload::Request(header, operation))
                if self.space.escapes_alarm(&self.member, &operation) =>
            {
                self.member.refuse_proposal(header.id, error::NO_SPACE);
                Ruling::Drop
            }
            Ok(Payload::Request(_, operation)) => {
                let ruling = self.space.judge(&self.member, &operation);
                if matches!(ruling, Ruling::Log) {
                    self.logged(&operation, index);
                }
                ruling
            }
            Ok(Payload::Nothing) | Err(_) => Ruling::Log,
        }
    }
}
