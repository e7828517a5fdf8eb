use std::time::Duration;

use crate::config::RaftConfig;

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub heartbeat: Duration,
    pub election: Duration,
    /// etcd's: time for a slow disk, and for two elections.
    pub request: Duration,
}

impl From<&RaftConfig> for Timeouts {
    fn from(raft: &RaftConfig) -> Self {
        let (heartbeat, election) = (raft.heartbeat_interval, raft.election_timeout);
        Self { heartbeat, election, request: Duration::from_secs(5) + 2 * election }
    }
}
