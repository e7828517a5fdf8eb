//! HashKV, and the checks that compare it between members.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{AlarmType, HashKvResponse};
use tokio::sync::Notify;
use tracing::{error, info};

use super::leader::ask_member;
use super::{Member, request_timeout, scan_in_turn};
use crate::background;
use crate::service::RpcResult;
use crate::state::{CompactionHash, KvHash};

/// As many as etcd remembers.
const REMEMBERED_COMPACTIONS: usize = 10;

type LazyHash = Arc<LazyLock<KvHash, Box<dyn FnOnce() -> KvHash + Send>>>;

/// What HashKV answers at the revisions of the last compactions: the history just before each.
#[derive(Default)]
pub(super) struct CompactionHashes {
    recent: Mutex<VecDeque<(i64, LazyHash)>>,
    added: Notify,
}

impl CompactionHashes {
    pub(super) fn remember(&self, revision: i64, hash: CompactionHash) {
        let mut recent = self.recent.lock();
        if recent.len() == REMEMBERED_COMPACTIONS {
            recent.pop_front();
        }
        recent.push_back((
            revision,
            Arc::new(LazyLock::new(Box::new(|| hash.compute(background::give_way)))),
        ));
        self.added.notify_one();
    }

    fn at(&self, revision: i64) -> Option<LazyHash> {
        self.recent.lock().iter().find(|(at, _)| *at == revision).map(|(_, hash)| hash.clone())
    }
}

impl Member {
    /// Until it is computed, each hash keeps the compacted history in memory.
    pub(super) async fn compute_compaction_hashes(self: Arc<Self>) {
        loop {
            self.compaction_hashes.added.notified().await;
            let recent = self.compaction_hashes.recent.lock().clone();
            let compute = move || recent.iter().for_each(|(_, hash)| _ = LazyLock::force(hash));
            let _computed_on_demand_otherwise = scan_in_turn("hash", compute).await;
        }
    }

    pub(super) async fn hash_history(&self, revision: i64) -> RpcResult<HashKvResponse> {
        let view = self.views.current().await;
        let header = Some(self.header(view.revision()));
        let remembered = self.compaction_hashes.at(revision);
        let hashed = move || {
            remembered
                .map_or_else(|| view.hash_kv(revision, background::give_way), |hash| Ok(**hash))
        };
        let KvHash { hash, compact_revision, revision } = scan_in_turn("hash", hashed).await??;
        Ok(HashKvResponse { header, hash, compact_revision, hash_revision: revision })
    }

    /// The members that agree with this one at `revision`, and those that differ. One that does not
    /// answer, or has compacted to another point, is in neither.
    async fn compare_hashes(&self, revision: i64) -> RpcResult<(usize, Vec<(u64, u32)>)> {
        let own = self.hash_history(revision).await?;
        let (revision, others) = (own.hash_revision, self.other_members());
        let ask = others.iter().map(|member| async move {
            let hash = ask_member(Some(member), |url| async move {
                self.peers.hash_kv(&url, self.cluster_id, revision).await
            });
            let theirs =
                tokio::time::timeout(request_timeout(&self.config), hash).await.ok()?.ok()?;
            (theirs.compact_revision == own.compact_revision).then_some((member.id, theirs.hash))
        });
        let (agreeing, differing): (Vec<_>, Vec<_>) =
            join_all(ask).await.into_iter().flatten().partition(|&(_, hash)| hash == own.hash);
        for (id, hash) in &differing {
            let member = format!("{id:x}");
            error!(
                member,
                revision,
                hash,
                own_hash = own.hash,
                "a member's data differs from this one's"
            );
        }
        Ok((agreeing.len(), differing))
    }

    /// `InitialCorruptCheck`.
    pub(super) async fn check_at_start(&self) -> Result<(), String> {
        match self.compare_hashes(0).await.map_err(|error| error.to_string())? {
            (compared, differing) if differing.is_empty() => {
                info!(compared, "initial corruption checking passed; no corruption");
                Ok(())
            }
            _ => Err(format!(
                "{:x} found data inconsistency with peers. {}",
                self.id,
                quorate_wal::RECOVERY_ADVICE
            )),
        }
    }

    /// Compares the current hashes, or those of the last compaction.
    pub(super) async fn check_periodically(
        self: Arc<Self>,
        interval: Duration,
        of_compaction: bool,
    ) {
        loop {
            tokio::time::sleep(interval).await;
            let last_compaction = self.compaction_hashes.recent.lock().back().map(|(at, _)| *at);
            let revision = if of_compaction { last_compaction } else { Some(0) };
            if let Some(revision) = revision.filter(|_| self.is_leader())
                && let Ok((agreeing, differing)) = self.compare_hashes(revision).await
            {
                let members = self.membership().members().len();
                for id in culprits(self.id, agreeing, &differing, members) {
                    // The next check raises it, if this fails.
                    let _ = self.set_alarm(AlarmAction::Activate, AlarmType::Corrupt, id).await;
                }
            }
        }
    }
}

/// Those who differ from a majority. Without one, 0, which stands for the whole cluster.
fn culprits(own_id: u64, agreeing: usize, differing: &[(u64, u32)], members: usize) -> Vec<u64> {
    let is_majority = |count: usize| count > members / 2;
    let held_by = |hash: u32| differing.iter().filter(|(_, other)| *other == hash).count();
    let others_than = |hash: Option<u32>| {
        differing.iter().filter(move |(_, other)| Some(*other) != hash).map(|(id, _)| *id)
    };
    if differing.is_empty() || is_majority(agreeing + 1) {
        return others_than(None).collect();
    }
    match differing.iter().find(|(_, hash)| is_majority(held_by(*hash))) {
        Some((_, right)) => others_than(Some(*right)).chain([own_id]).collect(),
        None => vec![0],
    }
}

#[cfg(test)]
mod tests {
    use super::culprits;

    #[test]
    fn the_minority_is_blamed() {
        assert_eq!(culprits(1, 0, &[], 3), [0; 0]);
        assert_eq!(culprits(1, 1, &[(3, 7)], 3), [3]);
        assert_eq!(culprits(1, 0, &[(2, 7), (3, 7)], 3), [1]);
        assert_eq!(culprits(1, 0, &[(2, 7), (3, 8)], 3), [0]);
    }
}
