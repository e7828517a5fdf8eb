//! Values that are not in memory: reading them for replies and writes, and mending damaged ones.

mod mender;
mod read_ahead;
mod scrub;

use std::sync::Arc;

use futures_util::{StreamExt, stream};

pub(super) use self::mender::{Mender, VALUES_ROUTE};
use self::read_ahead::{BYTES_AHEAD, ReadAhead};
pub(super) use self::scrub::Scrub;
use super::peers::Peers;
use super::pipeline::Board;
use crate::disk::DataDir;
use crate::runtime::Runtime;
use crate::service::shares::CALL_BYTES;
use crate::service::{Budget, Party, Reply, Room, RpcResult, Work};
use crate::state::{Record, Unreadable, Unsent};

/// A reply with more values than this is a scan, which evicts nothing from the cache.
const SCAN_VALUES: usize = 16;

/// What a reply of that many keys holds until it is sent, if none of its values is large.
pub(super) fn reply_bytes(keys: usize) -> usize {
    keys * size_of::<Record>() + BYTES_AHEAD
}

pub(super) struct Values {
    dir: Arc<DataDir>,
    pub mender: Mender,
}

impl Values {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        peers: Arc<Peers>,
        dir: Arc<DataDir>,
        own_party: Party,
    ) -> Self {
        Self { dir, mender: Mender::new(runtime, board, peers, own_party) }
    }

    /// `keys` are those that the message points to. A list comes with its room; others wait for some.
    pub(super) async fn reply(
        self: &Arc<Self>,
        party: &Party,
        unsent: Unsent,
        keys: usize,
        room: Option<Room>,
    ) -> RpcResult<Reply> {
        let (len, values, pieces) = match unsent {
            Unsent::Whole(bytes) => return Ok(Reply::Whole(bytes)),
            Unsent::Pieces { len, values, pieces } => (len, values, pieces),
        };
        let begin = async move {
            self.bring_into_memory(party, Vec::from_iter(values.damaged)).await?;
            let keys = keys.max(values.count);
            let bytes = len.min(reply_bytes(keys) + 2 * values.largest);
            let room = match room {
                Some(mut room) => {
                    room.shrink_to(bytes);
                    room.grow_to(bytes);
                    Some(room)
                }
                None if keys == 0 || len <= CALL_BYTES => None,
                None => {
                    let _meanwhile = party.overdraw(Budget::Calls, keys * size_of::<Record>());
                    Some(party.reserve(Budget::Pages, bytes).await)
                }
            };
            let is_scan = values.count > SCAN_VALUES;
            let mut pieces = ReadAhead::new(self.clone(), party.clone(), pieces, is_scan);
            // While nothing has been sent, a failure can still be the call's answer.
            let mut first = pieces.first_ones().await?;
            let reply = match &mut first[..] {
                [whole] if whole.len() == len => Reply::Whole(std::mem::take(whole)),
                _ => {
                    let rest = stream::unfold(pieces, async |mut it| Some((it.next().await?, it)));
                    let pieces = stream::iter(first.into_iter().map(Ok)).chain(rest).boxed();
                    Reply::Pieces { len, pieces }
                }
            };
            Ok(reply.holding(room))
        };
        Box::pin(begin).await
    }

    /// So that apply need not wait for the disk, and a write that would block it is refused.
    pub(super) async fn bring_into_memory(
        &self,
        party: &Party,
        records: Vec<Record>,
    ) -> RpcResult<()> {
        for record in records {
            let dir = self.dir.clone();
            let read = party.run(Work::FewValues, move |_| {
                record.with_value(|bytes| dir.cache.offer(&record, bytes, false))
            });
            if let Err(unreadable) = read.await? {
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
