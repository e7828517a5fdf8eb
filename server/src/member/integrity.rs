//! Hashes, and the checks that compare them between members.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{AlarmType, HashKvResponse, HashResponse};
use tokio::sync::Notify;
use tracing::{error, info};

use super::peers::{Peers, ask_member};
use super::pipeline::{Board, Log};
use super::quota::alarm;
use crate::background::give_way;
use crate::metrics::CallClock;
use crate::replica::integrity::Comparison;
use crate::runtime::Runtime;
use crate::service::{Party, RpcResult, Work};
use crate::state::{CompactionHash, KvHash, View};

/// As many as etcd remembers.
const REMEMBERED_COMPACTIONS: usize = 10;

type LazyHash = Arc<LazyLock<KvHash, Box<dyn FnOnce() -> KvHash + Send>>>;

/// A pass over all the data. Any number may be asked for; few run at once.
pub(super) async fn scan<T: Send + 'static>(
    party: &Party,
    pass: impl FnOnce() -> T + Send + 'static,
) -> RpcResult<T> {
    CallClock::current().pause_during(party.run(Work::Hashes, |_| pass())).await
}

pub(super) struct Integrity {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    peers: Arc<Peers>,
    request_timeout: Duration,
    /// What HashKV answers at the revisions of the last compactions: the history just before each.
    compactions: Mutex<VecDeque<(i64, LazyHash)>>,
    compacted: Notify,
}

impl Integrity {
    pub(super) fn new(
        (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
        peers: Arc<Peers>,
        request_timeout: Duration,
    ) -> Self {
        let (compactions, compacted) = Default::default();
        Self { runtime, board, log, peers, request_timeout, compactions, compacted }
    }

    pub(super) fn remember_compaction(&self, revision: i64, hash: CompactionHash) {
        let mut recent = self.compactions.lock();
        if recent.len() == REMEMBERED_COMPACTIONS {
            recent.pop_front();
        }
        recent.push_back((revision, Arc::new(LazyLock::new(Box::new(|| hash.compute(give_way))))));
        self.compacted.notify_one();
    }

    /// Until it is computed, each hash keeps the compacted history in memory.
    pub(super) async fn compute_compaction_hashes(self: Arc<Self>) {
        loop {
            self.compacted.notified().await;
            let recent = self.compactions.lock().clone();
            let compute = move || recent.iter().for_each(|(_, hash)| _ = LazyLock::force(hash));
            let _computed_on_demand_otherwise = scan(&self.log.own_party, compute).await;
        }
    }

    pub(super) async fn hash_all(&self, party: &Party) -> RpcResult<HashResponse> {
        let view = self.board.views.current().await;
        let header = Some(self.board.header(view.revision()));
        Ok(HashResponse { header, hash: scan(party, move || view.hash(give_way)).await? })
    }

    pub(super) async fn hash_history(
        &self,
        party: &Party,
        revision: i64,
    ) -> RpcResult<HashKvResponse> {
        let view = self.board.views.current().await;
        let header = Some(self.board.header(view.revision()));
        let KvHash { hash, compact_revision, revision, .. } =
            self.hash_of(party, view, revision).await?;
        Ok(HashKvResponse { header, hash, compact_revision, hash_revision: revision })
    }

    async fn hash_of(&self, party: &Party, view: Arc<View>, revision: i64) -> RpcResult<KvHash> {
        let remembered = self.compactions.lock().iter().find(|(at, _)| *at == revision).cloned();
        let hashed = move || {
            remembered.map_or_else(|| view.hash_kv(revision, give_way), |(_, hash)| Ok(**hash))
        };
        scan(party, hashed).await?
    }

    /// With the members that answer.
    async fn compare(&self, revision: i64) -> RpcResult<Comparison> {
        let own =
            self.hash_of(&self.log.own_party, self.board.views.current().await, revision).await?;
        let (revision, others) = (own.revision, self.board.other_members());
        let ask = others.iter().map(|member| async move {
            let hash = ask_member(Some(member), |url| async move {
                self.peers.client.hash_kv(&url, self.board.cluster_id, revision).await
            });
            Some((member.id, self.runtime.timeout(self.request_timeout, hash).await.ok()?.ok()?))
        });
        let comparison = Comparison::of(&own, join_all(ask).await.into_iter().flatten());
        for (id, hash) in &comparison.differing {
            let (member, own_hash) = (format!("{id:x}"), own.hash);
            error!(member, revision, hash, own_hash, "a member's data differs from this one's");
        }
        Ok(comparison)
    }

    /// `InitialCorruptCheck`.
    pub(super) async fn check_at_start(&self) -> Result<(), String> {
        let Comparison { agreeing, differing } =
            self.compare(0).await.map_err(|error| error.to_string())?;
        if !differing.is_empty() {
            let (id, advice) = (self.board.id, quorate_wal::RECOVERY_ADVICE);
            return Err(format!("{id:x} found data inconsistency with peers. {advice}"));
        }
        info!(compared = agreeing, "initial corruption checking passed; no corruption");
        Ok(())
    }

    /// Compares the current hashes, or those of the last compaction.
    pub(super) async fn check_periodically(
        self: Arc<Self>,
        interval: Duration,
        of_compaction: bool,
    ) {
        loop {
            self.runtime.sleep(interval).await;
            let last_compaction = self.compactions.lock().back().map(|(at, _)| *at);
            let revision = if of_compaction { last_compaction } else { Some(0) };
            if let Some(revision) = revision.filter(|_| self.board.is_leader())
                && let Ok(comparison) = self.compare(revision).await
            {
                let members = self.board.membership().members().len();
                for id in comparison.culprits(self.board.id, members) {
                    let raise = alarm(AlarmAction::Activate, AlarmType::Corrupt, id);
                    let _raised_by_the_next_check_otherwise =
                        self.log.propose_own(None, raise).await;
                }
            }
        }
    }
}
