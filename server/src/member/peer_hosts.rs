//! Tells the check of a calling peer's address where the members are.

use std::sync::Arc;

use futures_util::future::join_all;

use super::peers::{Peers, ask_member};
use super::pipeline::Board;
use super::timeouts::Timeouts;
use crate::net::PeerHosts;
use crate::runtime::Runtime;
use crate::state::Membership;

pub(super) fn follow(hosts: &PeerHosts, own_id: u64, membership: &Membership) {
    let members: Vec<_> = membership.members().cloned().collect();
    hosts.follow(own_id, &members, membership.removed().collect());
}

/// A leader that was added while this member was away would be refused for good, since only
/// its own entries name it. So a member that has no leader asks the others whom they know.
pub(super) async fn ask_after_misses(
    hosts: PeerHosts,
    runtime: Runtime,
    board: Arc<Board>,
    peers: Arc<Peers>,
    timeouts: Timeouts,
) {
    let client = &peers.client;
    loop {
        hosts.missed().await;
        if !board.has_leader() {
            let others = board.other_members();
            let lists = join_all(others.iter().map(|other| {
                let ask = |url| async move { client.members(&url).await };
                runtime.timeout(timeouts.request, ask_member(Some(other), ask))
            }));
            let lists = lists.await.into_iter().flatten().flatten();
            let ours = lists.filter(|(cluster_id, _)| *cluster_id == board.cluster_id);
            hosts.take_report(ours.flat_map(|(_, members)| members).collect());
        }
        runtime.sleep(timeouts.election).await;
    }
}
