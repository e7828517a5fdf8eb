//! What the v2 API needs from a member beyond its v3 service.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Member;
use crate::v2::{V2Host, V2Status};

impl V2Host for Member {
    fn status(&self) -> V2Status {
        let status = self.board.status();
        V2Status {
            cluster_id: self.board.cluster_id,
            member_id: self.board.id,
            leader: status.leader,
            leader_since: self.monitor.leader_since(),
            raft_index: self.board.applied_index(),
            raft_term: status.term,
            auth_enabled: self.board.auth().enabled(),
        }
    }

    fn check_keys_allowed(&self) -> BoxFuture<'_, Result<(), String>> {
        let verdict = self.versions.etcd_member().map_or(Ok(()), |etcd| {
            Err(format!(
                "member {} ({:x}) is etcd, whose v2 store is separate from quorate's; v2 keys are \
                 served once every member is quorate",
                etcd.name, etcd.id
            ))
        });
        async { verdict }.boxed()
    }
}
