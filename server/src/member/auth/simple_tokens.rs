//! etcd's simple tokens, `<secret>.<log index>`. Every member learns of each from the log, and
//! forgets it when it has not been used there for the TTL.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;
use rand::distr::{Alphabetic, SampleString};

use crate::state::auth::Login;

const SECRET_LETTERS: usize = 16;
const MAX_BYTES: usize = 64 << 20;
/// What a token costs beside its secret and its user's name.
const OVERHEAD_BYTES: usize = 128;
const FIRST_SWEEP_BYTES: usize = 64 << 10;

pub(super) struct SimpleTokens {
    epoch: Instant,
    ttl_millis: u64,
    max_bytes: usize,
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    by_secret: HashMap<Box<str>, Session>,
    bytes: usize,
    bytes_after_sweep: usize,
}

struct Session {
    user: Arc<str>,
    index: u64,
    /// Milliseconds since the epoch.
    last_used: AtomicU64,
}

/// `rand`'s thread generator is a CSPRNG that the operating system seeds.
pub(super) fn new_secret() -> String {
    Alphabetic.sample_string(&mut rand::rng(), SECRET_LETTERS)
}

pub(super) fn token_of(login: &Login) -> String {
    format!("{}.{}", login.secret, login.token_index)
}

fn split(token: &str) -> Option<(&str, u64)> {
    let (secret, index) = token.split_once('.')?;
    Some((secret, index.parse().ok()?))
}

pub(super) fn is_well_formed(token: &str) -> bool {
    split(token).is_some()
}

impl SimpleTokens {
    pub(super) fn new(ttl: Duration) -> Self {
        Self {
            epoch: Instant::now(),
            ttl_millis: millis(ttl),
            max_bytes: MAX_BYTES,
            table: RwLock::default(),
        }
    }

    pub(super) fn add(&self, login: &Login, now: Instant) {
        // A member that issues JWTs logs no secret, and the index alone is easy to guess.
        if login.secret.is_empty() {
            return;
        }
        let now = millis(now.saturating_duration_since(self.epoch));
        let session =
            Session { user: login.user.clone(), index: login.token_index, last_used: now.into() };
        let mut table = self.table.write();
        table.bytes += cost(&login.secret, &session);
        table.by_secret.insert(login.secret.clone(), session);
        if table.bytes > (2 * table.bytes_after_sweep).max(FIRST_SWEEP_BYTES) {
            table.retain(|session| !self.has_expired(session, now));
        }
        if table.bytes > self.max_bytes {
            table.drop_least_used_half();
        }
    }

    /// The token's user. Restarts its TTL.
    pub(super) fn user(&self, token: &str, now: Instant) -> Option<Arc<str>> {
        let (secret, index) = split(token)?;
        let now = millis(now.saturating_duration_since(self.epoch));
        let table = self.table.read();
        let session = table.by_secret.get(secret)?;
        // etcd's releases differ by one in the index that they put in a token.
        if session.index.abs_diff(index) > 1 || self.has_expired(session, now) {
            return None;
        }
        if session.last_used.load(Relaxed) < now {
            session.last_used.store(now, Relaxed);
        }
        Some(session.user.clone())
    }

    pub(super) fn log_out(&self, user: &str) {
        self.table.write().retain(|session| &*session.user != user);
    }

    pub(super) fn clear(&self) {
        *self.table.write() = Table::default();
    }

    fn has_expired(&self, session: &Session, now: u64) -> bool {
        now.saturating_sub(session.last_used.load(Relaxed)) > self.ttl_millis
    }
}

impl Table {
    fn retain(&mut self, keep: impl Fn(&Session) -> bool) {
        self.by_secret.retain(|_, session| keep(session));
        self.bytes = self.by_secret.iter().map(|(secret, session)| cost(secret, session)).sum();
        self.bytes_after_sweep = self.bytes;
    }

    fn drop_least_used_half(&mut self) {
        let age = |session: &Session| (session.last_used.load(Relaxed), session.index);
        let mut ages: Vec<_> = self.by_secret.values().map(age).collect();
        let middle = (ages.len() - 1) / 2;
        let median = *ages.select_nth_unstable(middle).1;
        self.retain(|session| age(session) > median);
    }
}

fn cost(secret: &str, session: &Session) -> usize {
    OVERHEAD_BYTES + secret.len() + session.user.len()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::auth::PasswordStamp;

    const TTL: Duration = Duration::from_secs(10);

    fn login(user: &str, secret: &str, token_index: u64) -> Login {
        let password = PasswordStamp(0);
        Login { user: user.into(), password, auth_revision: 1, secret: secret.into(), token_index }
    }

    #[test]
    fn use_restarts_the_ttl_and_idleness_ends_it() {
        let (tokens, start) = (SimpleTokens::new(TTL), Instant::now());
        tokens.add(&login("ann", "abc", 7), start);
        let user_at = |seconds| tokens.user("abc.7", start + Duration::from_secs(seconds));
        assert_eq!(user_at(9).as_deref(), Some("ann"));
        assert_eq!(user_at(18).as_deref(), Some("ann"));
        assert_eq!(user_at(29), None);
    }

    #[test]
    fn only_the_secret_with_either_release_s_index_is_a_token() {
        let (tokens, now) = (SimpleTokens::new(TTL), Instant::now());
        tokens.add(&login("ann", "abc", 7), now);
        tokens.add(&login("ann", "", 9), now);
        for token in ["abc.6", "abc.7", "abc.8"] {
            assert!(tokens.user(token, now).is_some(), "{token}");
        }
        for token in ["abc", "abc.", "abc.9", "abc.7.7", "abd.7", ".9", ""] {
            assert!(tokens.user(token, now).is_none(), "{token}");
        }
    }

    #[test]
    fn logging_out_ends_all_of_one_user_s_tokens() {
        let (tokens, now) = (SimpleTokens::new(TTL), Instant::now());
        for (user, secret) in [("ann", "a"), ("ann", "b"), ("bob", "c")] {
            tokens.add(&login(user, secret, 1), now);
        }
        tokens.log_out("ann");
        let valid = ["a.1", "b.1", "c.1"].map(|token| tokens.user(token, now).is_some());
        assert_eq!(valid, [false, false, true]);
    }

    #[test]
    fn a_flood_of_logins_stays_in_bounds_and_spares_a_token_in_use() {
        let tokens = SimpleTokens { max_bytes: 10_000, ..SimpleTokens::new(TTL) };
        let start = Instant::now();
        tokens.add(&login("ann", "busy", 1), start);
        for index in 2..2000 {
            let now = start + Duration::from_millis(index);
            tokens.add(&login("bob", &new_secret(), index), now);
            assert!(tokens.user("busy.1", now).is_some());
            assert!(tokens.table.read().bytes <= 10_000);
        }
    }
}
