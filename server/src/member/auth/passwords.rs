//! bcrypt, which is slow on purpose, kept from slowing anything else.

use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use quorate_proto::{Code, RpcError, error};
use tokio::sync::Semaphore;

use crate::metrics::CallClock;
use crate::runtime::Runtime;
use crate::service::RpcResult;
use crate::state::auth::hash_password;

/// bcrypt reads no further.
const MAX_PASSWORD_BYTES: usize = 72;
const MAX_WAITING: usize = 16_384;

pub(super) struct Passwords {
    runtime: Runtime,
    cost: u32,
    waiting: Semaphore,
    running: Arc<Semaphore>,
}

/// As much of an offered password as counts, so that a waiting login holds little memory.
#[derive(Clone)]
pub(super) struct Attempt(Vec<u8>);

impl Attempt {
    pub(super) fn new(password: String) -> Self {
        Self(password.bytes().take(MAX_PASSWORD_BYTES).collect())
    }
}

impl Passwords {
    pub(super) fn new(cost: u32, runtime: Runtime) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self {
            runtime,
            cost,
            waiting: Semaphore::new(MAX_WAITING),
            running: Arc::new(Semaphore::new(cores)),
        }
    }

    /// The hash in base64, as the log carries it.
    pub(super) async fn hash(&self, password: &str) -> RpcResult<String> {
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(RpcError::new(Code::Unknown, "bcrypt: password length exceeds 72 bytes"));
        }
        let (password, cost) = (password.to_owned(), self.cost);
        match self.in_background(move || hash_password(&password, cost, rand::random())).await? {
            Ok(hash) => Ok(BASE64_STANDARD.encode(hash)),
            Err(error) => Err(RpcError::new(Code::Unknown, format!("bcrypt: {error}"))),
        }
    }

    pub(super) async fn matches(&self, attempt: Attempt, hash: Bytes) -> RpcResult<bool> {
        self.in_background(move || {
            str::from_utf8(&hash).is_ok_and(|hash| bcrypt::verify(attempt.0, hash).unwrap_or(false))
        })
        .await
    }

    /// A caller who leaves while waiting for a turn costs nothing.
    pub(super) async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> RpcResult<T> {
        let _place = self.waiting.try_acquire().map_err(|_| error::TOO_MANY_REQUESTS)?;
        let turn = self.running.clone().acquire_owned().await.map_err(|_| error::STOPPED)?;
        let work_in_turn = move || {
            let _turn = turn;
            work()
        };
        // The wait for a turn does count: it shows more logins than the member can take.
        CallClock::current().pause_during(self.runtime.in_background("bcrypt", work_in_turn)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hash_matches_its_password_only() {
        let passwords = Passwords::new(4, Runtime::current());
        let longest = "p".repeat(MAX_PASSWORD_BYTES);
        for password in ["", "sésame", &longest] {
            let hash = BASE64_STANDARD.decode(passwords.hash(password).await.unwrap()).unwrap();
            assert!(hash.starts_with(b"$2a$04$"));
            for (attempt, expected) in [(password, true), ("other", false)] {
                let matched = passwords.matches(Attempt::new(attempt.into()), hash.clone().into());
                assert_eq!(matched.await, Ok(expected));
            }
        }
        assert!(passwords.hash(&format!("{longest}p")).await.is_err());
        assert_eq!(passwords.matches(Attempt::new("".into()), Bytes::new()).await, Ok(false));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn only_the_hashing_thread_loses_priority() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let before = niceness();
        assert_eq!(
            Passwords::new(4, Runtime::current()).in_background(niceness).await,
            Ok((before + 10).min(19))
        );
        assert_eq!(niceness(), before);
    }
}
