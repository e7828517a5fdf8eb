//! Reads of many keys. They run off the client threads, and share a budget for their replies.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use quorate_proto::{Code, RpcError, error};
use tokio::sync::Semaphore;

use crate::runtime::Runtime;
use crate::service::{Budget, Room, RpcResult};
use crate::state::{Cost, Estimate, Reads, Record, View};

/// A read of no more keys than this is answered on the spot.
const SMALL_KEYS: usize = 4096;

/// A reply holds a pointer to each of its keys until it is sent.
const KEY_BYTES: usize = size_of::<Record>();
const BUDGET_BYTES: u32 = 64 << 20;
const BUDGET_KEYS: usize = BUDGET_BYTES as usize / KEY_BYTES;
const WAITING_BYTES: u64 = 1 << 30;

pub(super) struct LargeReads {
    runtime: Runtime,
    patience: Duration,
    budget: Budget,
    /// One for each core, which also bounds the memory for collecting and sorting.
    turns: Arc<Semaphore>,
}

impl LargeReads {
    pub(super) fn new(runtime: Runtime, patience: Duration) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let budget = Budget::new(BUDGET_BYTES, WAITING_BYTES);
        Self { runtime, patience, budget, turns: Semaphore::new(cores).into() }
    }

    /// The reply is to hold the room that comes with the answer.
    pub(super) async fn read<R: Reads + Send + 'static, T: Send + 'static>(
        &self,
        view: Arc<View>,
        request: R,
        answer: impl FnOnce(&View, R) -> T + Send + 'static,
    ) -> RpcResult<(T, Option<Room>)> {
        let cost = request.cost(&view, Estimate::Quick);
        if cost.visited <= SMALL_KEYS && !cost.may_block {
            return Ok((answer(&view, request), None));
        }
        let answer = |view: &View, request, room| Ok((answer(view, request), Some(room)));
        Box::pin(self.with_room(view, request, cost, answer)).await
    }

    /// For a request whose reads the apply thread will run.
    pub(super) async fn room_for_reads<R: Reads + Send + 'static>(
        &self,
        view: Arc<View>,
        request: R,
    ) -> RpcResult<(R, Option<Room>)> {
        let cost = request.cost(&view, Estimate::Quick);
        if cost.held <= SMALL_KEYS {
            return Ok((request, None));
        }
        self.with_room(view, request, cost, |_, request, room| Ok((request, Some(room)))).await
    }

    async fn with_room<R: Reads + Send + 'static, T: Send + 'static>(
        &self,
        view: Arc<View>,
        request: R,
        cost: Cost,
        work: impl FnOnce(&View, R, Room) -> RpcResult<T> + Send + 'static,
    ) -> RpcResult<T> {
        let Self { runtime, patience, budget, turns } = self;
        let deadline = runtime.now() + *patience;
        let mut room = budget.reserve(cost.held * KEY_BYTES, runtime.sleep_until(deadline)).await?;
        let turn = runtime.timeout(deadline - runtime.now(), turns.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| error::TOO_MANY_REQUESTS)?;
        runtime
            .off_thread(move || {
                let _turn = turn;
                let held = request.cost(&view, Estimate::Close).held;
                let most = BUDGET_KEYS.max(view.record_count());
                if held > most {
                    let text =
                        format!("the txn reads {held} keys; split it to read at most {most}");
                    return Err(RpcError::new(Code::ResourceExhausted, text));
                }
                drop(room.split(room.num_permits().saturating_sub(held * KEY_BYTES)));
                work(&view, request, room)
            })
            .await?
    }
}
