//! Answering many waiting calls from another thread, with one wake-up for each of theirs.

use quorate_proto::error;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::replica::waiter::{Caller, Waiter};
use crate::service::{Room, RpcResult};
use crate::telemetry::traces::StageSpan;

pub(super) type Listener<T> = Box<dyn FnOnce(&RpcResult<T>) + Send>;

pub(super) struct AnswerTo<T> {
    runtime: Option<Handle>,
    sender: oneshot::Sender<RpcResult<T>>,
    /// Given back with the answer, not when the client hangs up, since its work goes on regardless.
    _room: Option<Room>,
    /// Hears the answer first, whether or not the caller is still there.
    pub listener: Option<Listener<T>>,
    /// For a write that is traced. Only the apply thread knows when it was committed.
    pub until_committed: StageSpan,
}

impl<T> AnswerTo<T> {
    pub(super) fn this_task(room: Option<Room>) -> (Self, impl Future<Output = RpcResult<T>>) {
        let (sender, answer) = oneshot::channel();
        let answer = async { answer.await.unwrap_or(Err(error::STOPPED)) };
        let (runtime, until_committed) = (Handle::try_current().ok(), StageSpan::NONE);
        (Self { runtime, sender, _room: room, listener: None, until_committed }, answer)
    }

    pub(super) fn answer(self, answer: RpcResult<T>) {
        self.listener.into_iter().for_each(|listener| listener(&answer));
        let _caller_has_gone = self.sender.send(answer);
    }
}

impl<T> Caller for AnswerTo<T> {
    fn has_gone(&self) -> bool {
        self.sender.is_closed()
    }
}

pub(super) type Reader = Waiter<AnswerTo<()>>;

pub(super) fn answer_readers(readers: Vec<Reader>, answer: &RpcResult<()>) {
    answer_all(readers.into_iter().map(|reader| (reader.caller, answer.clone())));
}

/// Waking a task from outside its runtime costs a system call, so each runtime is sent one task
/// that wakes the rest from inside.
pub(super) fn answer_all<T: Send + 'static>(
    answers: impl IntoIterator<Item = (AnswerTo<T>, RpcResult<T>)>,
) {
    let mut by_runtime: Vec<(Option<Handle>, Vec<_>)> = Vec::new();
    let id = |runtime: &Option<Handle>| runtime.as_ref().map(Handle::id);
    for (AnswerTo { runtime, sender, listener, .. }, answer) in answers {
        listener.into_iter().for_each(|listener| listener(&answer));
        match by_runtime.iter_mut().find(|(known, _)| id(known) == id(&runtime)) {
            Some((_, group)) => group.push((sender, answer)),
            None => by_runtime.push((runtime, vec![(sender, answer)])),
        }
    }
    for (runtime, group) in by_runtime {
        let runtime = runtime.filter(|_| group.len() > 1);
        let wake = || group.into_iter().for_each(|(sender, answer)| drop(sender.send(answer)));
        match runtime {
            Some(runtime) => drop(runtime.spawn(async { wake() })),
            None => wake(),
        }
    }
}
