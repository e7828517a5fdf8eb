//! The leader's side. Nothing is copied or staged on disk.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use quorate_proto::raftpb::{Message, Snapshot, SnapshotMetadata};
use tracing::{info, warn};

use super::{HELD_ROUTE, Held};
use crate::disk::{snapshot, transfer};
use crate::member::peers::ask_member;
use crate::member::pipeline::Log;
use crate::member::pipeline::inbox::Command;
use crate::net::BoxError;
use crate::peer::Links;
use crate::service::decode;
use crate::state::RowKey;

const HELD_PATIENCE: Duration = Duration::from_secs(5);

/// Raft would try again at the next heartbeat.
const FAILURE_PAUSE: Duration = Duration::from_millis(400);

pub(in crate::member::pipeline) async fn send(
    message: Message,
    links: Arc<dyn Links>,
    log: Arc<Log>,
) {
    let (to, started) = (message.to, log.runtime.now());
    let (member, sent) = (format!("{to:x}"), try_to_send(message, &*links, &log).await);
    match &sent {
        Ok(index) => info!(member, index, took = ?log.runtime.since(started), "sent a snapshot"),
        Err(error) => {
            warn!(member, %error, "failed to send a snapshot");
            log.runtime.sleep(FAILURE_PAUSE).await;
        }
    }
    let _stopping = log.send(Command::SnapshotSent { to, delivered: sent.is_ok() }).await;
}

async fn try_to_send(mut message: Message, links: &dyn Links, log: &Log) -> Result<u64, BoxError> {
    let held = ask_what_is_held(message.to, links, log).await?;
    let view = log.board.views.current().await;
    let (index, membership) = (view.applied_index(), view.membership());
    let metadata =
        SnapshotMetadata { conf_state: membership.conf_state(), index, term: view.applied_term() };
    message.snapshot = Some(Snapshot { data: Some(membership.to_v2_json().into()), metadata });

    if let Some(Held { damaged_revision: revision @ 1.., damaged_sub: sub, .. }) = held {
        let doubted = view.records_from(RowKey { revision, sub, is_tombstone: false }).next();
        doubted.into_iter().for_each(|record| log.board.repairs.report(record.clone()));
    }
    let (member, form) =
        (format!("{:x}", message.to), held.as_ref().map_or("bbolt", |_| "segments"));
    let resumed_bytes =
        held.iter().flat_map(|it| it.lens.values().copied()).fold(0, u64::saturating_add);
    info!(
        member,
        index, form, resumed_bytes, "sending a snapshot to a member that is behind the log"
    );
    let write = move |out: &mut dyn Write| match held {
        Some(held) => transfer::write(&view, &held.lens, out),
        None => snapshot::write(&view, out),
    };
    let (board, body) = (log.board.clone(), log.runtime.stream_from_background(Box::new(write)));
    let body = body.inspect_err(move |error: &io::Error| board.repairs.report_cause_of(error));
    links.send_snapshot(message, body.boxed()).await?;
    Ok(index)
}

async fn ask_what_is_held(id: u64, links: &dyn Links, log: &Log) -> Result<Option<Held>, BoxError> {
    let (client, members) = (&links.client(), log.board.membership());
    let own_id = &Bytes::copy_from_slice(&log.board.id.to_be_bytes());
    let ask = |url| async move { client.extension(&url, HELD_ROUTE, own_id.clone()).await };
    let answer = log.runtime.timeout(HELD_PATIENCE, ask_member(members.get(id), ask)).await??;
    Ok(answer.map(decode).transpose()?)
}
