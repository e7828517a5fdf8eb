//! Keeps what lies outside the state machine in step with it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use quorate_proto::raftpb::ConfChangeType;
use tracing::info;

use super::Member;
use super::lease::LeaseLedger;
use super::pipeline::ApplyObserver;
use crate::metrics;
use crate::state::{Effect, View};

impl ApplyObserver for Member {
    fn effect(&self, effect: Effect) {
        match effect {
            Effect::LeaseGranted { id, ttl } => {
                metrics::LEASES_GRANTED.inc();
                self.leases.lock().timers.grant(id, ttl, Instant::now());
            }
            Effect::LeaseRevoked { id } => {
                metrics::LEASES_REVOKED.inc();
                self.leases.lock().timers.revoke(id);
            }
            Effect::Compacted { revision, hash } => {
                info!(revision, "finished scheduled compaction");
                self.compaction_hashes.remember(revision, hash);
            }
            Effect::ConfChanged { kind, id } => {
                let change = match kind {
                    ConfChangeType::ConfChangeAddNode => "added a voting member",
                    ConfChangeType::ConfChangeAddLearnerNode => "added a learner",
                    ConfChangeType::ConfChangeRemoveNode => "removed a member",
                    ConfChangeType::ConfChangeUpdateNode => "changed a member's peer URLs",
                };
                info!(member = format!("{id:x}"), "{change}");
                self.changes.note_applied();
            }
            Effect::FirstIntroduction { request_id } => self.seal_founding(request_id),
            Effect::Auth(effect) => self.authenticator.observe(&effect),
            Effect::MembershipChanged | Effect::ConfChangeRejected => {}
        }
    }

    fn batch_applied(&self, view: &View) {
        self.authenticator.follow(view.auth());
        self.leases.lock().applied(view.applied_index());
        self.space.follow(view);
        metrics::AUTH_REVISION.set(view.auth().revision() as i64);
        metrics::KEYS.set(view.key_count() as i64);
        metrics::CURRENT_REVISION.set(view.revision());
        metrics::COMPACT_REVISION.set(view.compact_revision().max(0));
    }

    fn members_changed(&self, view: &View) {
        let is_learner = view.membership().get(self.id).is_some_and(|own| own.is_learner);
        self.is_learner.store(is_learner, Relaxed);
        metrics::IS_LEARNER.set(is_learner.into());
        self.follow_peer_hosts(view.membership());
        self.give_up_sealing_if_past(view.membership());
        self.follow_cluster_version(view.membership());
    }

    fn state_replaced(&self, view: &View) {
        self.authenticator.follow_snapshot(view.auth());
        *self.leases.lock() = LeaseLedger::of(view);
        self.space.inherit(view);
        self.space.note_snapshot();
    }
}
