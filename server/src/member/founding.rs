//! How a member comes by the mark of its cluster's founding.
//!
//! Founders read it from the log, where all find the same. Others take it from a member that
//! follows the same leader. A cluster that is older than marks gets one from its leader, once every
//! member has said that it has none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::leader::ask_member;
use super::{Member, off_thread};
use crate::bootstrap::auto::protocol::to_json;
use crate::bootstrap::founding;
use crate::consensus::RaftStatus;
use crate::peer::{Founding, Mark};
use crate::state::Membership;

pub(super) const FOUNDING_ROUTE: &str = "founding";

#[derive(Default)]
pub(super) struct MarkSearch {
    is_drawing: AtomicBool,
    saving: Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    founding: Founding,
    is_drawing: bool,
    leader: u64,
    term: u64,
}

fn is_sealed(founding: &Founding) -> bool {
    founding.mark.is_some_and(|mark| mark.seal.is_some())
}

impl Member {
    /// On the apply thread, so that the note is written before a checkpoint passes the entry.
    pub(super) fn seal_founding(&self, request_id: u64) {
        if let Some(Mark { origin, seal: None }) = self.transport.founding().mark {
            let mark = Some(Mark { origin, seal: Some(request_id) });
            self.keep_founding(Founding { mark, ..Founding::default() });
        }
    }

    /// A founder that a snapshot took past that entry has to ask, like any other member.
    pub(super) fn give_up_sealing_if_past(&self, membership: &Membership) {
        let is_unsealed = self.transport.founding().mark.is_some_and(|mark| mark.seal.is_none());
        if is_unsealed && membership.has_introductions() {
            self.keep_founding(Founding::default());
        }
    }

    fn keep_founding(&self, founding: Founding) {
        let _one_at_a_time = self.mark_search.saving.lock();
        if let Err(error) = founding::save(&self.dir, &founding) {
            warn!(%error, "cannot keep the mark of the founding; a restart asks the others for it");
        }
        self.transport.set_founding(founding);
    }

    pub(super) fn report_founding(&self) -> Bytes {
        // Read first, so that a drawing that ends meanwhile shows in the mark.
        let is_drawing = self.mark_search.is_drawing.load(SeqCst);
        let RaftStatus { leader, term } = self.status();
        to_json(&Report { founding: self.transport.founding(), is_drawing, leader, term })
    }

    pub(super) async fn look_for_mark(self: Arc<Self>) {
        while !is_sealed(&self.transport.founding()) {
            // Said before the others are asked, so that two who draw at once see each other.
            self.mark_search.is_drawing.store(self.is_leader(), SeqCst);
            let may_draw =
                self.mark_search.is_drawing.load(SeqCst) && self.linearize().await.is_ok();
            if self.ask_for_mark().await && may_draw {
                info!(
                    "marking this cluster, to keep it apart from any founded with the same flags"
                );
                self.adopt(Founding { mark: Some(Mark::drawn()), ..Founding::default() }).await;
            }
            self.mark_search.is_drawing.store(false, SeqCst);
            tokio::time::sleep(self.config.raft.election_timeout).await;
        }
    }

    /// True if no member has a mark, or is about to.
    pub(super) async fn ask_for_mark(self: &Arc<Self>) -> bool {
        let (status, others) = (self.status(), self.other_members());
        if self.transport.founding().mark.is_some() || status.leader == 0 {
            return false;
        }
        let ask = async |member| {
            let call =
                |url| async move { self.peers.extension(&url, FOUNDING_ROUTE, Bytes::new()).await };
            let answer = ask_member(Some(member), call);
            let answer = tokio::time::timeout(self.config.raft.election_timeout, answer).await;
            let report: Report = serde_json::from_slice(&answer.ok()?.ok()??).ok()?;
            // Another cluster may have taken over a member's URL.
            (RaftStatus { leader: report.leader, term: report.term } == status).then_some(report)
        };
        let reports = join_all(others.iter().map(ask)).await;
        if let Some(known) = reports.iter().flatten().find(|report| is_sealed(&report.founding)) {
            self.adopt(known.founding.clone()).await;
        }
        let has_none = |report: &Report| report.founding.mark.is_none() && !report.is_drawing;
        reports.iter().all(|report| report.as_ref().is_some_and(has_none))
    }

    async fn adopt(self: &Arc<Self>, founding: Founding) {
        let this = self.clone();
        let _stopping = off_thread(move || this.keep_founding(founding)).await;
    }
}
