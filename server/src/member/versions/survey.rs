//! Asking the other members what they run.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::MemberInfo;
use semver::Version;

use super::Versions;
use crate::member::peers::ask_member;
use crate::replica::versions::{Sighting, decided};

/// A peer route that only quorate answers.
pub(in crate::member) const HELLO_ROUTE: &str = "hello";

const FOUNDER_POLL: Duration = Duration::from_millis(20);

impl Versions {
    pub(super) async fn survey(&self, patience: Duration) {
        let others = self.board.other_members();
        let seen = join_all(others.iter().map(|member| self.sight(member, patience))).await;
        let asked: Vec<_> = others.iter().map(|member| member.id).collect();
        self.choice.lock().sighted(&asked, seen.into_iter().flatten());
        let membership = self.board.membership();
        if decided(&membership).is_none() {
            self.follow(&membership);
        }
    }

    async fn sight(&self, member: &MemberInfo, patience: Duration) -> Option<(u64, Sighting)> {
        let client = &self.peers.client;
        let ask = ask_member(Some(member), |url| async move {
            let version = client.version(&url).await?.server;
            Ok((version, client.extension(&url, HELLO_ROUTE, Bytes::new()).await?.is_none()))
        });
        let (version, is_etcd) = self.runtime.timeout(patience, ask).await.ok()?.ok()?;
        Some((member.id, Sighting { version: version.parse().ok()?, is_etcd }))
    }

    pub(super) async fn wait_for_founders(&self) {
        let (runtime, timeouts) = (&self.runtime, self.timeouts);
        let mut leaderless_at = runtime.now();
        loop {
            // Looking a member's name up may alone take longer than an election timeout.
            self.survey(runtime.since(leaderless_at).clamp(timeouts.election, timeouts.request))
                .await;
            if !self.board.has_leader() {
                leaderless_at = runtime.now();
            }
            let (roll, led_for) = (self.peers.roll_call(), runtime.since(leaderless_at));
            if self.choice.lock().has_seen_enough(&roll, led_for, timeouts.election) {
                return;
            }
            runtime.sleep(FOUNDER_POLL.max(led_for / 4)).await;
        }
    }

    /// Asks afresh.
    pub(super) async fn check_all_can_run(&self, minor: &Version) -> Result<(), String> {
        for member in self.board.other_members() {
            let name = format!("member {} ({:x})", member.name, member.id);
            let seen = self.sight(&member, self.timeouts.election).await;
            let (_, seen) = seen.ok_or(format!("{name} does not answer"))?;
            if !seen.can_run(minor) {
                return Err(format!(
                    "{name} is etcd {}; replace or upgrade it first",
                    seen.version
                ));
            }
        }
        Ok(())
    }
}
