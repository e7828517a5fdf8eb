//! Basic auth, as a v3 login.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::{AuthenticateRequest, AuthenticateResponse};
use quorate_proto::{Code, Method, RpcError, error};

use super::v3_client::V3Client;
use crate::service::{Caller, RpcResult};

const KEEP_FOR: Duration = Duration::from_secs(60);
const MAX_KEPT: usize = 1024;

/// Keeps the token of each recent login, to spare a bcrypt check and a log entry on every request.
/// Whether a token still holds is the service's decision, so none outlives its password.
pub(super) struct Logins {
    /// No password is kept, nor a digest that would be of use outside this process.
    secret: hmac::Key,
    tokens: Mutex<HashMap<Vec<u8>, TokenSince>>,
}

type TokenSince = (Arc<str>, Instant);

impl Logins {
    pub(super) fn new() -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self { secret, tokens: Mutex::default() }
    }

    pub(super) fn kept_token(&self, authorization: &str) -> Option<Arc<str>> {
        let digest = self.digest(credentials_in(authorization)?);
        self.tokens.lock().get(&digest).map(|(token, _)| token.clone())
    }

    fn digest(&self, credentials: &str) -> Vec<u8> {
        hmac::sign(&self.secret, credentials.as_bytes()).as_ref().to_vec()
    }

    /// Gives a caller with Basic credentials a token instead. `renew` forces a new login.
    pub(super) async fn resolve(&self, v3: &V3Client, renew: bool) -> RpcResult<V3Client> {
        let Some(credentials) = basic_credentials(&v3.caller) else { return Ok(v3.clone()) };
        let digest = self.digest(credentials);
        let kept = self.tokens.lock().get(&digest).cloned();
        let token = match kept.filter(|(_, since)| !renew && since.elapsed() < KEEP_FOR) {
            Some((token, _)) => token,
            None => {
                self.tokens.lock().remove(&digest);
                let token = log_in(v3, credentials).await?;
                let mut tokens = self.tokens.lock();
                tokens.retain(|_, (_, since)| since.elapsed() < KEEP_FOR);
                if tokens.len() < MAX_KEPT {
                    tokens.insert(digest, (token.clone(), Instant::now()));
                }
                token
            }
        };
        Ok(V3Client { caller: Caller { token: Some(token), ..v3.caller.clone() }, ..v3.clone() })
    }
}

/// Whether a new login might get past this refusal.
pub(super) fn is_stale_login(caller: &Caller, refusal: &RpcError) -> bool {
    basic_credentials(caller).is_some()
        && [error::INVALID_AUTH_TOKEN, error::AUTH_OLD_REVISION].contains(refusal)
}

fn basic_credentials(caller: &Caller) -> Option<&str> {
    credentials_in(caller.token.as_ref()?)
}

fn credentials_in(authorization: &str) -> Option<&str> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then_some(credentials.trim())
}

async fn log_in(v3: &V3Client, credentials: &str) -> RpcResult<Arc<str>> {
    let text = BASE64_STANDARD.decode(credentials).ok().and_then(|it| String::from_utf8(it).ok());
    // Malformed credentials fail as a login without a name, so that the attempt is logged.
    let (name, password) = text.as_ref().and_then(|it| it.split_once(':')).unwrap_or_default();
    let request = AuthenticateRequest { name: name.into(), password: password.into() };
    let nobody =
        Caller { token: None, common_name: None, require_leader: false, ..v3.caller.clone() };
    match v3.service.call(Method::Authenticate, &nobody, &request).await {
        Ok(AuthenticateResponse { token, .. }) => Ok(token.into()),
        // A user without a password. v3 tells this apart, but v2 has one answer for bad credentials.
        Err(refusal) if refusal.code == Code::Unknown && refusal.message.starts_with("auth:") => {
            Err(error::AUTH_FAILED)
        }
        Err(refusal) => Err(refusal),
    }
}
