//! JSON Web Tokens with etcd's claims, so that either kind of member accepts the other's.

mod keys;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use foldhash::HashMap;
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::state::auth::{Identity, Login, PasswordStamp};

pub(super) use keys::Keys;

const CACHE_BYTES: usize = 8 << 20;
/// What a cached token costs beside its text and its user's name.
const OVERHEAD_BYTES: usize = 128;

pub(super) struct Jwt {
    keys: Keys,
    ttl: Duration,
    /// Checking a signature costs several times as much as serving a request.
    verified: RwLock<Cache>,
}

#[derive(Default)]
struct Cache {
    by_token: HashMap<Box<str>, Verified>,
    bytes: usize,
}

struct Verified {
    identity: Identity,
    /// In Unix seconds.
    valid: std::ops::Range<f64>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
}

#[derive(Deserialize)]
struct Claims {
    username: String,
    revision: f64,
    exp: Option<f64>,
    nbf: Option<f64>,
    /// Our own addition, by which a change of password ends the token.
    password_stamp: Option<String>,
}

impl Jwt {
    pub(super) fn new(keys: Keys, ttl: Duration) -> Self {
        Self { keys, ttl, verified: RwLock::default() }
    }

    /// `None` if this member has only the public key.
    pub(super) fn issue(&self, login: &Login, now: SystemTime) -> Option<String> {
        self.sign(&json!({
            "exp": unix_time(now).saturating_add(self.ttl).as_secs(),
            "password_stamp": format!("{:x}", login.password.0),
            "revision": login.auth_revision,
            "username": &*login.user,
        }))
    }

    pub(super) fn identity(&self, token: &str, now: SystemTime) -> Option<Identity> {
        let now = unix_time(now).as_secs_f64();
        let if_valid = |it: &Verified| it.valid.contains(&now).then(|| it.identity.clone());
        if let Some(cached) = self.verified.read().by_token.get(token) {
            return if_valid(cached);
        }
        let verified = self.verify(token)?;
        let identity = if_valid(&verified)?;
        let mut cache = self.verified.write();
        let cost = OVERHEAD_BYTES + token.len() + identity.name().len();
        if cache.bytes + cost > CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += cost;
        cache.by_token.insert(token.into(), verified);
        Some(identity)
    }

    fn sign(&self, claims: &serde_json::Value) -> Option<String> {
        let header = json!({"alg": self.keys.method, "typ": "JWT"});
        let signed = [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = BASE64.encode(self.keys.sign(signed.as_bytes()).ok()?);
        Some(format!("{signed}.{signature}"))
    }

    fn verify(&self, token: &str) -> Option<Verified> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        if !self.keys.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?)
            || decode::<Header>(header)?.alg != self.keys.method
        {
            return None;
        }
        let claims: Claims = decode(claims)?;
        let password = claims.password_stamp.map(|hex| u64::from_str_radix(&hex, 16));
        Some(Verified {
            identity: Identity {
                user: Some(claims.username.into()),
                auth_revision: claims.revision as u64,
                password: password.transpose().ok()?.map(PasswordStamp),
            },
            valid: claims.nbf.unwrap_or(f64::MIN)..claims.exp.unwrap_or(f64::MAX),
        })
    }
}

fn decode<Part: DeserializeOwned>(part: &str) -> Option<Part> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok()
}

fn unix_time(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
