//! Answering many waiting requests from another thread, with one wake-up for each of theirs.

use std::time::Instant;

use quorate_proto::error;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::service::RpcResult;

/// A request that waits for the pipeline. It has no timer of its own: ticks look for overdue ones.
pub(crate) struct Waiter<T> {
    runtime: Handle,
    reply: oneshot::Sender<RpcResult<T>>,
    pub began: Instant,
    pub deadline: Instant,
}

impl<T> Waiter<T> {
    pub(crate) fn new(
        began: Instant,
        deadline: Instant,
    ) -> (Self, impl Future<Output = RpcResult<T>>) {
        let (reply, answer) = oneshot::channel();
        let answer = async { answer.await.unwrap_or(Err(error::STOPPED)) };
        (Self { runtime: Handle::current(), reply, began, deadline }, answer)
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

/// Waking a task from outside its runtime costs a system call, so each runtime is sent one task
/// that wakes the rest from inside.
pub(crate) fn answer_all<T: Send + 'static>(
    answers: impl IntoIterator<Item = (Waiter<T>, RpcResult<T>)>,
) {
    let mut by_runtime: Vec<(Handle, Vec<_>)> = Vec::new();
    for (Waiter { runtime, reply, .. }, answer) in answers {
        match by_runtime.iter_mut().find(|(known, _)| known.id() == runtime.id()) {
            Some((_, group)) => group.push((reply, answer)),
            None => by_runtime.push((runtime, vec![(reply, answer)])),
        }
    }
    for (runtime, group) in by_runtime {
        let is_single = group.len() == 1;
        let wake = || group.into_iter().for_each(|(reply, answer)| drop(reply.send(answer)));
        if is_single {
            wake();
        } else {
            runtime.spawn(async { wake() });
        }
    }
}
