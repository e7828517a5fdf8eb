//! Which user a token belongs to, as far as the logins that passed through tell. Clients log in
//! anew for each stream, so tokens alone would show no two watches to be one user's.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use quorate_proto::etcdserverpb::{AuthenticateRequest, AuthenticateResponse};

use crate::service::{Caller, decode};

/// For each of two generations of logins.
const GENERATION_BYTES: usize = 4 << 20;

/// It decides only which watches may share. The member still authorizes each of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Identity {
    Anonymous,
    User(Arc<str>),
    Token(Arc<str>),
}

#[derive(Default)]
pub(super) struct Logins(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    recent: HashMap<Arc<str>, Arc<str>>,
    recent_bytes: usize,
    older: HashMap<Arc<str>, Arc<str>>,
}

impl Logins {
    pub(super) fn note(&self, request: Bytes, reply: Bytes) {
        let (Ok(AuthenticateRequest { name, .. }), Ok(AuthenticateResponse { token, .. })) =
            (decode(request), decode(reply))
        else {
            return;
        };
        let mut logins = self.0.lock();
        if logins.recent_bytes > GENERATION_BYTES {
            (logins.older, logins.recent_bytes) = (std::mem::take(&mut logins.recent), 0);
        }
        logins.recent_bytes += size_of::<[Arc<str>; 4]>() + token.len() + name.len();
        logins.recent.insert(token.into(), name.into());
    }

    pub(super) fn identify(&self, caller: &Caller) -> Identity {
        let Some(token) = &caller.token else { return Identity::Anonymous };
        self.user_of(token).map_or_else(|| Identity::Token(token.clone()), Identity::User)
    }

    pub(super) fn user_of(&self, token: &str) -> Option<Arc<str>> {
        let logins = self.0.lock();
        logins.recent.get(token).or_else(|| logins.older.get(token)).cloned()
    }
}
