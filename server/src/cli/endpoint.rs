//! The questions that commands put to one member, each within a time limit.
//!
//! A member counts every call that fails, and etcd's alerts watch that count. So nothing is
//! learned here by being refused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::auth_client::AuthClient;
use quorate_proto::etcdserverpb::cluster_client::ClusterClient;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::quoratepb::admin_client::AdminClient;
use quorate_proto::{Code, RpcError, error, etcdserverpb as pb};

use super::metrics_page::MetricsPage;
use super::program::Program;
use super::remote::{self, Remote};
use crate::config::Values;
use crate::logging::escape_controls;
use crate::net::{self, BoxError, Channel, HttpClient};

const MAX_PAGE_BYTES: usize = 16 << 20;
const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(2);

/// Each denial is an audit line, and `top` and the console ask every few seconds.
const DENIAL_LASTS: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(super) struct Endpoint {
    pub channel: Channel,
    http: HttpClient,
    admin_denial: Arc<Mutex<Option<Instant>>>,
    patience: Option<Duration>,
    patience_flag: &'static str,
    /// If a call has longer than `patience`, for as long as the member shows that it is alive.
    long_call: Option<Duration>,
}

impl Endpoint {
    pub(super) fn new(
        channel: Channel,
        remote: &Remote,
        values: &Values,
        patience_flag: &'static str,
    ) -> Self {
        let patience = values.optional_duration(patience_flag.trim_start_matches('-'));
        let (http, admin_denial) =
            (HttpClient::new(remote.dialer.clone()), remote.admin_denial.clone());
        Self { channel, http, admin_denial, patience, patience_flag, long_call: None }
    }

    pub(super) async fn log_in(&mut self, values: &Values) -> Result<(), BoxError> {
        self.channel = self.in_time(remote::log_in(&self.channel, values)).await??;
        Ok(())
    }

    /// Gives its status. A learner, which refuses most calls, is an error.
    pub(super) async fn log_in_to_voter(
        &mut self,
        values: &Values,
    ) -> Result<pb::StatusResponse, BoxError> {
        const LEARNER: &str = "it is a learner; name a voter";
        if remote::logs_in(values) && self.reports_being_a_learner().await {
            return Err(LEARNER.into());
        }
        self.log_in(values).await?;
        let status = self.status().await?;
        if status.is_learner { Err(LEARNER.into()) } else { Ok(status) }
    }

    /// Succeeds once it has applied every write acknowledged before this call. It reads a key, as
    /// root may, because etcd 3.4 has no linearizable list of members.
    pub(super) async fn catch_up(&self) -> Result<(), RpcError> {
        let request =
            pb::RangeRequest { key: vec![0].into(), count_only: true, ..Default::default() };
        self.call(KvClient::new(self.channel.clone()).range(request)).await.map(drop)
    }

    pub(super) async fn status(&self) -> Result<pb::StatusResponse, RpcError> {
        self.call(self.maintenance().status(pb::StatusRequest {})).await
    }

    pub(super) async fn members(&self, linearizable: bool) -> Result<Vec<pb::Member>, RpcError> {
        let mut cluster = ClusterClient::new(self.channel.clone());
        Ok(self.call(cluster.member_list(pb::MemberListRequest { linearizable })).await?.members)
    }

    pub(super) async fn hash(&self, revision: i64) -> Result<pb::HashKvResponse, RpcError> {
        self.call(self.maintenance().hash_kv(pb::HashKvRequest { revision })).await
    }

    pub(super) async fn downgrade(
        &self,
        request: pb::DowngradeRequest,
    ) -> Result<pb::DowngradeResponse, RpcError> {
        self.call(self.maintenance().downgrade(request)).await
    }

    pub(super) async fn is_auth_enabled(&self) -> Result<bool, RpcError> {
        let mut auth = AuthClient::new(self.channel.clone());
        Ok(self.call(auth.auth_status(pb::AuthStatusRequest {})).await?.enabled)
    }

