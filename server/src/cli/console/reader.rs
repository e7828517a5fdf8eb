//! Reads from the best member of the last survey, and surveys again when that member fails.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::lease_client::LeaseClient;
use quorate_proto::{Code, RpcError, etcdserverpb as pb};

use crate::cli::survey::{Cluster, Member, Operator, Running, is_outdated_login};

/// The page asks for the status, which surveys, more often than this.
const SURVEY_LASTS: Duration = Duration::from_secs(10);

pub(super) struct Reader {
    pub operator: Operator,
    last_survey: RefCell<Option<(Rc<Cluster>, Instant)>>,
}

impl Reader {
    pub(super) fn new(operator: Operator) -> Self {
        Self { operator, last_survey: RefCell::default() }
    }

    pub(super) async fn survey(&self) -> Result<Rc<Cluster>, RpcError> {
        self.keep(self.operator.survey().await)
    }

    pub(super) fn keep(&self, survey: Result<Cluster, String>) -> Result<Rc<Cluster>, RpcError> {
        let cluster = survey.map(Rc::new).map_err(unavailable);
        self.last_survey.replace(cluster.clone().ok().map(|it| (it, Instant::now())));
        cluster
    }

    /// A survey waits for a frozen member, so not every question makes its own.
    pub(super) async fn cluster(&self) -> Result<Rc<Cluster>, RpcError> {
        let last = self.last_survey.borrow().clone();
        match last.filter(|(_, made)| made.elapsed() < SURVEY_LASTS) {
            Some((cluster, _)) => Ok(cluster),
            None => self.survey().await,
        }
    }

    pub(super) async fn ask<T>(
        &self,
        question: impl AsyncFn(&Member, &Running) -> Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        let put_to = async |cluster: Rc<Cluster>| {
            let (member, running) = cluster.best().map_err(unavailable)?;
            question(member, running).await
        };
        match put_to(self.cluster().await?).await {
            Err(failure) if is_outdated_login(&failure) => self.operator.doubt_login(),
            Err(failure) if matches!(failure.code, Code::Unavailable | Code::DeadlineExceeded) => {}
            outcome => return outcome,
        }
        put_to(self.survey().await?).await
    }

    /// Without a leader it takes what the member has, so that a stalled cluster can be read.
    pub(super) async fn range(
        &self,
        request: pb::RangeRequest,
    ) -> Result<pb::RangeResponse, RpcError> {
        self.ask(async |member, Running { endpoint, status, .. }| {
            let serializable = status.leader == 0 || member.listed.is_learner;
            let request = pb::RangeRequest { serializable, ..request.clone() };
            let kv = KvClient::new(endpoint.channel.clone());
            endpoint.call(kv.max_decoding_message_size(usize::MAX).range(request)).await
        })
        .await
    }

    pub(super) async fn time_to_live(
        &self,
        id: i64,
    ) -> Result<pb::LeaseTimeToLiveResponse, RpcError> {
        self.ask(async |_, best| {
            // The one quorate member of a cluster may be a learner, which would refuse.
            let cluster = self.cluster().await?;
            let voter = cluster.running().find(|(member, _)| !member.listed.is_learner);
            let endpoint = &voter.map_or(best, |(_, running)| running).endpoint;
            let request = pb::LeaseTimeToLiveRequest { id, keys: false };
            endpoint
                .call(LeaseClient::new(endpoint.channel.clone()).lease_time_to_live(request))
                .await
        })
        .await
    }
}

/// Calls a member's admin service, unless it is known to have none.
pub(super) async fn ask_admin<T>(
    member: &Member,
    call: impl Future<Output = Result<T, RpcError>>,
) -> Result<T, RpcError> {
    if member.is_etcd() {
        return Err(RpcError::new(Code::Unimplemented, "it is etcd, which does not keep this"));
    }
    call.await
}

/// The admin service is absent, or not for this user. Asking again will not change that.
pub(super) fn is_out_of_reach(refusal: &RpcError) -> bool {
    matches!(refusal.code, Code::Unimplemented | Code::PermissionDenied)
}

pub(super) fn unavailable(why: String) -> RpcError {
    RpcError::new(Code::Unavailable, why)
}
