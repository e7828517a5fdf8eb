//! A running member's side of `--initial-cluster-state=auto`: it admits members that have no data,
//! and finishes its own admission.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quorate_proto::{Code, MemberInfo, Method, RpcError, error, etcdserverpb as pb};
use tracing::{info, warn};

use super::auditor::{Auditor, follow_own};
use super::members::{Members, parse_peer_urls};
use super::peers::{Peers, Repeat, ask_member};
use super::pipeline::{Board, Log};
use super::versions::Versions;
use crate::bootstrap::auto::protocol::{Application, Founder, Standing, Verdict, to_json};
use crate::bootstrap::auto::protocol::{
    FOUNDERS_NOTE, PROMOTE_ROUTE, SELF_JOINED_NOTE, STANDING_ROUTE,
};
use crate::bootstrap::founding;
use crate::disk::{DataDir, DiskError};
use crate::metrics;
use crate::net::ConnectionInfo;
use crate::peer::PeerError;
use crate::replica::admission::{Place, TokenEvidence, is_long_absent, place_of};
use crate::replica::ids;
use crate::runtime::Runtime;
use crate::service::RpcResult;

/// The peer route on which a leader says whether a member has been away for long enough.
pub(super) const ABSENCE_ROUTE: &str = "auto/absence";

const STANDING_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct AdmissionSettings {
    pub token: String,
    pub replace_absent_after: Duration,
    pub election_timeout: Duration,
}

pub(super) struct Admissions {
    pub runtime: Runtime,
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub peers: Arc<Peers>,
    pub members: Arc<Members>,
    pub versions: Arc<Versions>,
    pub auditor: Option<Auditor>,
    pub dir: Arc<DataDir>,
    pub settings: AdmissionSettings,
}

impl Admissions {
    pub(super) async fn standing(&self) -> Bytes {
        let patience = self.settings.election_timeout;
        let has_quorum = self.board.has_leader()
            && matches!(self.runtime.timeout(patience, self.log.check_quorum()).await, Ok(Ok(())));
        let note = self.dir.read_note(FOUNDERS_NOTE).ok().flatten().unwrap_or_default();
        let mut founders: Vec<Founder> = serde_json::from_slice(&note).unwrap_or_default();
        let membership = self.board.membership();
        founders.retain(|founder| !membership.is_removed(founder.id));
        let knows_token = Some(self.token_evidence().is_firm());
        let cluster_id = Some(self.board.cluster_id);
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
        let peer_urls = parse_peer_urls(&peer_urls)?;
        if token.is_some_and(|token| !self.token_evidence().accepts(&token, &peer_urls)) {
            warn!(name, "refused to admit a member that has another --initial-cluster-token");
            return Ok(Verdict::OtherToken);
        }
        self.check_may_self_join(from).await?;

        let member_id = ids::member_id(&peer_urls, &nonce);
        let applicant =
            MemberInfo { id: member_id, peer_urls, is_learner: true, ..Default::default() };
        match place_of(&applicant, &name, &self.board.membership()) {
            Place::Held => {}
            Place::Forfeited => {
                return Err(refusal("it was removed before it started; empty its --data-dir"));
            }
            Place::After(formers) => {
                for former in &formers {
                    self.check_may_replace(former, &nonce).await?;
                }
                for former in &formers {
                    info!(
                        name,
                        former = format!("{:x}", former.id),
                        "replacing a member that lost its data"
                    );
                    let removal = (Method::MemberRemove, pb::MemberRemoveRequest { id: former.id });
                    follow_own(&self.auditor, removal, self.members.remove(former.id)).await?;
                    metrics::MEMBERS_REPLACED.inc();
                }
                let peer_ur_ls = applicant.peer_urls.clone();
                let addition =
                    (Method::MemberAdd, pb::MemberAddRequest { peer_ur_ls, is_learner: true });
                follow_own(&self.auditor, addition, self.members.add(&applicant)).await?;
            }
        }
        let members = self.board.membership().members().cloned().collect();
        let version = self.versions.report(false).cluster;
        Ok(Verdict::Admitted { member_id, cluster_id: self.board.cluster_id, members, version })
    }

