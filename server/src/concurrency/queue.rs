//! The line of callers for one name: keys `<name>/<lease in hex>`, the oldest first.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt};
use quorate_proto::error;
use quorate_proto::etcdserverpb::compare::TargetUnion;
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::watch_create_request::FilterType;
use quorate_proto::etcdserverpb::{self as pb, request_op::Request, response_op::Response};
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::v3electionpb::LeaderResponse;
use tokio::sync::oneshot;
use tracing::warn;

use super::client::{Client, delete, get, put, txn, watch_after, write_if};
use crate::metrics::CallClock;
use crate::service::RpcResult;

/// How long leaving is tried, whether or not the caller is still there.
const PATIENCE: Duration = Duration::from_secs(30);
/// A waiter looks again this often, which keeps its simple token alive for leaving.
const RECHECK: Duration = Duration::from_secs(60);

pub(super) struct Queue {
    pub client: Client,
    pub start: Bytes,
    pub end: Bytes,
}

pub(super) struct Turn {
    pub header: Option<pb::ResponseHeader>,
    pub entry: KeyValue,
}

impl Queue {
    pub(super) fn new(client: Client, name: &[u8]) -> Self {
        Self { client, start: [name, b"/"].concat().into(), end: [name, b"0"].concat().into() }
    }

    pub(super) async fn head(&self) -> RpcResult<LeaderResponse> {
        let found = self.client.insist(&txn([self.first(SortOrder::Ascend, 0)])).await?;
        Ok(LeaderResponse { header: found.header, kv: found_by(&found, 0) })
    }

    /// Joins the line and waits to be first. `None` if the entry is deleted meanwhile, as when its
    /// lease ends. Dropping the future leaves the line.
    pub(super) async fn take_turn(self, lease: i64, value: Bytes) -> RpcResult<Option<Turn>> {
        let (reply, turn) = oneshot::channel();
        let (took, taken) = oneshot::channel();
        let runtime = self.client.runtime.clone();
        runtime.spawn(
            CallClock::current().scope(self.stand_in_line(lease, value, reply, taken)).boxed(),
        );
        let turn = turn.await.map_err(|_| error::STOPPED)?;
        let _ = took.send(());
        turn
    }

    /// A task of its own, because a write that is under way must be undone if the caller goes.
    async fn stand_in_line(
        self,
        lease: i64,
        value: Bytes,
        mut reply: oneshot::Sender<RpcResult<Option<Turn>>>,
        taken: oneshot::Receiver<()>,
    ) {
        let (turn, is_first) = match self.join(lease, value).await {
            Ok(joined) => joined,
            Err(error) => return drop(reply.send(Err(error))),
        };
        let entry = turn.entry.clone();
        let result = match is_first {
            true => Ok(Some(turn)),
            false => tokio::select! {
                biased;
                result = CallClock::current().pause_during(self.wait(&entry)) => result,
                () = reply.closed() => Err(error::CANCELED),
            },
        };
        if result.is_err() {
            self.leave(&entry).await;
            return drop(reply.send(result));
        }
        let _ = reply.send(result);
        let was_held_already = is_first && entry.version > 1;
        if taken.await.is_err() && !was_held_already {
            self.leave(&entry).await;
        }
    }

    /// Writes the entry even if it is there: its place stays, and an earlier call that is leaving
    /// with the same lease can then no longer delete it.
    async fn join(&self, lease: i64, value: Bytes) -> RpcResult<(Turn, bool)> {
        let lease = self.client.lease_or_new(lease).await?;
        let sign = if lease < 0 { "-" } else { "" };
        let suffix = format!("{sign}{:x}", lease.unsigned_abs());
        let key = [&self.start, suffix.as_bytes()].concat().into();
        let join = txn([put(&key, value, lease), get(&key), self.first(SortOrder::Ascend, 0)]);
        let joined = self.client.txn(&join).await?;
        let entry = found_by(&joined, 1).ok_or(error::KEY_NOT_FOUND)?;
        let head = found_by(&joined, 2);
        let is_first = head.is_some_and(|head| head.create_revision == entry.create_revision);
        Ok((Turn { header: joined.header, entry }, is_first))
    }

    /// Each waiter watches only the one ahead of it, so a release wakes one.
    async fn wait(&self, entry: &KeyValue) -> RpcResult<Option<Turn>> {
        let look =
            txn([get(&entry.key), self.first(SortOrder::Descend, entry.create_revision - 1)]);
        loop {
            let found = self.client.insist(&look).await?;
            let own =
                found_by(&found, 0).filter(|own| own.create_revision == entry.create_revision);
            let (Some(_), Some(ahead)) = (&own, found_by(&found, 1)) else {
                return Ok(own.map(|entry| Turn { header: found.header, entry }));
            };
            let deletions = [&ahead.key, &entry.key].map(|key| pb::WatchCreateRequest {
                filters: vec![FilterType::Noput.into()],
                ..watch_after(key, found.header)
            });
            let mut deletions = self.client.watch(deletions.into()).await?;
            self.client.runtime.timeout(RECHECK, deletions.try_next()).await.unwrap_or(Ok(None))?;
        }
    }

    async fn leave(&self, entry: &KeyValue) {
        let mut client = self.client.clone();
        client.caller.require_leader = false;
        let unchanged = TargetUnion::ModRevision(entry.mod_revision);
        let leave = write_if(&entry.key, unchanged, delete(&entry.key));
        let left = client.runtime.timeout(PATIENCE, client.insist(&leave));
        if let Err(error) = left.await.unwrap_or(Err(error::TIMEOUT)) {
            warn!(lease = %format_args!("{:x}", entry.lease), %error,
                "an abandoned lock or campaign stays in line until its lease ends");
        }
    }

    /// The oldest or newest entry; with a `max_create_revision`, among those up to it.
    fn first(&self, order: SortOrder, max_create_revision: i64) -> Request {
        Request::RequestRange(pb::RangeRequest {
            key: self.start.clone(),
            range_end: self.end.clone(),
            limit: 1,
            sort_target: SortTarget::Create.into(),
            sort_order: order.into(),
            max_create_revision,
            ..Default::default()
        })
    }
}

/// The first key that the txn's operation at `position` found.
fn found_by(txn: &pb::TxnResponse, position: usize) -> Option<KeyValue> {
    match txn.responses.get(position)?.response.as_ref()? {
        Response::ResponseRange(range) => range.kvs.first().cloned(),
        _ => None,
    }
}
