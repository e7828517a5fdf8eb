//! `--discovery-token`: keys under `/_etcd/registry/<token>` in another cluster.

use std::time::Duration;

use parking_lot::Mutex;
use quorate_proto::RpcError;
use quorate_proto::error::{self, Code};
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::{PutRequest, RangeRequest, RangeResponse};

use super::{Entry, Failure, Roll};
use crate::bootstrap::BootstrapError;
use crate::config::{Secret, V3Discovery};
use crate::net::{self, Channel, ClientTls, Dialer, Resolver, Url};

pub(in crate::bootstrap) struct Service {
    endpoints: Vec<Channel>,
    timeout: Duration,
    login: Option<(String, Secret)>,
    prefix: String,
    session: Mutex<Session>,
}

/// Any failure ends it, and the next one is with the next endpoint.
#[derive(Clone, Default)]
struct Session {
    endpoint: usize,
    logged_in: Option<Channel>,
}

impl Service {
    pub(super) fn new(
        settings: &V3Discovery,
        token: &str,
        resolver: &Resolver,
    ) -> Result<Self, BootstrapError> {
        let dialer = Dialer::new(resolver.clone(), ClientTls::load(&settings.tls)?);
        let connect = |url: &Url| {
            Channel::new(&dialer, url.clone(), settings.dial_timeout, "--discovery-dial-timeout")
        };
        Ok(Self {
            endpoints: settings.endpoints.iter().map(connect).collect(),
            timeout: settings.dial_timeout + settings.request_timeout,
            login: settings.login.clone(),
            prefix: format!("/_etcd/registry/{}", token.trim_matches('/')),
            session: Mutex::default(),
        })
    }

    pub(super) async fn roll(&self) -> Result<Roll, Failure> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let size_key = format!("{}/_config/size", self.prefix);
        let size = self.range(size_key.clone(), String::new()).await?;
        let Some(size) = size.kvs.first().map(|kv| text(&kv.value)) else {
            return Err(Failure::Final(format!(
                "size key not found; run `etcdctl put {size_key} N` on the discovery cluster"
            )));
        };
        let members = format!("{}/members", self.prefix);
        let members = self.range(format!("{members}/"), format!("{members}0")).await?;
        let entries = members.kvs.iter().map(|kv| Entry {
            key: text(&kv.key),
            value: text(&kv.value),
            created: kv.create_revision,
        });
        // etcd founders skip what is not an entry, and all founders must agree.
        Ok(Roll { size, entries: entries.filter(|entry| entry.value.contains('=')).collect() })
    }

    pub(super) async fn sign_in(&self, id: &str, value: &str) -> Result<(), Failure> {
        let key = format!("{}/members/{id}", self.prefix).into();
        let request = PutRequest { key, value: value.to_owned().into(), ..Default::default() };
        self.call(|mut kv| async move { kv.put(request).await }).await.map(drop)
    }

    async fn range(&self, key: String, end: String) -> Result<RangeResponse, Failure> {
        let request = RangeRequest { key: key.into(), range_end: end.into(), ..Default::default() };
        self.call(|mut kv| async move { kv.range(request).await }).await
    }

    async fn call<R, F>(&self, call: impl FnOnce(KvClient<Channel>) -> F) -> Result<R, Failure>
    where
        F: Future<Output = Result<tonic::Response<R>, tonic::Status>>,
    {
        let Session { endpoint, logged_in } = self.session.lock().clone();
        let channel = &self.endpoints[endpoint];
        let exchange = async {
            let channel = match (logged_in, self.login.clone()) {
                (Some(channel), _) => channel,
                (None, Some((name, Secret(password)))) => channel.log_in(name, password).await?,
                (None, None) => channel.clone(),
            };
            self.session.lock().logged_in = Some(channel.clone());
            net::reply(call(KvClient::new(channel)).await)
        };
        let silent = |_| {
            let silence = format!("{} did not answer in {:?}", channel.url(), self.timeout);
            Err(RpcError::new(Code::DeadlineExceeded, silence))
        };
        tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(silent).map_err(|error| {
            let endpoint = (endpoint + 1) % self.endpoints.len();
            *self.session.lock() = Session { endpoint, logged_in: None };
            if !is_final(&error) {
                return Failure::Passing(error.to_string());
            }
            Failure::Final(format!(
                "{error}; check --discovery-endpoints, --discovery-user and its permissions"
            ))
        })
    }
}

fn is_final(status: &RpcError) -> bool {
    matches!(status.code, Code::InvalidArgument | Code::PermissionDenied | Code::Unimplemented)
        && *status != error::AUTH_OLD_REVISION
}
