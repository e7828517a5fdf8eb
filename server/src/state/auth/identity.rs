use std::sync::Arc;

use quorate_proto::etcdserverpb::RequestHeader;

use super::{AuthState, PasswordStamp, ROOT};

/// Whom a request acts for. The default is nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub user: Option<Arc<str>>,
    /// The auth revision at which the user was identified; 0 if auth was off.
    pub auth_revision: u64,
    /// The password that the user proved, unless a certificate vouches for them.
    pub password: Option<PasswordStamp>,
}

impl Identity {
    /// For a member's own proposals, such as revoking an expired lease.
    pub(crate) fn root(auth: &AuthState) -> Self {
        if !auth.enabled() {
            return Self::default();
        }
        Self { user: Some(ROOT.into()), auth_revision: auth.revision(), password: None }
    }

    /// Empty for nobody.
    pub(crate) fn name(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }

    pub(crate) fn header(&self, id: u64) -> RequestHeader {
        let username = if self.auth_revision == 0 { "" } else { self.name() };
        RequestHeader { id, username: username.into(), auth_revision: self.auth_revision }
    }
}

impl From<&RequestHeader> for Identity {
    fn from(header: &RequestHeader) -> Self {
        let user = (!header.username.is_empty()).then(|| header.username.as_str().into());
        Self { user, auth_revision: header.auth_revision, password: None }
    }
}
