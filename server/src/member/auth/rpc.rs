//! The Auth service.

use std::sync::Arc;

use bytes::Bytes;
use quorate_proto::etcdserverpb::{self as pb, internal_raft_request::Operation};
use quorate_proto::{Code, Method, RpcError, error};
use tracing::{info, warn};

use super::access::{Access, Logged};
use super::passwords::Attempt;
use super::simple_tokens::new_secret;
use crate::member::pipeline::{Board, Log};
use crate::member::versions::Versions;
use crate::service::{Caller, Party, Reply, RpcResult, decode};
use crate::state::auth::{AuthOutcome, Identity};
use crate::state::auth::{authorize_request, granted_permission, no_password_error};
use crate::state::{Body, Outcome};

/// A name is a key in snapshots, and bbolt takes none longer.
const MAX_NAME_BYTES: usize = 32_768;

pub(in crate::member) struct Accounts {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub versions: Arc<Versions>,
}

impl Accounts {
    pub(in crate::member) async fn call(
        &self,
        method: Method,
        caller: &Caller,
        request: Bytes,
    ) -> RpcResult<Reply> {
        let operation = match method {
            Method::Authenticate => return self.log_in(caller, decode(request)?).await,
            Method::AuthStatus => Operation::AuthStatus(decode(request)?),
            Method::AuthEnable => Operation::AuthEnable(decode(request)?),
            Method::AuthDisable => Operation::AuthDisable(decode(request)?),
            Method::UserAdd => Operation::AuthUserAdd(decode(request)?),
            Method::UserGet => Operation::AuthUserGet(decode(request)?),
            Method::UserList => Operation::AuthUserList(decode(request)?),
            Method::UserDelete => Operation::AuthUserDelete(decode(request)?),
            Method::UserChangePassword => Operation::AuthUserChangePassword(decode(request)?),
            Method::UserGrantRole => Operation::AuthUserGrantRole(decode(request)?),
            Method::UserRevokeRole => Operation::AuthUserRevokeRole(decode(request)?),
            Method::RoleAdd => Operation::AuthRoleAdd(decode(request)?),
            Method::RoleGet => Operation::AuthRoleGet(decode(request)?),
            Method::RoleList => Operation::AuthRoleList(decode(request)?),
            Method::RoleDelete => Operation::AuthRoleDelete(decode(request)?),
            Method::RoleGrantPermission => Operation::AuthRoleGrantPermission(decode(request)?),
            Method::RoleRevokePermission => Operation::AuthRoleRevokePermission(decode(request)?),
            _ => {
                return Err(RpcError::new(Code::Unimplemented, "not a method of the Auth service"));
            }
        };
        self.log.linearize().await?;
        let (who, view) =
            self.access.admit(caller, |view, who| authorize_request(view, who, &operation)).await?;
        if let Some(answer) = view.auth().read(&operation) {
            return Ok(Reply::Whole(answer?.encode(self.board.header(view.revision()))));
        }
        drop(view);
        let operation = self.prepare(&caller.party, operation).await?;
        let subject = subject(&operation).to_owned();
        if subject.len() > MAX_NAME_BYTES {
            return Err(error::REQUEST_TOO_LARGE);
        }
        let outcome = self.log.propose(&caller.party, operation, &who).await?;
        info!(
            user = %Logged(who.name().as_bytes()),
            operation = method.name(),
            subject = %Logged(subject.as_bytes()),
            "changed users or roles"
        );
        Ok(Reply::Whole(AuthOutcome::Done.encode(self.board.header(outcome.revision))))
    }

    /// Puts an operation in the form that every member of this cluster applies alike.
    async fn prepare(&self, party: &Party, mut operation: Operation) -> RpcResult<Operation> {
        let passwords = &self.access.authenticator.passwords;
        // etcd 3.4 ignores the hash in an entry, and makes its own from the password.
        let needs_plain = self.versions.may_have_etcd_3_4();
        match &mut operation {
            Operation::AuthRoleGrantPermission(grant) => {
                granted_permission(grant)?;
            }
            Operation::AuthUserAdd(add) if add.options.is_some_and(|it| it.no_password) => {
                add.password.clear();
            }
            Operation::AuthUserAdd(add) => {
                add.hashed_password = passwords.hash(party, &add.password).await?;
                if !needs_plain {
                    add.password.clear();
                }
            }
            Operation::AuthUserChangePassword(change) => {
                if !change.password.is_empty() {
                    change.hashed_password = passwords.hash(party, &change.password).await?;
                } else if needs_plain {
                    // etcd 3.4 would let anyone in with the empty password.
                    return Err(error::NOT_CAPABLE);
                }
                if !needs_plain {
                    change.password.clear();
                }
            }
            _ => {}
        }
        Ok(operation)
    }

    async fn log_in(&self, caller: &Caller, request: pb::AuthenticateRequest) -> RpcResult<Reply> {
        let (name, attempt) = (request.name, Attempt::new(request.password));
        self.log.linearize().await?;
        let response =
            self.log_in_as(&caller.party, &name, attempt).await.inspect_err(|error| {
                if *error != error::AUTH_NOT_ENABLED {
                    let remote = caller.remote.map(tracing::field::display);
                    warn!(user = %Logged(name.as_bytes()), remote, %error, "login failed");
                }
            })?;
        Ok(Reply::encode(&response))
    }

    async fn log_in_as(
        &self,
        party: &Party,
        name: &str,
        attempt: Attempt,
    ) -> RpcResult<pb::AuthenticateResponse> {
        let authenticator = &self.access.authenticator;
        loop {
            let (hash, checked) = {
                let auth = self.board.auth();
                if !auth.enabled() {
                    return Err(error::AUTH_NOT_ENABLED);
                }
                let user = auth.user(name).ok_or(error::AUTH_FAILED)?;
                (user.password_hash().ok_or_else(no_password_error)?.clone(), user.password_stamp())
            };
            if !authenticator.passwords.matches(party, attempt.clone(), hash).await? {
                return Err(error::AUTH_FAILED);
            }
            let login = Operation::Authenticate(pb::InternalAuthenticateRequest {
                name: name.into(),
                password: String::new(),
                simple_token: new_secret(),
            });
            let Outcome { revision, body } =
                self.log.propose(party, login, &Identity::default()).await?;
            // If the password changed while it was being checked, nobody ever learns this token.
            if let Body::Auth(AuthOutcome::LoggedIn(login)) = body
                && login.password == checked
            {
                let token = authenticator.issue_token(party, login).await?;
                return Ok(pb::AuthenticateResponse {
                    header: Some(self.board.header(revision)),
                    token,
                });
            }
        }
    }
}

/// The user or role that an operation changes.
fn subject(operation: &Operation) -> &str {
    match operation {
        Operation::AuthUserAdd(request) => &request.name,
        Operation::AuthUserDelete(request) => &request.name,
        Operation::AuthUserChangePassword(request) => &request.name,
        Operation::AuthUserGrantRole(request) => &request.user,
        Operation::AuthUserRevokeRole(request) => &request.name,
        Operation::AuthRoleAdd(request) => &request.name,
        Operation::AuthRoleDelete(request) => &request.role,
        Operation::AuthRoleGrantPermission(request) => &request.name,
        Operation::AuthRoleRevokePermission(request) => &request.role,
        _ => "",
    }
}
