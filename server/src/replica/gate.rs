//! What a leader checks and notes for each proposal that it logs, whichever member made it.

use std::time::Instant;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::Entry;
use quorate_proto::{RpcError, error};

use super::members::{ChangeRules, RollCall};
use super::quota::{Limit, SpaceFacts, SpaceInFlight};
use crate::consensus::{Gate, Ruling};
use crate::state::{Payload, decode_entry};

/// What the rest of the member has published. It may move on between two questions.
pub(crate) trait Facts: SpaceFacts {
    fn roll_call(&self) -> RollCall;
    fn last_change_of_members(&self) -> Option<Instant>;
    fn may_have_etcd_3_4(&self) -> bool;
}

pub(crate) enum Output {
    TermBegan(u64),
    RevocationLogged { lease: i64, index: u64 },
    ChangeRefused { request_id: u64, refusal: RpcError },
    WriteRefused { request_id: u64, refusal: RpcError },
}

pub(crate) struct LogGate {
    changes: ChangeRules,
    limit: Limit,
    space: SpaceInFlight,
}

impl LogGate {
    pub(crate) fn new(changes: ChangeRules, limit: Limit) -> Self {
        Self { changes, limit, space: SpaceInFlight::new(limit) }
    }

    pub(super) fn at<'a>(
        &'a mut self,
        now: Instant,
        facts: &'a dyn Facts,
        out: &'a mut dyn FnMut(Output),
    ) -> impl Gate {
        Sitting { gate: self, now, facts, out }
    }
}

/// The gate for the length of one poll of consensus.
struct Sitting<'a> {
    gate: &'a mut LogGate,
    now: Instant,
    facts: &'a dyn Facts,
    out: &'a mut dyn FnMut(Output),
}

impl Sitting<'_> {
    fn logged(&mut self, operation: &Operation, index: u64) {
        if let Operation::LeaseRevoke(revoke) = operation {
            (self.out)(Output::RevocationLogged { lease: revoke.id, index });
        }
        self.gate.space.logged(operation, index, self.facts.usage());
    }
}

impl Gate for Sitting<'_> {
    fn begin_term(&mut self, term: u64, unapplied: &mut dyn Iterator<Item = &Entry>) {
        (self.out)(Output::TermBegan(term));
        self.gate.space = SpaceInFlight::new(self.gate.limit);
        for entry in unapplied {
            if let Ok(Payload::Request(_, operation)) = decode_entry(entry) {
                self.logged(&operation, entry.index);
            }
        }
    }

    fn judge(&mut self, proposal: &Entry, index: u64) -> Ruling {
        let (LogGate { changes, space, .. }, facts) = (&mut *self.gate, self.facts);
        match decode_entry(proposal) {
            Ok(Payload::ConfChange(change)) => {
                let last_change = facts.last_change_of_members();
                let verdict =
                    changes.judge_as_leader(&change, &facts.roll_call(), last_change, self.now);
                let Err(refusal) = verdict else { return Ruling::Log };
                (self.out)(Output::ChangeRefused { request_id: change.id, refusal });
                Ruling::Drop
            }
            Ok(Payload::Request(header, operation))
                if space.may_escape_alarm(&operation) && facts.may_have_etcd_3_4() =>
            {
                (self.out)(Output::WriteRefused {
                    request_id: header.id,
                    refusal: error::NO_SPACE,
                });
                Ruling::Drop
            }
            Ok(Payload::Request(_, operation)) => {
                let ruling = space.judge(&operation, facts, self.now);
                if matches!(ruling, Ruling::Log) {
                    self.logged(&operation, index);
                }
                ruling
            }
            Ok(Payload::Nothing) | Err(_) => Ruling::Log,
        }
    }
}
