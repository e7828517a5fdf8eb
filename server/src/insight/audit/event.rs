//! Something that has happened, on its way to the file.

use std::sync::Arc;

use jiff::Timestamp;
use quorate_proto::{Code, RpcError, error};
use serde::{Deserialize, Serialize};

use super::touch::Touch;
use crate::service::Origin;
use crate::state::Lease;

/// About what an event takes beside its keys and details.
const OVERHEAD_BYTES: usize = 512;

const KEYS_OF_A_REFUSAL: usize = 8;
const KEY_BYTES_OF_A_REFUSAL: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Change,
    Admin,
    Login,
    /// Logged on request.
    Read,
    /// Logged only if it is denied.
    Routine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    #[default]
    Ok,
    Denied,
    /// It had no effect.
    Failed,
    /// It may have taken effect, or still may.
    Unknown,
}

pub(super) struct Event {
    pub time: Timestamp,
    pub class: Class,
    pub operation: &'static str,
    pub user: Option<Arc<str>>,
    /// `None` for what the member does unasked.
    pub origin: Option<Origin>,
    pub touches: Vec<Touch>,
    /// One that has ended, or may have, with the keys that went with it.
    pub lease: Option<Lease>,
    pub details: Vec<(&'static str, String)>,
    /// The store's revision afterwards.
    pub result: Result<i64, RpcError>,
    /// Whether a failure leaves open that it took effect.
    pub may_have_effect: bool,
}

impl Event {
    pub(super) fn new(class: Class, operation: &'static str) -> Self {
        let (user, origin, touches, lease, details) = Default::default();
        let (time, result, may_have_effect) = (Timestamp::now(), Ok(0), false);
        Self {
            time,
            class,
            operation,
            user,
            origin,
            touches,
            lease,
            details,
            result,
            may_have_effect,
        }
    }

    pub(super) fn about_the_log(operation: &'static str) -> Self {
        Self::new(Class::Admin, operation)
    }

    pub(super) fn is_denial(&self) -> bool {
        use error::{AUTH_FAILED, AUTH_OLD_REVISION, USER_EMPTY};
        self.result.as_ref().is_err_and(|error| {
            matches!(error.code, Code::PermissionDenied | Code::Unauthenticated)
                || [AUTH_FAILED, AUTH_OLD_REVISION, USER_EMPTY].contains(error)
                // The user has no password.
                || self.class == Class::Login && error.message.starts_with("auth:")
        })
    }

    pub(super) fn verdict(&self) -> Verdict {
        let is_open = |code| matches!(code, Code::Unavailable | Code::Unknown | Code::Cancelled);
        match &self.result {
            Ok(_) => Verdict::Ok,
            Err(_) if self.is_denial() => Verdict::Denied,
            Err(error) if self.may_have_effect && is_open(error.code) => Verdict::Unknown,
            Err(_) => Verdict::Failed,
        }
    }

    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.verdict(), Verdict::Denied | Verdict::Failed)
    }

    /// In full, a few large txns would use up all the room that refusals have.
    pub(super) fn shorten_if_refused(&mut self) {
        if !self.is_refusal() {
            return;
        }
        if let left_out @ 1.. = self.touches.len().saturating_sub(KEYS_OF_A_REFUSAL) {
            self.details.push(("moreKeys", left_out.to_string()));
        }
        let kept = self.touches.iter().take(KEYS_OF_A_REFUSAL);
        self.touches = kept.map(|touch| touch.cut_to(KEY_BYTES_OF_A_REFUSAL)).collect();
    }

    /// A lease's keys are not counted, since the store's history holds them anyway.
    pub(super) fn bytes(&self) -> usize {
        let touches = self.touches.iter();
        OVERHEAD_BYTES
            + touches
                .map(|it| size_of::<Touch>() + it.key.len() + it.range_end.len())
                .sum::<usize>()
            + self.details.iter().map(|(_, text)| text.len()).sum::<usize>()
    }
}
