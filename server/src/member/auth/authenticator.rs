//! Turns a caller's token or certificate into an identity.

use std::sync::Arc;

use quorate_proto::{Code, RpcError, error};

use super::options::{TokenOptionsError, Tokens};
use super::passwords::{Passwords, in_background};
use super::simple_tokens;
use crate::config::AuthConfig;
use crate::runtime::Runtime;
use crate::service::{Caller, Party, RpcResult};
use crate::state::auth::{AuthEffect, AuthState, Identity, Login, User};

pub(crate) fn check_token_options(config: &AuthConfig) -> Result<(), TokenOptionsError> {
    Tokens::new(config).map(drop)
}

pub(crate) struct Authenticator {
    runtime: Runtime,
    tokens: Arc<Tokens>,
    pub(super) passwords: Passwords,
}

impl Authenticator {
    pub(crate) fn new(config: &AuthConfig, runtime: Runtime) -> Result<Self, TokenOptionsError> {
        Ok(Self {
            tokens: Arc::new(Tokens::new(config)?),
            passwords: Passwords { cost: config.bcrypt_cost },
            runtime,
        })
    }

    /// For the apply thread, before it publishes the change.
    pub(crate) fn observe(&self, effect: &AuthEffect) {
        let Tokens::Simple(tokens) = &*self.tokens else { return };
        match effect {
            AuthEffect::LoggedIn(login) => tokens.add(login, self.runtime.now()),
            AuthEffect::LoggedOut { user } => tokens.log_out(user),
            AuthEffect::Disabled => tokens.clear(),
        }
    }

    /// A snapshot does not say which entries it skips, so any change may have ended any token.
    pub(crate) fn follow_snapshot(&self, before: &AuthState, after: &AuthState) {
        if before.generation() != after.generation() {
            self.observe(&AuthEffect::Disabled);
        }
    }

    pub(crate) fn user_of(&self, token: &str) -> Option<Arc<str>> {
        match &*self.tokens {
            Tokens::None => None,
            Tokens::Simple(tokens) => tokens.user(token, self.runtime.now()),
            Tokens::Jwt(jwt) => jwt.identity(token, self.runtime.wall_time())?.user,
        }
    }

    /// A token takes precedence over a certificate, even a bad one.
    pub(super) fn identify(&self, caller: &Caller, auth: &AuthState) -> RpcResult<Identity> {
        let auth_revision = if auth.enabled() { auth.revision() } else { 0 };
        let Some(token) = caller.token.as_deref().filter(|_| auth.enabled()) else {
            let user = caller.common_name.clone();
            let auth_revision = if user.is_some() { auth_revision } else { 0 };
            return Ok(Identity { user, auth_revision, password: None });
        };
        let stamp_of = |user: &str| auth.user(user).map(User::password_stamp);
        match &*self.tokens {
            Tokens::None => Err(error::INVALID_AUTH_TOKEN),
            Tokens::Simple(tokens) => {
                let user =
                    tokens.user(token, self.runtime.now()).ok_or(error::INVALID_AUTH_TOKEN)?;
                Ok(Identity { password: stamp_of(&user), user: Some(user), auth_revision })
            }
            Tokens::Jwt(jwt) => {
                let who = jwt
                    .identity(token, self.runtime.wall_time())
                    .ok_or(error::INVALID_AUTH_TOKEN)?;
                let password = stamp_of(who.name());
                let is_replaced =
                    password.is_none() || who.password.is_some_and(|it| Some(it) != password);
                // etcd would go on accepting such a token for managing users and members.
                if is_replaced && who.auth_revision < auth_revision {
                    return Err(error::AUTH_OLD_REVISION);
                }
                Ok(Identity { password, ..who })
            }
        }
    }

    /// Whether the token may come from a login that this member has yet to apply.
    pub(super) fn may_be_ahead(
        &self,
        caller: &Caller,
        identified: &RpcResult<Identity>,
        auth: &AuthState,
    ) -> bool {
        match (identified, &*self.tokens, &caller.token) {
            (Ok(who), ..) => who.auth_revision > auth.revision(),
            (Err(_), Tokens::Simple(_), Some(token)) => simple_tokens::is_well_formed(token),
            _ => false,
        }
    }

    pub(super) async fn issue_token(&self, party: &Party, login: Login) -> RpcResult<String> {
        let (tokens, runtime) = (self.tokens.clone(), self.runtime.clone());
        let issue = move || match &*tokens {
            Tokens::None => Err(error::AUTH_FAILED),
            Tokens::Simple(_) => Ok(simple_tokens::token_of(&login)),
            Tokens::Jwt(jwt) => jwt.issue(&login, runtime.wall_time()).ok_or_else(|| {
                RpcError::new(Code::Unknown, "auth: token signing attempted with verify-only key")
            }),
        };
        match &*self.tokens {
            // An RSA signature takes milliseconds.
            Tokens::Jwt(_) => in_background(party, issue).await?,
            _ => issue(),
        }
    }
}
