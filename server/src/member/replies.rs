//! From an outcome to its reply. What takes long is done off the client threads, in turn with the
//! large reads of other clients.

use std::sync::Arc;
use std::time::Duration;

use quorate_proto::etcdserverpb::ResponseHeader;

use super::values::{Values, reply_bytes};
use crate::runtime::Runtime;
use crate::service::{Budget, Party, Reply, RpcResult, Work};
use crate::state::{Effort, Outcome, PAGE_KEYS, Remainder, Unsent};

/// A reply of no more keys is encoded on the spot.
const INLINE_KEYS: usize = 4096;

/// Work of no more steps runs among the pages, and takes a few milliseconds.
pub(super) const PAGE_STEPS: usize = 64 << 10;

/// A txn that has worked this long stands in line again before its next range.
const LONGEST_TURN: Duration = Duration::from_millis(10);

const SMALL_SORT: usize = 256;

type Encode = fn(Outcome, ResponseHeader) -> Unsent;

#[derive(Clone)]
pub(super) struct ReplyBuilder {
    pub runtime: Runtime,
    pub values: Arc<Values>,
}

enum Progress {
    Unfinished(Outcome),
    /// With the number of its keys.
    Encoded(Unsent, usize),
}

impl ReplyBuilder {
    pub(super) fn reply(
        &self,
        party: &Party,
        header: ResponseHeader,
        outcome: Outcome,
    ) -> impl Future<Output = RpcResult<Reply>> {
        self.reply_as(party, header, outcome, Outcome::encode)
    }

    pub(super) async fn reply_as(
        &self,
        party: &Party,
        header: ResponseHeader,
        outcome: Outcome,
        encode: Encode,
    ) -> RpcResult<Reply> {
        let left = outcome.remainder();
        if left.is_built() && left.unsorted.is_none() && left.keys <= INLINE_KEYS {
            return self.values.reply(party, encode(outcome, header), left.keys, None).await;
        }
        Box::pin(self.large_reply(party, header, outcome, encode)).await
    }

    async fn large_reply(
        &self,
        party: &Party,
        header: ResponseHeader,
        mut outcome: Outcome,
        encode: Encode,
    ) -> RpcResult<Reply> {
        let room = match outcome.remainder().keys {
            ..=PAGE_KEYS => None,
            keys => Some(party.reserve(Budget::Lists, reply_bytes(keys)).await),
        };
        let mut is_first_try = true;
        loop {
            let left = outcome.remainder();
            if let Some(count) = left.unsorted.filter(|_| left.is_built()) {
                outcome = self.sort(party, outcome, count).await?;
                continue;
            }
            let (work, steps) = class_of(left, std::mem::take(&mut is_first_try));
            let runtime = self.runtime.clone();
            let job = party.run(work, move |is_wanted| {
                let (effort, end) = (effort_of(steps, is_wanted), runtime.now() + LONGEST_TURN);
                outcome.build(&effort, &|| runtime.now() < end);
                match outcome.remainder() {
                    left if left.is_built() && left.unsorted.is_none() => {
                        Progress::Encoded(encode(outcome, header), left.keys)
                    }
                    _ => Progress::Unfinished(outcome),
                }
            });
            outcome = match job.await? {
                Progress::Unfinished(outcome) => outcome,
                Progress::Encoded(unsent, keys) => {
                    return self.values.reply(party, unsent, keys, room).await;
                }
            };
        }
    }

    async fn sort(&self, party: &Party, mut outcome: Outcome, count: usize) -> RpcResult<Outcome> {
        let work = if count > SMALL_SORT { Work::LargeSorts } else { Work::SmallSorts };
        let job = party.run(work, |is_wanted| {
            (outcome.sort_by_values(&Effort::as_long_as(is_wanted)), outcome)
        });
        let (sorted, outcome) = job.await?;
        if let Err(unreadable) = sorted {
            self.values.recover_from(unreadable).await?;
        }
        Ok(outcome)
    }
}

/// Where the next part is built, and in how many steps at most.
fn class_of(left: Remainder, is_first_try: bool) -> (Work, Option<usize>) {
    match left {
        Remainder { unbuilt_pages: 1, unbuilt_others: 0, keys: ..=PAGE_KEYS, .. } => {
            (Work::Pages, None)
        }
        _ if left.keys <= PAGE_STEPS && (is_first_try || left.is_built()) => {
            (Work::Pages, Some(PAGE_STEPS))
        }
        _ => (Work::Lists, None),
    }
}

pub(super) fn effort_of(steps: Option<usize>, is_wanted: &dyn Fn() -> bool) -> Effort<'_> {
    steps.map_or_else(|| Effort::as_long_as(is_wanted), Effort::up_to)
}
