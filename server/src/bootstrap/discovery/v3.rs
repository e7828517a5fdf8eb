//! `--discovery-token`: keys under `/_etcd/registry/<token>` in another cluster.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::error::{self, Code};
use quorate_proto::etcdserverpb::{
    AuthenticateRequest, AuthenticateResponse, PutRequest, PutResponse, RangeRequest, RangeResponse,
};

use super::{Entry, Failure, Roll};
use crate::bootstrap::BootstrapError;
use crate::config::{Secret, V3Discovery};
use crate::net::{CallError, ClientTls, Dialer, GrpcClient, Resolver};

pub(in crate::bootstrap) struct Service {
    endpoints: Vec<GrpcClient>,
    timeout: Duration,
    login: Option<(String, Secret)>,
    prefix: String,
    session: Mutex<Session>,
}

/// Any failure ends it, and the next one is with the next endpoint.
#[derive(Clone, Default)]
struct Session {
    endpoint: usize,
    credentials: Option<HeaderMap>,
}

impl Service {
    pub(super) fn new(
        settings: &V3Discovery,
        token: &str,
        resolver: &Resolver,
    ) -> Result<Self, BootstrapError> {
        let dialer = Dialer::new(resolver.clone(), ClientTls::load(&settings.tls)?)
            .with_timeout(settings.dial_timeout);
        let connect = |url: &crate::net::Url| GrpcClient::new(dialer.clone(), url.clone());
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
        self.call::<PutResponse>(Method::Put, request).await.map(drop)
    }

    async fn range(&self, key: String, end: String) -> Result<RangeResponse, Failure> {
        let request = RangeRequest { key: key.into(), range_end: end.into(), ..Default::default() };
        self.call(Method::Range, request).await
    }

    async fn call<R: Message + Default>(
        &self,
        method: Method,
        request: impl Message,
    ) -> Result<R, Failure> {
        let Session { endpoint, credentials } = self.session.lock().clone();
        let client = &self.endpoints[endpoint];
        let exchange = async {
            let credentials = match credentials {
                Some(credentials) => credentials,
                None => self.log_in(client).await?,
            };
            self.session.lock().credentials = Some(credentials.clone());
            unary(client, method, credentials, request).await
        };
        let silent = |_| Err(CallError::Broken(format!("no answer in {:?}", self.timeout)));
        tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(silent).map_err(|error| {
            let endpoint = (endpoint + 1) % self.endpoints.len();
            *self.session.lock() = Session { endpoint, credentials: None };
            match error {
                CallError::Status(status) if is_final(&status) => Failure::Final(format!(
                    "{status}; check --discovery-endpoints, --discovery-user and its permissions"
                )),
                other => Failure::Passing(other.to_string()),
            }
        })
    }

    async fn log_in(&self, client: &GrpcClient) -> Result<HeaderMap, CallError> {
        let mut credentials = HeaderMap::new();
        let Some((name, Secret(password))) = self.login.clone() else { return Ok(credentials) };
        let request = AuthenticateRequest { name, password };
        match unary(client, Method::Authenticate, HeaderMap::new(), request).await {
            Ok(AuthenticateResponse { token, .. }) => {
                let token = HeaderValue::try_from(token);
                credentials.insert("token", token.map_err(|e| CallError::Broken(e.to_string()))?);
            }
            Err(CallError::Status(status)) if status == error::AUTH_NOT_ENABLED => {}
            Err(error) => return Err(error),
        }
        Ok(credentials)
    }
}

fn is_final(status: &quorate_proto::RpcError) -> bool {
    matches!(status.code, Code::InvalidArgument | Code::PermissionDenied | Code::Unimplemented)
        && *status != error::AUTH_OLD_REVISION
}

async fn unary<R: Message + Default>(
    client: &GrpcClient,
    method: Method,
    metadata: HeaderMap,
    request: impl Message,
) -> Result<R, CallError> {
    let reply = client.unary(method, metadata, request.encode_to_vec().into()).await?;
    R::decode(reply).map_err(|error| CallError::Broken(error.to_string()))
}
