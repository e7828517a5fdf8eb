//! Deletes directories whose TTL has run out. A lease deletes only its own keys, so a directory's
//! lease holds a timer key, and the leader deletes the whole tree once that is gone.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_proto::etcdserverpb::{RangeRequest, TxnRequest};
use tokio::time::sleep;
use tracing::warn;

use super::V2Host;
use super::layout::Space;
use super::path::Path;
use super::v3_client::{At, V3Client, delete_tree, last_written_at, revision_of};
use crate::service::RpcResult;

const INTERVAL: Duration = Duration::from_millis(250);
const DELETES_AT_ONCE: usize = 64;

pub(super) async fn run(v3: V3Client, host: &dyn V2Host) {
    let mut swept_at = None;
    loop {
        sleep(INTERVAL).await;
        let status = host.status();
        if status.leader != status.member_id || swept_at == Some(status.raft_index) {
            continue;
        }
        match sweep(&v3).await {
            Ok(()) => swept_at = Some(status.raft_index),
            Err(error) => {
                warn!(%error, "cannot check for expired v2 directories");
                sleep(20 * INTERVAL).await;
            }
        }
    }
}

async fn sweep(v3: &V3Client) -> RpcResult<()> {
    let read = async |space: Space, at, count_only| {
        let (key, range_end) = (space.inside(&Path::root()), space.end(&Path::root()));
        v3.range(at, RangeRequest { key, range_end, count_only, ..Default::default() }).await
    };
    let expiring = read(Space::Expiring, At::Local, true).await?;
    let at = At::Revision(revision_of(expiring.header));
    if expiring.count == 0 || read(Space::Timers, at, true).await?.count == expiring.count {
        return Ok(());
    }
    let timers = read(Space::Timers, at, false).await?.kvs;
    let running: HashSet<_> = timers.into_iter().map(|timer| timer.key).collect();
    let mut due = Vec::new();
    for kv in read(Space::Expiring, at, false).await?.kvs {
        let path = Space::Expiring.path(&kv.key);
        let Some(path) = path.filter(|path| !running.contains(&Space::Timers.key(path))) else {
            continue;
        };
        // A new TTL rewrites this key, and removing the TTL deletes it.
        let compare = vec![last_written_at(kv.key, kv.mod_revision)];
        due.push(TxnRequest { compare, success: delete_tree(&path).into(), failure: Vec::new() });
    }
    let delete = |txn| async move { v3.txn(&txn).await.map(drop) };
    stream::iter(due).map(Ok).try_for_each_concurrent(DELETES_AT_ONCE, delete).await
}