    pub(super) async fn users(&self) -> Result<Vec<String>, RpcError> {
        let mut auth = AuthClient::new(self.channel.clone());
        Ok(self.call(auth.user_list(pb::AuthUserListRequest {})).await?.users)
    }

    /// For use before a login, which a learner refuses, and which Status may need.
    async fn reports_being_a_learner(&self) -> bool {
        self.metrics().await.is_some_and(|page| page.gauge("etcd_server_is_learner") == Some(1.0))
    }

    /// An error only if it does not answer in time.
    pub(super) async fn program(&self) -> Result<Program, RpcError> {
        let page = match self.in_time(self.fetch("/version")).await? {
            Ok(page) => Some(page),
            // etcd's port for gRPC alone speaks only HTTP/2.
            Err(_) => {
                let head = self.in_time(self.channel.get_headers("/version")).await?;
                head.ok().map(|head| head.map(|()| Bytes::new()))
            }
        };
        Ok(page.as_ref().map_or(Program::Unknown, Program::that_sent))
    }

    pub(super) async fn get(&self, path: &str) -> Result<Response<Bytes>, BoxError> {
        self.in_time(self.fetch(path)).await?
    }

    pub(super) async fn connect(&self) -> Result<(), RpcError> {
        self.in_time(self.channel.connect()).await?
    }

    async fn fetch(&self, path: &str) -> Result<Response<Bytes>, BoxError> {
        let request = Request::get(path).body(net::empty())?;
        let (head, body) = self.http.request(self.channel.url(), request).await?.into_parts();
        Ok(Response::from_parts(head, net::read_limited(body, MAX_PAGE_BYTES).await?))
    }

    pub(super) fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    /// Makes a call of [`Self::admin`], unless one has been denied lately.
    pub(super) async fn call_admin<T>(
        &self,
        call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    ) -> Result<T, RpcError> {
        if self.admin_denial.lock().is_some_and(|since| since.elapsed() < DENIAL_LASTS) {
            return Err(error::PERMISSION_DENIED);
        }
        self.call(call).await.inspect_err(|refusal| {
            if *refusal == error::PERMISSION_DENIED {
                *self.admin_denial.lock() = Some(Instant::now());
            }
        })
    }

    /// `None` if this port does not serve them.
    pub(super) async fn metrics(&self) -> Option<MetricsPage> {
        let page = self.get("/metrics").await.ok().filter(|page| page.status().is_success())?;
        Some(MetricsPage(String::from_utf8_lossy(page.body()).into()))
    }

    /// For a call that may take long, such as a pass over all the data.
    pub(super) fn with_patience(&self, least: Duration) -> Self {
        Self { long_call: self.patience.map(|it| it.max(least)), ..self.clone() }
    }

    fn maintenance(&self) -> MaintenanceClient<Channel> {
        MaintenanceClient::new(self.channel.clone())
    }

    pub(super) async fn call<T>(
        &self,
        call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    ) -> Result<T, RpcError> {
        if self.long_call.is_none() {
            return net::reply(self.in_time(call).await?);
        }
        tokio::select! {
            reply = remote::within(self.long_call, self.patience_flag, call) => net::reply(reply?),
            silence = self.until_frozen() => Err(silence),
        }
    }

    async fn until_frozen(&self) -> RpcError {
        loop {
            tokio::time::sleep(SIGN_OF_LIFE_EVERY).await;
            if let Err(silence) = self.program().await {
                return silence;
            }
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, RpcError> {
        remote::within(self.patience, self.patience_flag, work).await
    }
}

/// Why a member's admin service gave no answer, with what to do about it.
pub(super) fn explain_admin_refusal(refusal: &RpcError) -> String {
    match refusal.code {
        Code::PermissionDenied => {
            "this takes the root role; give --user or --cert for a user who has it".into()
        }
        Code::Unimplemented if refusal.message.starts_with("unknown service") => {
            "it is etcd, or a quorate from before the admin service".into()
        }
        _ => escape_controls(&refusal.message).into(),
    }
}
