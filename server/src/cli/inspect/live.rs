//! The breakdown by prefix of a live cluster.

use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::RangeRequest;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::quoratepb::{SpaceRequest, SpaceResponse};
use quorate_proto::{Code, RpcError};
use serde_json::json;

use super::prefixes::Breakdown;
use crate::cli::display::{self, table};
use crate::cli::endpoint::{Endpoint, explain_admin_refusal};
use crate::cli::survey::{Cluster, Operator};
use crate::config::Values;
use crate::insight::space::{Census, Revision};
use crate::net::BoxError;
use crate::state::prefix_end;

/// A pass over tens of millions of revisions takes many seconds.
const LEAST_PATIENCE: Duration = Duration::from_secs(120);

/// Pages from etcd grow or shrink towards this size.
const PAGE_BYTES: usize = 4 << 20;
const FIRST_PAGE_KEYS: i64 = 16;
/// Large values may follow small ones. This is the size of Kubernetes' own pages.
const MOST_PAGE_KEYS: i64 = 500;

pub(in crate::cli) struct Measured {
    pub member: String,
    pub space: SpaceResponse,
    /// False if the member could show only its current keys.
    pub has_history: bool,
}

pub(super) async fn run(values: &Values, request: SpaceRequest) -> Result<ExitCode, BoxError> {
    let cluster = Operator::new(values)?.survey().await?;
    let Measured { member, space, has_history } = measure(&cluster, request).await?;
    let data = Breakdown::from(space);
    let notes = Vec::from_iter((!has_history).then(|| {
        format!("{member} shows only its current keys; to count history too, inspect a snapshot")
    }));
    let facts = [("Kind", "live cluster".into()), ("Member", member.clone())]
        .into_iter()
        .chain(data.facts());
    let is_known = |(name, _): &(&str, _)| has_history || !["Compacted at", "Data"].contains(name);
    let facts = table(facts.filter(is_known).map(|(name, fact)| [name.into(), fact]));
    let tables = if has_history { data.tables().join("\n") } else { data.table_of_current_keys() };
    let json = json!({
        "kind": "live cluster", "member": member, "hasHistory": has_history, "data": data, "notes": notes,
    });
    display::report(values, json, &format!("{facts}\n{tables}{}", display::notes(&notes)))
}

/// A quorate member reads its index, and no value. From etcd, every current value must be fetched.
pub(in crate::cli) async fn measure(
    cluster: &Cluster,
    request: SpaceRequest,
) -> Result<Measured, String> {
    let failed =
        |name, refusal| format!("cannot measure on {name}: {}", explain_admin_refusal(&refusal));
    // During an upgrade, only some of them can.
    for (member, running) in cluster.ranked().into_iter().filter(|(member, _)| !member.is_etcd()) {
        let (endpoint, name) = (running.endpoint.with_patience(LEAST_PATIENCE), member.label());
        match endpoint.call_admin(endpoint.admin().space(request.clone())).await {
            Ok(space) => return Ok(Measured { member: name, space, has_history: true }),
            Err(refusal) if refusal.code == Code::Unimplemented => {}
            Err(refusal) => return Err(failed(name, refusal)),
        }
    }
    let (member, running) = cluster.best()?;
    let space = read_all(&running.endpoint.with_patience(LEAST_PATIENCE), request).await;
    let space = space.map_err(|refusal| failed(member.label(), refusal))?;
    Ok(Measured { member: member.label(), space, has_history: false })
}

/// Each page is read at the newest revision, so that a compaction cannot end the pass.
async fn read_all(endpoint: &Endpoint, request: SpaceRequest) -> Result<SpaceResponse, RpcError> {
    let mut kv = KvClient::new(endpoint.channel.clone()).max_decoding_message_size(usize::MAX);
    let mut page = RangeRequest {
        key: if request.under.is_empty() {
            Bytes::from_static(&[0])
        } else {
            request.under.clone()
        },
        range_end: prefix_end(&request.under).into(),
        limit: FIRST_PAGE_KEYS,
        serializable: true,
        ..Default::default()
    };
    let (under, mut census) = (request.under.clone(), Census::new(request));
    let progress = display::counter("Reading keys", None);
    loop {
        let found = endpoint.call(kv.range(page.clone())).await?;
        for it in found.kvs.iter().filter(|it| it.key.starts_with(&under)) {
            census.add(Revision { key: &it.key, bytes: it.encoded_len() as u64, is_live: true });
        }
        progress.inc(found.kvs.len() as u64);
        let Some(last) = found.kvs.last().filter(|_| found.more) else {
            return Ok(census.finish(found.header.unwrap_or_default().revision, -1));
        };
        page.key = [&last.key[..], &[0]].concat().into();
        let limit = if found.encoded_len() < PAGE_BYTES { page.limit * 2 } else { page.limit / 2 };
        page.limit = limit.clamp(1, MOST_PAGE_KEYS);
    }
}
