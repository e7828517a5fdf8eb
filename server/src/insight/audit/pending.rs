//! The line of a call that is under way.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use quorate_proto::{Code, RpcError};

use super::Audit;
use super::event::{Class, Event};
use super::subject::{LEASE, LOGIN, Subject};
use super::touch::Step;
use crate::service::shares::OWN_NAME;
use crate::service::{Caller, RpcResult};
use crate::state::auth::Identity;
use crate::state::{Body, Lease, Outcome};

/// It is logged when it is dropped. If nobody has told it how the call ended, it was given up.
pub(crate) struct Pending {
    audit: Arc<Audit>,
    event: Option<Box<Event>>,
    keys: Step,
}

impl Pending {
    pub(super) fn new(
        audit: Arc<Audit>,
        operation: &'static str,
        caller: Option<&Caller>,
        Subject { class, keys, details }: Subject,
    ) -> Self {
        let is_a_client = |it: &&Caller| it.remote.is_some() || it.party.name() != OWN_NAME;
        let event = Event {
            origin: caller.filter(is_a_client).map(Caller::origin),
            details,
            result: Err(RpcError::new(Code::Cancelled, "it was given up before it had an answer")),
            // A change has none until it is proposed. Not every admin call says when it is.
            may_have_effect: class == Class::Admin,
            ..Event::new(class, operation)
        };
        Self { audit, event: Some(event.into()), keys }
    }

    /// With auth off, nobody is a user.
    pub(crate) fn identify(&mut self, who: &Identity) {
        if let Some(event) = self.event.as_mut().filter(|_| who.auth_revision != 0) {
            event.user = who.user.clone();
        }
    }

    /// The lease that it is to end, as it is now. Its keys are logged if no result comes in time.
    pub(crate) fn expect_to_end(&mut self, lease: Option<&Lease>) {
        self.event.iter_mut().for_each(|event| event.lease = lease.cloned());
    }

    /// Takes the store's revision.
    pub(crate) fn end(mut self, result: Result<i64, &RpcError>) {
        self.event.iter_mut().for_each(|event| event.result = result.map_err(Clone::clone));
    }

    /// Its entry is about to go to the log. The function is for that entry's result.
    pub(crate) fn follow_entry(mut self) -> impl FnOnce(&RpcResult<Outcome>) + Send {
        self.event.iter_mut().for_each(|event| event.may_have_effect = true);
        move |result| {
            if let (Ok(Outcome { body, .. }), Some(event)) = (result, &mut self.event) {
                std::mem::replace(&mut self.keys, Step::Nothing)
                    .settle(Some(body), &mut event.touches);
                match body {
                    Body::Txn(txn) => event.details.push(("succeeded", txn.succeeded.to_string())),
                    Body::LeaseGranted { id, .. } => event.details.push((LEASE, format!("{id:x}"))),
                    Body::LeaseRevoked(lease) => event.lease = Some((**lease).clone()),
                    _ => {}
                }
            }
            self.end(result.as_ref().map(|outcome| outcome.revision));
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Some(mut event) = self.event.take() else { return };
        std::mem::replace(&mut self.keys, Step::Nothing).settle(None, &mut event.touches);
        if event.class == Class::Login {
            let name = event.details.iter().find(|(name, _)| *name == LOGIN);
            event.user =
                name.filter(|_| event.result.is_ok()).map(|(_, name)| name.as_str().into());
        }
        if event.is_refusal() {
            event.lease = None;
        }
        event.time = Timestamp::now();
        self.audit.submit(*event);
    }
}

tokio::task_local! {
    static CURRENT: Slot;
}

/// Where a call keeps its line, so that its proposal can take it along.
#[derive(Clone, Default)]
pub(crate) struct Slot(Option<Arc<Mutex<Option<Pending>>>>);

impl Slot {
    pub(crate) fn holding(line: Option<Pending>) -> Self {
        Self(line.map(|line| Arc::new(Mutex::new(Some(line)))))
    }

    /// That of the call that this task is running.
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Clone::clone).unwrap_or_default()
    }

    pub(crate) fn scope<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, call)
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Pending)) {
        if let Some(slot) = &self.0
            && let Some(line) = &mut *slot.lock()
        {
            edit(line);
        }
    }

    pub(crate) fn take(&self) -> Option<Pending> {
        self.0.as_ref()?.lock().take()
    }
}
