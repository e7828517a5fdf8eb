//! How a member lets a call in: identify the caller, check, and log a refusal.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::{Method, RpcError, error};
use tracing::warn;

use super::Authenticator;
use crate::member::pipeline::{Board, Log};
use crate::service::{Caller, RpcResult};
use crate::state::View;
use crate::state::auth::{Denial, Identity, Verdict};
use crate::state::auth::{
    authorize_admin, authorize_request, authorize_user, is_plainly_permitted,
};

/// How long a refusal may be held back while this member makes sure that it is up to date.
const CATCH_UP: Duration = Duration::from_secs(3);
const MAX_LOGGED_BYTES: usize = 256;

pub(in crate::member) struct Access {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub authenticator: Authenticator,
}

impl Access {
    /// Who the caller is, by what this member has applied. It admits nobody.
    pub(crate) fn identify(&self, caller: &Caller) -> Option<Identity> {
        self.authenticator.identify(caller, &self.board.auth()).ok()
    }

    /// Identifies the caller and runs `check`, both at the view that it returns.
    pub(crate) async fn admit(
        &self,
        caller: &Caller,
        check: impl Fn(&View, &Identity) -> Verdict,
    ) -> RpcResult<(Identity, Arc<View>)> {
        // Another member may just have acknowledged the login or the grant that the call needs.
        let mut has_caught_up = false;
        loop {
            let view = self.board.views.current().await;
            let identified = self.authenticator.identify(caller, view.auth());
            if has_caught_up || !self.authenticator.may_be_ahead(caller, &identified, view.auth()) {
                let who = identified.inspect_err(|error| log_bad_token(caller, error))?;
                match check(&view, &who) {
                    Ok(()) => return Ok((who, view)),
                    Err(denial) if has_caught_up || denial.error == error::AUTH_OLD_REVISION => {
                        return Err(deny(denial, &who));
                    }
                    Err(_) => {}
                }
            }
            drop(view);
            // Boxed, so that the rare path adds nothing to the size of every call's future.
            Box::pin(self.catch_up()).await;
            has_caught_up = true;
        }
    }

    pub(crate) async fn require_root(
        &self,
        caller: &Caller,
        method: Method,
    ) -> RpcResult<Identity> {
        self.require_root_for(caller, method.name()).await
    }

    pub(crate) async fn require_root_for(
        &self,
        caller: &Caller,
        operation: &'static str,
    ) -> RpcResult<Identity> {
        // Apply checks none of these calls again, so a role that was just revoked must show here.
        if self.board.auth().enabled() {
            self.catch_up().await;
        }
        Ok(self.admit(caller, |view, who| authorize_admin(view, who, operation)).await?.0)
    }

    pub(crate) async fn require_user(
        &self,
        caller: &Caller,
        method: Method,
    ) -> RpcResult<Identity> {
        Ok(self.admit(caller, |view, who| authorize_user(view, who, method.name())).await?.0)
    }

    /// The identity to propose a client's operation under. Apply checks again, but by the rules of
    /// the cluster's version, and what is refused here never takes up room in the log.
    pub(crate) async fn admit_operation(
        &self,
        caller: &Caller,
        operation: &Operation,
    ) -> RpcResult<Identity> {
        {
            let auth = self.board.auth();
            if let Ok(who) = self.authenticator.identify(caller, &auth)
                && is_plainly_permitted(&auth, &who, operation)
            {
                return Ok(who);
            }
        }
        Ok(self.admit(caller, |view, who| authorize_request(view, who, operation)).await?.0)
    }

    /// Without a leader, what this member has applied must do.
    async fn catch_up(&self) {
        if self.board.has_leader() {
            self.log.catch_up_within(CATCH_UP).await;
        }
    }
}

/// Logs a refusal, and gives the error for the client.
pub(crate) fn deny(denial: Denial, who: &Identity) -> RpcError {
    warn!(
        user = %Logged(who.name().as_bytes()),
        operation = denial.operation,
        key = %Logged(&denial.key),
        range_end = %Logged(&denial.range_end),
        error = %denial.error,
        "request denied"
    );
    denial.error
}

fn log_bad_token(caller: &Caller, error: &RpcError) {
    let remote = caller.remote.map(tracing::field::display);
    warn!(remote, %error, "token refused");
}

/// A client's bytes, escaped and cut short.
pub(super) struct Logged<'a>(pub &'a [u8]);

impl fmt::Display for Logged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_at_checked(MAX_LOGGED_BYTES) {
            Some((shown, [_, ..])) => write!(f, "{}...", shown.escape_ascii()),
            _ => write!(f, "{}", self.0.escape_ascii()),
        }
    }
}
