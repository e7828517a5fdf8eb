//! Keeps the mark of the cluster's founding, and asks the others for it if there is none.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tracing::{info, warn};

use super::peers::{Peers, ask_member};
use super::pipeline::{Board, Log};
use crate::bootstrap::auto::protocol::to_json;
use crate::bootstrap::founding::save;
use crate::consensus::RaftStatus;
use crate::disk::DataDir;
use crate::replica::founding::{Finding, Founding, Mark, Report, weigh};
use crate::runtime::Runtime;
use crate::state::Membership;

pub(super) const FOUNDING_ROUTE: &str = "founding";

pub(super) struct FoundingMark {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    peers: Arc<Peers>,
    dir: Arc<DataDir>,
    election_timeout: Duration,
    /// Held from before the others are asked until a mark is kept, so that nobody draws meanwhile.
    attempt: Arc<tokio::sync::Mutex<()>>,
    saving: Mutex<()>,
}

impl FoundingMark {
    pub(super) fn new(
        (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
        peers: Arc<Peers>,
        dir: Arc<DataDir>,
        election_timeout: Duration,
    ) -> Self {
        let (attempt, saving) = Default::default();
        Self { runtime, board, log, peers, dir, election_timeout, attempt, saving }
    }

    fn founding(&self) -> Founding {
        self.peers.handshake().founding()
    }

    /// On the apply thread, so that the note is written before a checkpoint passes the entry.
    pub(super) fn seal(&self, request_id: u64) {
        if let Some(sealed) = self.founding().sealed_by(request_id) {
            self.keep(sealed);
        }
    }

    pub(super) fn follow(&self, membership: &Membership) {
        if self.founding().has_missed_seal(membership) {
            self.keep(Founding::default());
        }
    }

    fn keep(&self, founding: Founding) {
        let _one_at_a_time = self.saving.lock();
        if let Err(error) = save(&self.dir, &founding) {
            warn!(%error, "cannot keep the mark of the founding; a restart asks the others for it");
        }
        self.peers.handshake().set_founding(founding);
    }

    pub(super) fn report(&self) -> Bytes {
        // Read first, so that an attempt that ends meanwhile shows in the mark.
        let is_drawing = self.attempt.try_lock().is_err();
        let RaftStatus { leader, term } = self.board.status();
        to_json(&Report { founding: self.founding(), is_drawing, leader, term })
    }

    pub(super) async fn search(self: Arc<Self>) {
        while !self.founding().is_sealed() {
            self.find_or_draw().await;
            self.runtime.sleep(self.election_timeout).await;
        }
    }

    pub(super) async fn find_or_draw(self: &Arc<Self>) {
        let Ok(attempt) = self.attempt.clone().try_lock_owned() else {
            // The one under way does as well.
            return drop(self.attempt.lock().await);
        };
        let is_worth_asking = self.founding().mark.is_none() && self.board.has_leader();
        // A removed member may still answer, with a mark that the leader never heard of.
        if !is_worth_asking || self.log.linearize().await.is_err() {
            return;
        }
        let (status, others) = (self.board.status(), self.board.other_members());
        let ask = async |member| {
            let call = |url| async move {
                self.peers.client.extension(&url, FOUNDING_ROUTE, Bytes::new()).await
            };
            let answer =
                self.runtime.timeout(self.election_timeout, ask_member(Some(member), call));
            serde_json::from_slice(&answer.await.ok()?.ok()??).ok()
        };
        match weigh(join_all(others.iter().map(ask)).await, status) {
            Finding::Sealed(founding) => self.adopt(founding, attempt).await,
            Finding::Unmarked if status.leader == self.peers.handshake().member_id => {
                info!(
                    "marking this cluster, to keep it apart from any founded with the same flags"
                );
                self.adopt(Founding::marked(Mark::drawn(self.runtime.random())), attempt).await;
            }
            Finding::Unmarked | Finding::Unknown => {}
        }
    }

    async fn adopt(self: &Arc<Self>, founding: Founding, attempt: OwnedMutexGuard<()>) {
        let this = self.clone();
        let keep = move || {
            this.keep(founding);
            drop(attempt);
        };
        let _stopping = self.runtime.off_thread(keep).await;
    }
}
