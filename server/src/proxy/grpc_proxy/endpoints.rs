//! Keeps the proxy's endpoints in step with the cluster's members.

use std::sync::Arc;
use std::time::Duration;

use quorate_proto::Method;
use quorate_proto::etcdserverpb::{MemberListRequest, MemberListResponse};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::bootstrap::comma_separated;
use crate::log_limiter::LogLimiter;
use crate::net::Url;
use crate::proxy::Proxy;
use crate::service::{Caller, Service};

/// Long enough to give up on a silent member and ask the next.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts with `seeds`, and asks for the members at every `interval`, if there is one.
pub(super) fn follow(proxy: Arc<Proxy>, seeds: Vec<Url>, interval: Option<Duration>, own: Url) {
    forward_to(&proxy, &seeds);
    let Some(interval) = interval else { return };
    tokio::spawn(async move {
        let (mut current, warnings) = (seeds.clone(), LogLimiter::default());
        loop {
            sleep(interval).await;
            let latest = voters(&*proxy, &own).await.unwrap_or_else(|error| {
                if warnings.admit(&error).is_some() {
                    warn!(error, "cannot sync the endpoints");
                }
                // Every member may have been replaced, behind the names that were given.
                let lost = seeds.iter().filter(|seed| !current.contains(seed));
                let lost = lost.filter(|_| !proxy.upstreams.is_any_well());
                current.iter().chain(lost).cloned().collect()
            });
            if latest != current {
                current = latest;
                forward_to(&proxy, &current);
            }
        }
    });
}

fn forward_to(proxy: &Proxy, urls: &[Url]) {
    proxy.upstreams.set(urls.iter().map(|url| (url.authority(), url.clone())).collect());
    info!(endpoints = comma_separated(urls), "forwarding to these endpoints");
}

async fn voters(proxy: &dyn Service, own: &Url) -> Result<Vec<Url>, String> {
    let (caller, request) = (
        Caller::without_credentials(proxy.shares().own_party()),
        MemberListRequest { linearizable: true },
    );
    let list = timeout(ANSWER_TIMEOUT, proxy.call(Method::MemberList, &caller, &request)).await;
    let list = list.map_err(|_| format!("no member answered in {ANSWER_TIMEOUT:?}"))?;
    let MemberListResponse { members, .. } = list.map_err(|error| error.to_string())?;
    let published = members.iter().filter(|it| !it.is_learner).flat_map(|it| &it.client_ur_ls);
    let mut urls: Vec<Url> = published.filter_map(|url| url.parse().ok()).collect();
    urls.retain(|url| !url.leads_to(own));
    urls.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    urls.dedup();
    if urls.is_empty() {
        return Err("no member has published a usable client URL".into());
    }
    Ok(urls)
}
