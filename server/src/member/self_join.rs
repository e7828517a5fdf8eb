//! A running member's side of `--initial-cluster-state=auto`: it admits members that have no data,
//! and finishes its own admission.

use std::time::Duration;

use bytes::Bytes;
use quorate_proto::{Code, MemberInfo, RpcError, error};
use tokio::time::timeout;
use tracing::{info, warn};

use super::Member;
use super::leader::{Repeat, ask_member};
use crate::bootstrap::auto::protocol::{Application, Founder, Standing, Verdict, to_json};
use crate::bootstrap::auto::protocol::{
    FOUNDERS_NOTE, PROMOTE_ROUTE, SELF_JOINED_NOTE, STANDING_ROUTE,
};
use crate::bootstrap::{founding, ids};
use crate::disk::DiskError;
use crate::net::ConnectionInfo;
use crate::peer::PeerError;
use crate::service::RpcResult;

/// The peer route on which a leader says whether a member has been away for long enough.
pub(super) const ABSENCE_ROUTE: &str = "auto/absence";

const STANDING_TIMEOUT: Duration = Duration::from_secs(3);

impl Member {
    pub(super) async fn standing(&self) -> Bytes {
        let patience = self.config.raft.election_timeout;
        let has_quorum = self.status().leader != 0
            && matches!(timeout(patience, self.pipeline.check_quorum()).await, Ok(Ok(())));
        let note = self.dir.read_note(FOUNDERS_NOTE).ok().flatten().unwrap_or_default();
        let mut founders: Vec<Founder> = serde_json::from_slice(&note).unwrap_or_default();
        let membership = self.membership();
        founders.retain(|founder| !membership.is_removed(founder.id));
        let knows_token = Some(self.knows_token());
        let cluster_id = Some(self.cluster_id);
        to_json(&Standing::Running { founders, has_quorum, cluster_id, knows_token })
    }

    pub(super) async fn consider_application(&self, body: &[u8], from: &ConnectionInfo) -> Bytes {
        let verdict = self.admit_applicant(body, from).await;
        to_json(&verdict.unwrap_or_else(|refusal| Verdict::NotNow { reason: refusal.to_string() }))
    }

    /// Every step can be repeated. A learner has no vote, so adding one costs no quorum.
    async fn admit_applicant(&self, body: &[u8], from: &ConnectionInfo) -> RpcResult<Verdict> {
        let Application { name, peer_urls, nonce, token } =
            serde_json::from_slice(body).map_err(|error| refusal(error.to_string()))?;
        let urls = super::cluster::parse_peer_urls(&peer_urls)?;
        let peer_urls: Vec<_> = urls.iter().map(ToString::to_string).collect();
        if token.is_some_and(|token| !self.is_cluster_token(&token, &peer_urls)) {
            warn!(name, "refused to admit a member that has another --initial-cluster-token");
            return Ok(Verdict::OtherToken);
        }
        self.check_may_self_join(from).await?;

        let member_id = ids::member_id(&urls, &nonce);
        let membership = self.membership();
        if membership.is_removed(member_id) {
            return Err(refusal("it was removed before it started; empty its --data-dir"));
        }
        if membership.get(member_id).is_none() {
            let is_former = |member: &&MemberInfo| {
                member.name == name || member.peer_urls.iter().any(|url| peer_urls.contains(url))
            };
            for former in membership.members().filter(is_former) {
                self.check_may_replace(former, &nonce).await?;
            }
            for former in membership.members().filter(is_former) {
                info!(
                    name,
                    former = format!("{:x}", former.id),
                    "replacing a member that lost its data"
                );
                self.remove(former.id).await?;
            }
            self.add(&MemberInfo {
                id: member_id,
                peer_urls,
                is_learner: true,
                ..Default::default()
            })
            .await?;
        }
        let members = self.membership().members().cloned().collect();
        let version = self.version_report(false).cluster;
        Ok(Verdict::Admitted { member_id, cluster_id: self.cluster_id, members, version })
    }

    fn is_cluster_token(&self, token: &str, applicant_urls: &[String]) -> bool {
        founding::is_noted_token(&self.dir, token).unwrap_or_else(|| {
            token == self.config.cluster.token || self.is_token_of_a_founder(token, applicant_urls)
        })
    }

    fn knows_token(&self) -> bool {
        let own = &self.config.cluster.token;
        founding::is_noted_token(&self.dir, own).is_some() || self.is_token_of_a_founder(own, &[])
    }

