//! Tells the check of a calling peer's address where the members are.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::leader::ask_member;
use super::{Member, request_timeout};
use crate::state::Membership;

impl Member {
    pub(super) fn follow_peer_hosts(&self, membership: &Membership) {
        let members: Vec<_> = membership.members().cloned().collect();
        self.peer_hosts.follow(self.id, &members, membership.removed().collect());
    }

    /// A leader that was added while this member was away would be refused for good, since only
    /// its own entries name it. So a member that has no leader asks the others whom they know.
    pub(super) async fn ask_for_peer_hosts(self: Arc<Self>) {
        loop {
            self.peer_hosts.missed().await;
            if self.status().leader == 0 {
                let others = self.other_members();
                let lists = join_all(others.iter().map(|other| {
                    let ask = |url| {
                        let peers = &self.peers;
                        async move { peers.members(&url).await }
                    };
                    timeout(request_timeout(&self.config), ask_member(Some(other), ask))
                }));
                let lists = lists.await.into_iter().flatten().flatten();
                let ours = lists.filter(|(cluster_id, _)| *cluster_id == self.cluster_id);
                self.peer_hosts.take_report(ours.flat_map(|(_, members)| members).collect());
            }
            sleep(self.config.raft.election_timeout).await;
        }
    }
}
