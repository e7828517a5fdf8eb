//! Charts, backups and space. Where the admin service is out of reach, they say what is `missing`.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::quoratepb::{self as pb, OverviewRequest, OverviewResponse};
use quorate_proto::{Code, RpcError};
use serde_json::{Value, json};

use super::reader::{Reader, ask_admin, is_out_of_reach, unavailable};
use super::spelling::Names;
use crate::cli::endpoint::explain_admin_refusal;
use crate::cli::inspect::live::{Measured, measure};
use crate::cli::survey::{Cluster, Member, Running};

const PATIENCE_TO_LIST_ARCHIVE: Duration = Duration::from_secs(120);
const PREFIXES: u32 = 40;

async fn overview(
    member: &Member,
    Running { endpoint, .. }: &Running,
    with_history: bool,
) -> Result<OverviewResponse, RpcError> {
    ask_admin(
        member,
        endpoint.call_admin(endpoint.admin().overview(OverviewRequest { with_history })),
    )
    .await
}

/// The members that answered, and a sentence for each reason why others did not.
async fn overviews(
    cluster: &Cluster,
    with_history: bool,
) -> (Vec<(&Member, &Running, OverviewResponse)>, Vec<String>) {
    let asked = cluster.running().map(|(member, running)| overview(member, running, with_history));
    let (mut answered, mut refused) = (Vec::new(), Vec::<(String, Vec<String>)>::new());
    for ((member, running), answer) in cluster.running().zip(join_all(asked).await) {
        match answer.map_err(|refusal| explain_admin_refusal(&refusal)) {
            Ok(overview) => answered.push((member, running, overview)),
            Err(why) => match refused.iter_mut().find(|(known, _)| *known == why) {
                Some((_, names)) => names.push(member.label()),
                None => refused.push((why, vec![member.label()])),
            },
        }
    }
    let note = |(why, names): (_, Vec<_>)| format!("Nothing from {}: {why}.", names.join(", "));
    (answered, refused.into_iter().map(note).collect())
}

pub(super) async fn charts(cluster: &Cluster) -> Value {
    let moment = |it: &pb::Moment| {
        json!({
            "time": it.time,
            "requests": it.requests,
            "failures": it.failures,
            "revisions": it.revisions,
            "receivedBytes": it.received_bytes,
            "sentBytes": it.sent_bytes,
            "fsyncP99Seconds": it.fsync_p99_seconds,
            "dataBytes": it.data_bytes,
        })
    };
    let (answered, notes) = overviews(cluster, true).await;
    let members = answered.iter().map(|(member, _, overview)| {
        json!({ "name": member.label(), "moments": Value::from_iter(overview.history.iter().map(moment)) })
    });
    json!({ "members": Value::from_iter(members), "notes": notes })
}

/// From the member that has archived the most, since each may have an archive of its own.
pub(super) async fn backups(cluster: &Cluster) -> Result<Value, RpcError> {
    let (answered, mut notes) = overviews(cluster, false).await;
    let archiving = answered.iter().filter_map(|(_, running, it)| Some((running, it.backup?)));
    let Some((running, _)) = archiving.max_by_key(|(_, backup)| backup.revision) else {
        if !answered.is_empty() {
            notes.insert(0, "No member that answered has --backup-url.".into());
        }
        return Ok(json!({ "missing": notes.join(" ") }));
    };
    let endpoint = running.endpoint.with_patience(PATIENCE_TO_LIST_ARCHIVE);
    let archive = endpoint.call_admin(endpoint.admin().archive(pb::ArchiveRequest {})).await?;
    let spans = archive.spans.iter().map(|it| {
        json!({
            "timeline": it.timeline,
            "fromRevision": it.from_revision.to_string(),
            "toRevision": it.to_revision.to_string(),
            "fromTime": it.from_time,
            "toTime": it.to_time,
        })
    });
    Ok(json!({ "url": archive.url, "spans": Value::from_iter(spans) }))
}

/// Measuring etcd fetches every value, which the operator must ask for.
pub(super) async fn space(
    reader: &Reader,
    names: &Names,
    under: Bytes,
    may_read_values: bool,
) -> Result<Value, RpcError> {
    match reader.ask(async |member, running| overview(member, running, false).await).await {
        Ok(_) => {}
        Err(refusal) if refusal.code == Code::Unimplemented => {
            if !may_read_values {
                return Ok(json!({ "needsValues": true }));
            }
        }
        Err(refusal) if is_out_of_reach(&refusal) => {
            return Ok(json!({ "missing": explain_admin_refusal(&refusal) }));
        }
        Err(failure) => return Err(failure),
    }
    // At the top, one level would show all of Kubernetes as `/registry/`.
    let depth = if under.is_empty() { 2 } else { 1 };
    let request = pb::SpaceRequest { under, depth, limit: PREFIXES };
    let Measured { space, has_history, .. } =
        measure(&*reader.cluster().await?, request).await.map_err(unavailable)?;
    let usage = |it: &pb::Usage| {
        json!({
            "prefix": names.of(&it.prefix),
            "keys": it.keys,
            "revisions": it.revisions,
            "bytes": it.bytes,
            "historyBytes": it.history_bytes,
        })
    };
    Ok(json!({
        "hasHistory": has_history,
        "revision": space.revision.to_string(),
        "compactRevision": (space.compact_revision > 0).then(|| space.compact_revision.to_string()),
        "total": usage(&space.total.unwrap_or_default()),
        "prefixes": Value::from_iter(space.by_bytes.iter().map(usage)),
    }))
}
