//! Gives each call its line in the audit log, with the user that it acts as.

use std::sync::Arc;

use bytes::Bytes;
use quorate_proto::{Method, RpcError};

use super::auth::Access;
use crate::insight::audit::{Audit, Pending, Slot};
use crate::service::{Caller, RpcResult};

#[derive(Clone)]
pub(super) struct Auditor {
    pub log: Arc<Audit>,
    pub access: Arc<Access>,
}

impl Auditor {
    pub(super) fn follow<T, Call: Future<Output = RpcResult<T>>>(
        &self,
        (method, caller, request): (Method, &Caller, &Bytes),
        call: Call,
    ) -> impl Future<Output = RpcResult<T>> + use<T, Call> {
        let mut line = self.log.begin_call(method, caller, request);
        // Now, since the call may end its own login, or switch auth off.
        line.iter_mut().for_each(|line| self.identify(line, caller));
        let (slot, this, caller) = (Slot::holding(line), self.clone(), caller.clone());
        async move {
            let result = slot.clone().scope(call).await;
            slot.take().into_iter().for_each(|line| this.end(line, &caller, result.as_ref().err()));
            result
        }
    }

    pub(super) fn end(&self, mut line: Pending, caller: &Caller, refusal: Option<&RpcError>) {
        self.identify(&mut line, caller);
        line.end(refusal.map_or(Ok(self.access.board.revision()), Err));
    }

    fn identify(&self, line: &mut Pending, caller: &Caller) {
        self.access.identify(caller).iter().for_each(|who| line.identify(who));
    }
}

/// For a change that the member makes unasked, with the request that would have asked for it.
pub(super) async fn follow_own<T>(
    auditor: &Option<Auditor>,
    (method, request): (Method, impl prost::Message),
    change: impl Future<Output = RpcResult<T>>,
) -> RpcResult<T> {
    let Some(Auditor { log, access }) = auditor else { return change.await };
    let line = log.begin_own(method, &request);
    let result = change.await;
    line.into_iter().for_each(|line| line.end(result.as_ref().map(|_| access.board.revision())));
    result
}
