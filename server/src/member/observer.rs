//! From the stages to the concerns that follow them, and back with what the gate asks.

use std::sync::Arc;
use std::time::Instant;

use quorate_proto::raftpb::{ConfChangeType, Entry};
use tracing::info;

use super::pipeline::Observer;
use super::{Member, peer_hosts, refusals};
use crate::metrics;
use crate::replica::gate::{Facts, Output};
use crate::replica::leases::Resignation;
use crate::replica::members::RollCall;
use crate::replica::quota::{SpaceFacts, Usage};
use crate::state::{Effect, View};

impl Observer for Member {
    fn effect(&self, effect: Effect) {
        let leases = &self.leases.keeper.machine;
        self.quota.observe(&effect);
        match effect {
            Effect::LeaseGranted { id, ttl } => {
                metrics::LEASES_GRANTED.inc();
                leases.lock().granted(id, ttl, self.runtime.now());
                self.leases.owners.lock().granted(id);
            }
            Effect::LeaseRevoked { id } => {
                metrics::LEASES_REVOKED.inc();
                leases.lock().revoked(id);
                self.leases.owners.lock().revoked(id);
            }
            Effect::Compacted { revision, hash } => {
                info!(revision, "finished scheduled compaction");
                self.integrity.remember_compaction(revision, hash);
            }
            Effect::ConfChanged { kind, id } => {
                let change = match kind {
                    ConfChangeType::ConfChangeAddNode => "added a voting member",
                    ConfChangeType::ConfChangeAddLearnerNode => "added a learner",
                    ConfChangeType::ConfChangeRemoveNode => "removed a member",
                    ConfChangeType::ConfChangeUpdateNode => "changed a member's peer URLs",
                };
                info!(member = format!("{id:x}"), "{change}");
                self.members.note_change();
            }
            Effect::FirstIntroduction { request_id } => self.mark.seal(request_id),
            Effect::Auth(effect) => self.access.authenticator.observe(&effect),
            Effect::SpaceAlarmRaised { .. }
            | Effect::RanOutOfSpace { .. }
            | Effect::MembershipChanged
            | Effect::ConfChangeRejected => {}
        }
    }

    fn batch_applied(&self, view: &View) {
        self.leases.keeper.machine.lock().applied(view.applied_index());
        self.quota.follow(view);
        self.trail.iter().for_each(|trail| trail.note(view, self.runtime.wall_time().into()));
    }

    fn members_changed(&self, view: &View) {
        peer_hosts::follow(&self.peer_hosts, self.board.id, view.membership());
        self.mark.follow(view.membership());
        self.versions.follow(view.membership());
    }

    fn state_replaced(&self, view: &View) {
        self.access.authenticator.follow_snapshot(&self.board.auth(), view.auth());
        self.leases.keeper.machine.lock().inherit(view, self.runtime.now());
        self.leases.owners.lock().inherit(view);
        self.quota.inherit(view, true);
        self.trail.iter().for_each(|trail| trail.note_snapshot());
    }

    fn gate_passed(&self, output: Output) {
        let leases = &self.leases.keeper.machine;
        let (request_id, refusal) = match output {
            Output::TermBegan(term) => return leases.lock().begin_term(term, self.runtime.now()),
            Output::RevocationLogged { lease, index } => {
                return leases.lock().revocation_logged(lease, index);
            }
            Output::ChangeRefused { request_id, refusal } => {
                self.members.log_refusal(&refusal);
                (request_id, refusal)
            }
            Output::WriteRefused { request_id, refusal } => (request_id, refusal),
        };
        refusals::announce(&self.log, &self.peers, request_id, refusal);
    }

    fn resigning(&self, resignation: Resignation) {
        self.leases.keeper.machine.lock().resigning(resignation);
    }
}

impl Facts for Member {
    fn roll_call(&self) -> RollCall {
        self.peers.roll_call()
    }

    fn last_change_of_members(&self) -> Option<Instant> {
        self.members.last_change()
    }

    fn may_have_etcd_3_4(&self) -> bool {
        self.versions.may_have_etcd_3_4()
    }
}

impl SpaceFacts for Member {
    fn applied_index(&self) -> u64 {
        self.board.applied_index()
    }

    fn await_apply(&self) -> u64 {
        self.log.poll_after_apply()
    }

    fn usage(&self) -> Usage {
        self.board.usage()
    }

    fn view(&self) -> Option<Arc<View>> {
        self.board.views.try_current()
    }

    fn run_out_of_space(&self, view: &View) -> Entry {
        self.log.quota_alarm_entry(self.quota.run_out(view))
    }
}