    /// A member's own flag is not used after its first start, so it may be wrong or left out.
    fn is_token_of_a_founder(&self, token: &str, applicant_urls: &[String]) -> bool {
        let membership = self.membership();
        let is_of_founder = |urls: &[String]| {
            let id = ids::member_id(urls, token);
            membership.get(id).is_some() || membership.is_removed(id)
        };
        is_of_founder(applicant_urls)
            || membership.members().any(|member| is_of_founder(&member.peer_urls))
    }

    /// A member is gone if the applicant answers in its place. A name alone is easily shared, and
    /// its owner may only be restarting.
    async fn check_may_replace(&self, former: &MemberInfo, nonce: &str) -> RpcResult<()> {
        let (id, member) = (former.id, crate::logging::describe_member(former.id));
        if self.is_connected(id) {
            return Err(refusal(format!("member {member} runs with that name or peer URL")));
        }
        let ask =
            |url| async move { self.peers.extension(&url, STANDING_ROUTE, Bytes::new()).await };
        if let Ok(Ok(Some(answer))) = timeout(STANDING_TIMEOUT, ask_member(Some(former), ask)).await
            && let Ok(Standing::Empty { founder, .. }) = serde_json::from_slice(&answer)
            && founder.nonce == nonce
        {
            return Ok(());
        }
        let here = || async { self.is_long_absent(id) };
        let there = |url| async move {
            let answer = self.peers.extension(&url, ABSENCE_ROUTE, to_json(&id)).await?;
            Ok(answer.is_some_and(|answer| answer == to_json(&true)))
        };
        if self.on_leader(Repeat::Freely, here, there).await? {
            return Ok(());
        }
        Err(refusal(format!(
            "member {member} has that name or peer URL, and may come back. It is replaced once a \
             quorate leader has missed it for --replace-absent-after; if it is gone for good, run \
             `etcdctl member remove {id:x}`"
        )))
    }

    pub(super) fn report_absence(&self, body: &[u8]) -> RpcResult<Bytes> {
        let id = serde_json::from_slice(body).map_err(|_| error::MEMBER_NOT_FOUND)?;
        Ok(to_json(&self.is_long_absent(id)?))
    }

    /// Only its time as leader counts: before that, this member may have been the one cut off.
    fn is_long_absent(&self, id: u64) -> RpcResult<bool> {
        self.leading_term()?;
        let leading_since = *self.pipeline.status_since.lock();
        let since = self.transport.absent_since(id).map(|since| since.max(leading_since));
        Ok(since.is_some_and(|since| since.elapsed() >= self.config.cluster.replace_absent_after))
    }

    pub(super) async fn promote_applicant(
        &self,
        body: &[u8],
        from: &ConnectionInfo,
    ) -> RpcResult<Bytes> {
        let id = serde_json::from_slice(body).map_err(|_| error::MEMBER_NOT_FOUND)?;
        self.check_may_self_join(from).await?;
        self.promote_here(id).await.map(|_| Bytes::new())
    }

    /// It also shows that the cluster has a quorum without the caller.
    async fn check_may_self_join(&self, from: &ConnectionInfo) -> RpcResult<()> {
        self.linearize().await.map_err(|_| refusal("the cluster has no quorum"))?;
        if self.views.current().await.auth().enabled() && !from.has_certificate {
            return Err(refusal(
                "with auth on, joining takes a peer certificate; set --peer-client-cert-auth on \
                 all members, or add the member as root",
            ));
        }
        Ok(())
    }

    /// A learner that an operator added stays one.
    pub(super) async fn promote_self_if_self_joined(&self) -> Result<(), DiskError> {
        if self.dir.read_note(SELF_JOINED_NOTE)? != Some(self.id.to_string().into_bytes()) {
            return Ok(());
        }
        while self.check_not_learner().is_err() {
            let there = |url| async move {
                let answer = self.peers.extension(&url, PROMOTE_ROUTE, to_json(&self.id)).await?;
                match answer {
                    Some(_) => Ok::<_, PeerError>(()),
                    None => self.peers.promote(&url, self.id, None).await.map(drop),
                }
            };
            if let Err(error) = self.on_leader(Repeat::IfNotTaken, || async { Ok(()) }, there).await
            {
                info!(%error, "waiting to be promoted");
                tokio::time::sleep(self.config.raft.election_timeout / 2).await;
            }
            let _retried = self.linearize().await;
        }
        Ok(())
    }
}

fn refusal(reason: impl Into<std::borrow::Cow<'static, str>>) -> RpcError {
    RpcError::new(Code::FailedPrecondition, reason)
}
