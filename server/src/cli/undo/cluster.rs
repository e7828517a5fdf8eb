//! The live cluster, through whichever endpoint answers. Every call here is safe to repeat.

use std::time::Duration;

use bytes::Bytes;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::lease_client::LeaseClient;
use quorate_proto::{Code, RpcError, error, etcdserverpb as pb};

use super::Scope;
use crate::cli::endpoint::Endpoint;
use crate::cli::remote::Remote;
use crate::config::Values;
use crate::net::{BoxError, Channel};

/// With the rests between them, they outlast an election.
const ATTEMPTS: u32 = 6;
const REST: Duration = Duration::from_millis(500);

pub(super) struct Cluster<'a> {
    remote: Remote,
    values: &'a Values,
    endpoint: Endpoint,
}

async fn any_endpoint(remote: &Remote, values: &Values) -> Result<Endpoint, String> {
    let log_in = async |channel| {
        let mut endpoint = Endpoint::new(channel, remote, values, "--command-timeout");
        endpoint.log_in(values).await.map(|()| endpoint)
    };
    let found = remote.first_answer(&remote.endpoints, None, log_in).await;
    found.map_err(|failures| format!("cannot use the cluster: {}", failures.join("; ")))
}

impl<'a> Cluster<'a> {
    pub(super) async fn connect(values: &'a Values) -> Result<Self, BoxError> {
        let remote = Remote::new(values)?;
        Ok(Self { endpoint: any_endpoint(&remote, values).await?, remote, values })
    }

    /// One page from `from` on, at `revision` or, for 0, the newest.
    pub(super) async fn page(
        &mut self,
        scope: &Scope,
        from: Bytes,
        limit: i64,
        revision: i64,
    ) -> Result<pb::RangeResponse, RpcError> {
        self.range(pb::RangeRequest {
            key: from,
            range_end: scope.end.clone(),
            limit,
            revision,
            ..Default::default()
        })
        .await
    }

    /// It fails as a read of the scope at that revision would.
    pub(super) async fn header(
        &mut self,
        scope: &Scope,
        revision: i64,
    ) -> Result<pb::ResponseHeader, RpcError> {
        let request = pb::RangeRequest {
            key: scope.key.clone(),
            count_only: true,
            revision,
            ..Default::default()
        };
        Ok(self.range(request).await?.header.unwrap_or_default())
    }

    async fn range(&mut self, request: pb::RangeRequest) -> Result<pb::RangeResponse, RpcError> {
        self.call(async |channel| kv(channel).range(request.clone()).await).await
    }

    pub(super) async fn txn(
        &mut self,
        request: pb::TxnRequest,
    ) -> Result<pb::TxnResponse, RpcError> {
        self.call(async |channel| kv(channel).txn(request.clone()).await).await
    }

    pub(super) async fn has_lease(&mut self, id: i64) -> Result<bool, RpcError> {
        let request = pb::LeaseTimeToLiveRequest { id, keys: false };
        match self
            .call(async |channel| LeaseClient::new(channel).lease_time_to_live(request).await)
            .await
        {
            Err(refusal) if refusal == error::LEASE_NOT_FOUND => Ok(false),
            reply => Ok(reply?.granted_ttl > 0),
        }
    }

    async fn call<T>(
        &mut self,
        send: impl AsyncFn(Channel) -> Result<tonic::Response<T>, tonic::Status>,
    ) -> Result<T, RpcError> {
        for attempt in 1..ATTEMPTS {
            match self.endpoint.call(send(self.endpoint.channel.clone())).await {
                Err(error) if may_pass(&error) => tokio::time::sleep(REST * attempt).await,
                outcome => return outcome,
            }
            self.move_on().await;
        }
        self.endpoint.call(send(self.endpoint.channel.clone())).await
    }

    /// To another endpoint if there is one, and with a new token.
    async fn move_on(&mut self) {
        let mut others = self.remote.clone();
        if others.endpoints.len() > 1 {
            others.endpoints.retain(|url| url != self.endpoint.channel.url());
        }
        if let Ok(endpoint) = any_endpoint(&others, self.values).await {
            self.endpoint = endpoint;
        }
    }
}

/// Adds the fix, where there is one.
pub(super) fn explain(failure: RpcError) -> BoxError {
    let fixes = [
        (
            error::COMPACTED,
            "the history was compacted while the plan was being made; run it again, with --backup-url",
        ),
        (error::FUTURE_REVISION, "--planned-at lies ahead of the cluster"),
        (
            error::PERMISSION_DENIED,
            "log in with --user as someone who may read and write these keys",
        ),
        (error::USER_EMPTY, "log in with --user"),
        (error::NO_SPACE, "compact the history or raise the quota, and clear the alarm"),
        (error::NOT_SUPPORTED_FOR_LEARNER, "name a voter in --endpoints"),
    ];
    match fixes.iter().find(|(known, _)| known.message == failure.message) {
        Some((_, fix)) => format!("{failure}; {fix}").into(),
        None => failure.into(),
    }
}

fn kv(channel: Channel) -> KvClient<Channel> {
    KvClient::new(channel).max_decoding_message_size(usize::MAX)
}

fn may_pass(failure: &RpcError) -> bool {
    let passing = [
        error::INVALID_AUTH_TOKEN,
        error::AUTH_OLD_REVISION,
        error::TOO_MANY_REQUESTS,
        error::TIMEOUT_LEADER_TRANSFER,
    ];
    matches!(failure.code, Code::Unavailable | Code::DeadlineExceeded)
        || passing.contains(failure)
        // Its code differs between releases of etcd.
        || failure.message == error::NOT_SUPPORTED_FOR_LEARNER.message
}
