//! The service as a member answers it: from its own copy of the state, kept in step through raft.

mod auth;
mod cluster;
mod compactor;
mod concurrency;
mod corruption;
mod dispatch;
mod founding;
mod gate;
mod kv;
mod large_reads;
mod leader;
mod lease;
mod lifecycle;
mod maintenance;
mod monitor;
mod observer;
mod peer_host;
mod peer_hosts;
mod pipeline;
mod quota;
pub(crate) mod reconfig;
mod refusals;
mod self_join;
mod strict_check;
mod v2_host;
mod version;
mod views;
mod watch;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use prost::Message;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{InternalRaftRequest, ResponseHeader};
use quorate_proto::raftpb::EntryType;
use quorate_proto::{MemberInfo, error};
use tokio::sync::watch as signal;
use tokio_util::sync::CancellationToken;

use crate::background;
use crate::config::Config;
use crate::consensus::RaftStatus;
use crate::disk::DataDir;
use crate::metrics::CallClock;
use crate::net::PeerHosts;
use crate::peer::{PeerClient, Transport};
use crate::service::{Reply, RpcResult};
use crate::state::auth::Identity;
use crate::state::{Body, Membership, Outcome};
pub(crate) use auth::Authenticator;
pub(crate) use lifecycle::{RunningMember, local_rules};
pub(crate) use pipeline::Halt;
use pipeline::Pipeline;
pub(crate) use version::remember_joined_version;
pub(crate) use views::{ViewChanges, Views};
#[cfg(test)]
pub(crate) use {lease::LeaseTimers, lease::Renewal, pipeline::append_write};

/// A reply up to this size is encoded at once; a larger one as the client reads it.
const WHOLE_REPLY_BYTES: usize = 64 << 10;

pub(crate) struct Member {
    this: Weak<Self>,
    id: u64,
    cluster_id: u64,
    config: Arc<Config>,
    dir: Arc<DataDir>,
    pipeline: Arc<Pipeline>,
    views: Views,
    transport: Transport,
    peers: PeerClient,
    peer_hosts: PeerHosts,
    /// For work that the raft thread gives rise to, and must not do.
    chores: tokio::runtime::Handle,
    authenticator: auth::Authenticator,
    leases: Mutex<lease::LeaseLedger>,
    /// Held while their times go to a successor, so that a member does not stop in the middle.
    lease_handover: tokio::sync::Mutex<()>,
    compaction_hashes: corruption::CompactionHashes,
    versions: version::Versions,
    /// Permits one snapshot to be received at a time, since each takes a state's worth of memory.
    snapshot_slot: tokio::sync::Semaphore,
    large_reads: large_reads::LargeReads,
    space: quota::SpaceAlarms,
    changes: strict_check::MemberChanges,
    mark_search: founding::MarkSearch,
    is_learner: AtomicBool,
    /// True once there has been no leader for long enough to give up on one.
    is_leaderless: signal::Sender<bool>,
    leader_since: Mutex<SystemTime>,
    stopping: CancellationToken,
}

impl Member {
    fn header(&self, revision: i64) -> ResponseHeader {
        ResponseHeader {
            cluster_id: self.cluster_id,
            member_id: self.id,
            revision,
            raft_term: self.pipeline.term(),
        }
    }

    async fn current_header(&self) -> ResponseHeader {
        self.header(self.views.current().await.revision())
    }

    fn raft_status(&self) -> signal::Receiver<RaftStatus> {
        self.pipeline.status.subscribe()
    }

    fn status(&self) -> RaftStatus {
        *self.pipeline.status.borrow()
    }

    fn is_leader(&self) -> bool {
        self.status().leader == self.id
    }

    fn leading_term(&self) -> RpcResult<u64> {
        let RaftStatus { leader, term } = self.status();
        if leader == self.id { Ok(term) } else { Err(error::NOT_LEADER) }
    }

    fn membership(&self) -> Membership {
        self.pipeline.membership.borrow().1.clone()
    }

    pub(crate) fn other_members(&self) -> Vec<MemberInfo> {
        self.membership().members().filter(|member| member.id != self.id).cloned().collect()
    }

    async fn linearize(&self) -> RpcResult<()> {
        self.pipeline.linearize().await
    }

    async fn propose(&self, operation: Operation, who: &Identity) -> RpcResult<Outcome> {
        let (id, payload) = self.encode(operation, who);
        if payload.len() > self.config.limits.max_request_bytes {
            return Err(error::REQUEST_TOO_LARGE);
        }
        self.pipeline.submit(id, EntryType::EntryNormal, payload, None).await
    }

    async fn propose_own(
        &self,
        only_in_term: Option<u64>,
        operation: Operation,
    ) -> RpcResult<Outcome> {
        let (id, payload) = self.encode_own(operation);
        self.pipeline.submit(id, EntryType::EntryNormal, payload, only_in_term).await
    }

    /// For the member's own proposals, which have every permission.
    fn encode_own(&self, operation: Operation) -> (u64, Vec<u8>) {
        self.encode(operation, &Identity::root(&self.authenticator.latest()))
    }

    /// A new request ID, and the payload of an entry that carries it.
    fn encode(&self, operation: Operation, who: &Identity) -> (u64, Vec<u8>) {
        let id = self.pipeline.next_request_id();
        let header = Some(who.header(id));
        (id, InternalRaftRequest { header, id: 0, operation: Some(operation) }.encode_to_vec())
    }

    fn reply(&self, outcome: Outcome) -> Reply {
        reply_with(self.header(outcome.revision), outcome.body)
    }
}

fn reply_with(header: ResponseHeader, body: Body) -> Reply {
    let (len, pieces) = Outcome { revision: header.revision, body }.encode(header);
    reply_in_pieces(len, pieces)
}

fn reply_in_pieces(
    len: usize,
    mut pieces: impl Iterator<Item = bytes::Bytes> + Send + 'static,
) -> Reply {
    let first = if len <= WHOLE_REPLY_BYTES { pieces.next() } else { None };
    match first {
        Some(whole) if whole.len() == len => Reply::Whole(whole),
        first => Reply::Pieces { len, pieces: Box::new(first.into_iter().chain(pieces)) },
    }
}

/// etcd's: time for a slow disk, and for two elections.
fn request_timeout(config: &Config) -> Duration {
    Duration::from_secs(5) + 2 * config.raft.election_timeout
}

/// Runs work that would hold up a runtime's other tasks.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> RpcResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| error::STOPPED)
}

/// Like `off_thread`, for work that can wait while requests need the processor.
async fn in_background<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> RpcResult<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    background::spawn(name, || drop(done.send(work()))).map_err(|_| error::TOO_MANY_REQUESTS)?;
    result.await.map_err(|_| error::STOPPED)
}

/// Like `in_background`, for a pass over all the data. Any number may be asked for; few run at once.
async fn scan_in_turn<T: Send + 'static>(
    name: &str,
    scan: impl FnOnce() -> T + Send + 'static,
) -> RpcResult<T> {
    static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
    let in_turn = async {
        let turn = TURNS.acquire().await.map_err(|_| error::STOPPED)?;
        let scan = move || {
            let _turn = turn;
            scan()
        };
        in_background(name, scan).await
    };
    CallClock::current().pause_during(in_turn).await
}
