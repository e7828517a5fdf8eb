//! Answers for the members with the proxies, so that a client which syncs its endpoints stays with
//! them. Under `--resolver-prefix` each proxy has a leased key, in the form that etcd's uses.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use quorate_proto::etcdserverpb::{
    LeaseGrantRequest, LeaseGrantResponse, LeaseKeepAliveRequest, LeaseKeepAliveResponse,
    LeaseRevokeRequest, LeaseRevokeResponse, Member, MemberListResponse, PutRequest, PutResponse,
    RangeRequest, RangeResponse,
};
use quorate_proto::{Code, Method, RpcError};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::config::ResolverConfig;
use crate::log_limiter::LogLimiter;
use crate::service::{Caller, RpcResult, Service, decode};

const RETRY: Duration = Duration::from_secs(1);
/// Long enough to give up on a silent member and ask the next.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// For what a client or a shutdown waits on, and can do without.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Record {
    #[serde(default)]
    op: u8,
    addr: String,
    /// JSON once more, in a string: an object with the host's `name`.
    #[serde(default)]
    metadata: serde_json::Value,
}

pub(super) struct Registration {
    keys: Arc<dyn Service>,
    own: Member,
    resolver: Option<ResolverConfig>,
    lease: Mutex<Option<i64>>,
    last_list: Mutex<MemberListResponse>,
    leaving: CancellationToken,
}

impl Registration {
    fn caller(&self) -> Caller {
        Caller::without_credentials(self.keys.shares().own_party())
    }

    pub(super) fn start(
        keys: Arc<dyn Service>,
        address: String,
        resolver: Option<ResolverConfig>,
    ) -> Arc<Self> {
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let own = Member { name, client_ur_ls: vec![address], ..Member::default() };
        let alone =
            MemberListResponse { header: Some(Default::default()), members: vec![own.clone()] };
        let registration = Arc::new(Self {
            keys,
            own,
            resolver,
            lease: Mutex::default(),
            last_list: Mutex::new(alone),
            leaving: CancellationToken::new(),
        });
        let running = registration.clone();
        tokio::spawn(
            async move { running.leaving.run_until_cancelled(running.stay_listed()).await },
        );
        registration
    }

    /// While the cluster cannot be read, the list that was last read.
    pub(super) async fn members(&self) -> MemberListResponse {
        if let Some(ResolverConfig { prefix, .. }) = &self.resolver {
            let (key, range_end) = (format!("{prefix}/").into(), format!("{prefix}0").into());
            let request = RangeRequest { key, range_end, serializable: true, ..Default::default() };
            let read = self.call::<RangeResponse>(Method::Range, &request, BRIEF_TIMEOUT).await;
            if let Ok(RangeResponse { header, kvs, .. }) = read {
                let mut members: Vec<_> =
                    kvs.iter().filter_map(|it| member_in(&it.value)).collect();
                members.extend(members.is_empty().then(|| self.own.clone()));
                *self.last_list.lock() = MemberListResponse { header, members };
            }
        }
        self.last_list.lock().clone()
    }

    /// Takes this proxy off the list now, rather than when its lease runs out.
    pub(super) async fn leave(&self) {
        self.leaving.cancel();
        let Some(id) = self.lease.lock().take() else { return };
        let request = LeaseRevokeRequest { id };
        let revoke = self.call::<LeaseRevokeResponse>(Method::LeaseRevoke, &request, BRIEF_TIMEOUT);
        if let Err(error) = revoke.await {
            warn!(%error, "this proxy stays registered until its lease runs out");
        }
    }

    async fn stay_listed(&self) {
        let Some(resolver) = &self.resolver else { return };
        let warnings = LogLimiter::default();
        loop {
            let Err(error) = self.register(resolver).await;
            if warnings.admit(&error.message).is_some() {
                warn!(%error, "this proxy cannot stay registered under --resolver-prefix; retrying");
            }
            sleep(RETRY).await;
        }
    }

    async fn register(&self, resolver: &ResolverConfig) -> RpcResult<Infallible> {
        let grant = LeaseGrantRequest { ttl: resolver.ttl, id: 0 };
        let LeaseGrantResponse { id, ttl, .. } =
            self.call(Method::LeaseGrant, &grant, CALL_TIMEOUT).await?;
        *self.lease.lock() = Some(id);
        let addr = self.own.client_ur_ls.concat();
        let key = format!("{}/{addr}", resolver.prefix);
        let metadata = serde_json::json!({"name": self.own.name}).to_string().into();
        let value = serde_json::json!(Record { op: 0, addr, metadata }).to_string().into();
        let put = PutRequest { key: key.clone().into(), value, lease: id, ..Default::default() };
        self.call::<PutResponse>(Method::Put, &put, CALL_TIMEOUT).await?;
        info!(key, ttl, "registered this proxy");

        let pause = Duration::from_secs(ttl.max(1).unsigned_abs()) / 3;
        let renewals = stream::repeat(()).then(move |()| async move {
            sleep(pause).await;
            Ok(LeaseKeepAliveRequest { id }.encode_to_vec().into())
        });
        let open =
            self.keys.clone().stream(Method::LeaseKeepAlive, self.caller(), renewals.boxed());
        let mut replies = open.await?;
        while let Some(reply) = replies.try_next().await?
            && decode::<LeaseKeepAliveResponse>(reply.into_bytes().await?)?.ttl > 0
        {}
        Err(RpcError::new(Code::NotFound, "its lease has run out"))
    }

    async fn call<Response: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
        limit: Duration,
    ) -> RpcResult<Response> {
        let late =
            RpcError::new(Code::DeadlineExceeded, format!("no member answered in {limit:?}"));
        timeout(limit, self.keys.call(method, &self.caller(), request)).await.unwrap_or(Err(late))
    }
}

fn member_in(value: &[u8]) -> Option<Member> {
    let Record { addr, metadata, .. } = serde_json::from_slice(value).ok()?;
    let metadata: serde_json::Value =
        metadata.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(metadata);
    let name = metadata["name"].as_str().unwrap_or_default().into();
    Some(Member { name, client_ur_ls: vec![addr], ..Member::default() })
}
