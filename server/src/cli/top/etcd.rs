//! What an etcd member can tell: how often each method is called.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::cli::survey::{Member, Running};
use crate::insight::text::show;

const BETWEEN_READINGS: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub(super) struct EtcdMember {
    pub name: String,
    /// The busiest first.
    pub methods: Vec<Rate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rate {
    pub name: String,
    pub per_second: f64,
}

impl EtcdMember {
    pub(super) async fn ask((member, running): (&Member, &Running)) -> Result<Self, String> {
        let name = member.label();
        let read = async || {
            let silent = || format!("{name} is etcd, and serves no /metrics at {}", running.url());
            let page = running.endpoint.metrics().await.ok_or_else(silent)?;
            let counts = page.by_label("grpc_server_started_total", "grpc_method").into_iter();
            let counts: BTreeMap<_, _> =
                counts.map(|(name, count)| (show(name.as_bytes()), count)).collect();
            Ok::<_, String>((counts, Instant::now()))
        };
        let (before, began) = read().await?;
        tokio::time::sleep(BETWEEN_READINGS).await;
        let (after, ended) = read().await?;
        let rate = |(name, count): (String, f64)| {
            let added = count - before.get(&name).unwrap_or(&0.0);
            (added > 0.0).then(|| Rate { name, per_second: added / (ended - began).as_secs_f64() })
        };
        let mut methods: Vec<_> = after.into_iter().filter_map(rate).collect();
        methods.sort_by(|a, b| b.per_second.total_cmp(&a.per_second));
        Ok(Self { name, methods })
    }
}
