//! The other members: who is connected, and calls to one, to all, or to whichever leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use quorate_proto::{MemberInfo, error};
use tracing::debug;

use super::pipeline::Board;
use crate::net::Url;
use crate::peer::{Handshake, Links, PeerClient, PeerError};
use crate::replica::members::RollCall;
use crate::runtime::Runtime;
use crate::service::RpcResult;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// When a call is made again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeat {
    /// For one that writes nothing: after any failure, and as soon as the leader changes.
    Freely,
    /// For a write: only if it certainly had no effect.
    IfNotTaken,
}

pub(super) struct Peers {
    runtime: Runtime,
    board: Arc<Board>,
    links: Arc<dyn Links>,
    pub client: PeerClient,
    request_timeout: Duration,
}

impl Peers {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        links: Arc<dyn Links>,
        request_timeout: Duration,
    ) -> Self {
        Self { client: links.client(), runtime, board, links, request_timeout }
    }

    pub(super) fn handshake(&self) -> &Handshake {
        self.links.handshake()
    }

    pub(super) fn roll_call(&self) -> RollCall {
        let (membership, now) = (self.board.membership(), self.runtime.now());
        let age =
            |member: &MemberInfo| Some((member.id, now - self.links.active_since(member.id)?));
        let connected_for = membership.members().filter_map(age).collect();
        RollCall { own_id: self.board.id, membership, connected_for }
    }

    pub(super) fn absent_since(&self, id: u64) -> Option<Instant> {
        self.links.absent_since(id)
    }

    /// On the thread for chores, without waiting for any answer.
    pub(super) fn tell_others(self: &Arc<Self>, route: &'static str, body: Bytes) {
        let this = self.clone();
        let telling = async move {
            let (client, body, others) = (&this.client, &body, this.board.other_members());
            let tell = |url| async move { client.extension(&url, route, body.clone()).await };
            let told = join_all(others.iter().map(|member| ask_member(Some(member), tell)));
            let _best_effort = this.runtime.timeout(this.request_timeout, told).await;
        };
        self.runtime.spawn_at_home(telling.boxed());
    }

    /// Runs `here` on a leader and `there` against one.
    pub(super) async fn on_leader<T, Here, There>(
        &self,
        repeat: Repeat,
        here: impl Fn() -> Here,
        there: impl Fn(Url) -> There,
    ) -> RpcResult<T>
    where
        Here: Future<Output = RpcResult<T>>,
        There: Future<Output = Result<T, PeerError>>,
    {
        let there = |url| {
            there(url).map_err(move |failure| match failure {
                PeerError::Failed(cause) if repeat == Repeat::IfNotTaken => {
                    debug!(cause, "the leader may or may not have made a change");
                    PeerError::Refused(error::TIMEOUT)
                }
                failure => failure,
            })
        };
        let attempts = async {
            let mut status = self.board.status_changes();
            loop {
                let leader = status.borrow_and_update().leader;
                let attempt = async {
                    let answer = if leader == self.board.id {
                        here().await.map_err(PeerError::Refused)
                    } else {
                        ask_member(self.board.membership().get(leader), &there).await
                    };
                    match answer {
                        Ok(answer) => return Some(Ok(answer)),
                        Err(PeerError::Refused(refusal))
                            if ![error::NOT_LEADER, error::CLUSTER_ID_MISMATCH]
                                .contains(&refusal) =>
                        {
                            return Some(Err(refusal));
                        }
                        Err(error) => debug!(%error, "the leader did not answer"),
                    }
                    self.runtime.sleep(RETRY_PAUSE).await;
                    None
                };
                tokio::select! {
                    biased;
                    answer = attempt => if let Some(answer) = answer { return answer },
                    _ = status.changed(), if repeat == Repeat::Freely => {}
                }
            }
        };
        self.runtime.timeout(self.request_timeout, attempts).await.unwrap_or_else(|_| {
            // Clients take "no leader" to mean that nothing was done.
            let is_leaderless = self.board.status().leader == 0 && repeat == Repeat::Freely;
            Err(if is_leaderless { error::NO_LEADER } else { error::TIMEOUT })
        })
    }
}

/// Tries each of the member's peer URLs until one answers.
pub(super) async fn ask_member<T, Call: Future<Output = Result<T, PeerError>>>(
    member: Option<&MemberInfo>,
    call: impl Fn(Url) -> Call,
) -> Result<T, PeerError> {
    let urls = member.map(|member| member.peer_urls.as_slice()).unwrap_or_default();
    let mut failure = PeerError::NotTaken("the member's peer URLs are not known".into());
    for url in urls {
        let Ok(url) = url.parse() else { continue };
        match call(url).await {
            Err(error @ (PeerError::Failed(_) | PeerError::NotTaken(_))) => failure = error,
            answer => return answer,
        }
    }
    Err(failure)
}
