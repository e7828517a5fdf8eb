//! Calls that only the leader can answer, made through any member.

use std::time::Duration;

use futures_util::TryFutureExt;
use quorate_proto::{MemberInfo, error};
use tracing::debug;

use super::{Member, request_timeout};
use crate::net::Url;
use crate::peer::PeerError;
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

impl Member {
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
            let mut status = self.raft_status();
            loop {
                let leader = status.borrow_and_update().leader;
                let attempt = async {
                    let answer = if leader == self.id {
                        here().await.map_err(PeerError::Refused)
                    } else {
                        ask_member(self.membership().get(leader), &there).await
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
                    tokio::time::sleep(RETRY_PAUSE).await;
                    None
                };
                tokio::select! {
                    biased;
                    answer = attempt => if let Some(answer) = answer { return answer },
                    _ = status.changed(), if repeat == Repeat::Freely => {}
                }
            }
        };
        tokio::time::timeout(request_timeout(&self.config), attempts).await.unwrap_or_else(|_| {
            // Clients take "no leader" to mean that nothing was done.
            let is_leaderless = self.status().leader == 0 && repeat == Repeat::Freely;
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
