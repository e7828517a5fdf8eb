use std::time::SystemTime;

use futures_util::future::BoxFuture;

/// What the v2 view needs to know that the v3 service does not tell.
pub(crate) trait V2Host: Send + Sync + 'static {
    /// Called for every v2 request, so it should be cheap.
    fn status(&self) -> V2Status;

    /// `Err` says why v2 keys cannot be served now: a member of this cluster is etcd.
    fn check_keys_allowed(&self) -> BoxFuture<'_, Result<(), String>>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct V2Status {
    pub cluster_id: u64,
    pub member_id: u64,
    /// Zero while there is none.
    pub leader: u64,
    /// When this member first saw the present leader.
    pub leader_since: SystemTime,
    /// The applied index: a read that follows sees every entry up to it.
    pub raft_index: u64,
    pub raft_term: u64,
    pub auth_enabled: bool,
}
