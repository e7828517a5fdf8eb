//! Values that are not in memory: reading them for replies and writes, and mending damaged ones.

mod mender;
mod pool;
mod read_ahead;
mod scrub;

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use quorate_proto::etcdserverpb::ResponseHeader;
use tokio::sync::Semaphore;

pub(super) use self::mender::{Mender, VALUES_ROUTE};
use self::pool::Pool;
use self::read_ahead::ReadAhead;
pub(super) use self::scrub::Scrub;
use super::peers::Peers;
use super::pipeline::Board;
use crate::disk::DataDir;
use crate::runtime::Runtime;
use crate::service::{Reply, RpcResult};
use crate::state::{Outcome, Record, Unreadable, Unsent};

/// A reply with more values than this is a scan, which evicts nothing from the cache.
const SCAN_VALUES: usize = 16;

/// Of small sorts, and of large ones.
const SORTS_AT_ONCE: usize = 2;
const SMALL_SORT: usize = 256;

pub(super) struct Values {
    runtime: Runtime,
    dir: Arc<DataDir>,
    pool: Arc<Pool>,
    pub mender: Mender,
    sort_turns: [Arc<Semaphore>; 2],
}

impl Values {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        peers: Arc<Peers>,
        dir: Arc<DataDir>,
    ) -> Self {
        let pool = Arc::new(Pool::new(runtime.clone()));
        let mender = Mender::new(runtime.clone(), board, peers, pool.clone());
        let sort_turns = [(); 2].map(|()| Semaphore::new(SORTS_AT_ONCE).into());
        Self { runtime, dir, pool, mender, sort_turns }
    }

    pub(super) async fn reply_with(
        self: &Arc<Self>,
        header: ResponseHeader,
        outcome: Outcome,
    ) -> RpcResult<Reply> {
        let outcome = self.sorted(outcome).await?;
        self.reply(outcome.encode(header)).await
    }

    pub(super) async fn reply(self: &Arc<Self>, unsent: Unsent) -> RpcResult<Reply> {
        let (len, values, pieces) = match unsent {
            Unsent::Whole(bytes) => return Ok(Reply::Whole(bytes)),
            Unsent::Pieces { len, values, pieces } => (len, values, pieces),
        };
        let begin = async move {
            self.bring_into_memory(Vec::from_iter(values.damaged)).await?;
            let mut pieces = ReadAhead::new(self.clone(), pieces, values.count > SCAN_VALUES);
            // While nothing has been sent, a failure can still be the call's answer.
            let mut first = pieces.first_ones().await?;
            if let [whole] = &mut first[..]
                && whole.len() == len
            {
                return Ok(Reply::Whole(std::mem::take(whole)));
            }
            let rest = stream::unfold(pieces, async |mut it| Some((it.next().await?, it)));
            let pieces = stream::iter(first.into_iter().map(Ok)).chain(rest).boxed();
            Ok(Reply::Pieces { len, pieces })
        };
        begin.boxed().await
    }

    pub(super) async fn sorted(&self, mut outcome: Outcome) -> RpcResult<Outcome> {
        while let Some(count) = outcome.unsorted_count() {
            let sorting = async {
                let turn =
                    self.sort_turns[usize::from(count > SMALL_SORT)].clone().acquire_owned().await;
                let sort = move || (outcome.sort_by_values(), outcome, drop(turn));
                let (sorted, outcome, ()) = self.runtime.off_thread(sort).await?;
                if let Err(unreadable) = sorted {
                    self.recover_from(unreadable).await?;
                }
                RpcResult::Ok(outcome)
            };
            outcome = sorting.boxed().await?;
        }
        Ok(outcome)
    }

    /// So that apply need not wait for the disk, and a write that would block it is refused.
    pub(super) async fn bring_into_memory(&self, records: Vec<Record>) -> RpcResult<()> {
        for record in records {
            let dir = self.dir.clone();
            let read = move || record.with_value(|bytes| dir.cache.offer(&record, bytes, false));
            if let Err(unreadable) = self.pool.run(read).await? {
                self.recover_from(unreadable).await?;
            }
        }
        Ok(())
    }

    /// After a success, whatever met that value may be tried again.
    pub(super) async fn recover_from(&self, unreadable: Unreadable) -> RpcResult<()> {
        self.mender.mend_for_reader(vec![unreadable.record.clone()]).await?;
        if unreadable.record.value().is_lost() { Err(unreadable.into()) } else { Ok(()) }
    }
}
