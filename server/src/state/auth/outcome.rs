//! What auth operations answer, and what they ask of the member.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quorate_proto::authpb::Permission;
use quorate_proto::etcdserverpb::{
    AuthEnableResponse, AuthRoleGetResponse, AuthStatusResponse, AuthUserListResponse,
    ResponseHeader,
};

use super::PasswordStamp;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AuthOutcome {
    Done,
    Status {
        enabled: bool,
        revision: u64,
    },
    /// Of users or of roles.
    Names(Vec<String>),
    Permissions(Vec<Permission>),
    /// Not a response yet: the member that checked the password makes a token from it.
    LoggedIn(Login),
}

impl AuthOutcome {
    /// Responses with the same fields are the same bytes, so one message stands for each kind.
    pub(crate) fn encode(self, header: ResponseHeader) -> Bytes {
        let header = Some(header);
        match self {
            Self::Done | Self::LoggedIn(_) => AuthEnableResponse { header }.encode_to_vec(),
            Self::Status { enabled, revision } => {
                AuthStatusResponse { header, enabled, auth_revision: revision }.encode_to_vec()
            }
            Self::Names(users) => AuthUserListResponse { header, users }.encode_to_vec(),
            Self::Permissions(perm) => AuthRoleGetResponse { header, perm }.encode_to_vec(),
        }
        .into()
    }
}

/// Simple tokens are not replicated state. Each member keeps its own table from these.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AuthEffect {
    LoggedIn(Login),
    /// The user was deleted or got a new password.
    LoggedOut {
        user: Arc<str>,
    },
    Disabled,
}

/// An applied login. Its simple token is `<secret>.<token_index>`.
#[derive(Clone, PartialEq)]
pub(crate) struct Login {
    pub user: Arc<str>,
    pub password: PasswordStamp,
    pub auth_revision: u64,
    pub secret: Box<str>,
    pub token_index: u64,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}