    fn token_evidence(&self) -> TokenEvidence<'_> {
        let (noted, membership) = (founding::noted_token(&self.dir), self.board.membership());
        TokenEvidence { noted, own_flag: &self.settings.token, membership }
    }

    /// A member is gone if the applicant answers in its place. A name alone is easily shared, and
    /// its owner may only be restarting.
    async fn check_may_replace(&self, former: &MemberInfo, nonce: &str) -> RpcResult<()> {
        let (id, member) = (former.id, crate::logging::describe_member(former.id));
        if self.peers.roll_call().is_connected(id) {
            return Err(refusal(format!("member {member} runs with that name or peer URL")));
        }
        let ask = |url| async move {
            self.peers.client.extension(&url, STANDING_ROUTE, Bytes::new()).await
        };
        if let Ok(Ok(Some(answer))) =
            self.runtime.timeout(STANDING_TIMEOUT, ask_member(Some(former), ask)).await
            && let Ok(Standing::Empty { founder, .. }) = serde_json::from_slice(&answer)
            && founder.nonce == nonce
        {
            return Ok(());
        }
        let here = || async { self.is_long_absent(id) };
        let there = |url| async move {
            let answer = self.peers.client.extension(&url, ABSENCE_ROUTE, to_json(&id)).await?;
            Ok(answer.is_some_and(|answer| answer == to_json(&true)))
        };
        if self.peers.on_leader(Repeat::Freely, here, there).await? {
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

    fn is_long_absent(&self, id: u64) -> RpcResult<bool> {
        self.board.leading_term()?;
        let (absent_since, patience) =
            (self.peers.absent_since(id), self.settings.replace_absent_after);
        Ok(is_long_absent(absent_since, self.board.status_since(), patience, self.runtime.now()))
    }

    pub(super) async fn promote_applicant(
        &self,
        body: &[u8],
        from: &ConnectionInfo,
    ) -> RpcResult<Bytes> {
        let id = serde_json::from_slice(body).map_err(|_| error::MEMBER_NOT_FOUND)?;
        self.check_may_self_join(from).await?;
        let promotion = (Method::MemberPromote, pb::MemberPromoteRequest { id });
        follow_own(&self.auditor, promotion, self.members.promote_here(id))
            .await
            .map(|_| Bytes::new())
    }

    /// It also shows that the cluster has a quorum without the caller.
    async fn check_may_self_join(&self, from: &ConnectionInfo) -> RpcResult<()> {
        self.log.linearize().await.map_err(|_| refusal("the cluster has no quorum"))?;
        if self.board.views.current().await.auth().enabled() && from.certificate.is_none() {
            return Err(refusal(
                "with auth on, joining takes a peer certificate; set --peer-client-cert-auth on \
                 all members, or add the member as root",
            ));
        }
        Ok(())
    }

    /// A learner that an operator added stays one.
    pub(super) async fn promote_self_if_self_joined(&self) -> Result<(), DiskError> {
        if self.dir.read_note(SELF_JOINED_NOTE)? != Some(self.board.id.to_string().into_bytes()) {
            return Ok(());
        }
        while self.board.check_not_learner().is_err() {
            let there = |url| async move {
                let answer = self
                    .peers
                    .client
                    .extension(&url, PROMOTE_ROUTE, to_json(&self.board.id))
                    .await?;
                match answer {
                    Some(_) => Ok::<_, PeerError>(()),
                    None => self.peers.client.promote(&url, self.board.id, None).await.map(drop),
                }
            };
            if let Err(error) =
                self.peers.on_leader(Repeat::IfNotTaken, || async { Ok(()) }, there).await
            {
                info!(%error, "waiting to be promoted");
                self.runtime.sleep(self.settings.election_timeout / 2).await;
            }
            let _retried = self.log.linearize().await;
        }
        Ok(())
    }
}

fn refusal(reason: impl Into<std::borrow::Cow<'static, str>>) -> RpcError {
    RpcError::new(Code::FailedPrecondition, reason)
}
