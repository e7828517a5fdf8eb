//! bcrypt, which is slow on purpose, kept from slowing anything else.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use quorate_proto::{Code, RpcError};
use tokio::sync::oneshot;

use crate::metrics::CallClock;
use crate::service::{Party, RpcResult, Work};
use crate::state::auth::hash_password;

/// bcrypt reads no further.
const MAX_PASSWORD_BYTES: usize = 72;

pub(super) struct Passwords {
    pub cost: u32,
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
    /// The hash in base64, as the log carries it.
    pub(super) async fn hash(&self, party: &Party, password: &str) -> RpcResult<String> {
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(RpcError::new(Code::Unknown, "bcrypt: password length exceeds 72 bytes"));
        }
        let (password, cost) = (password.to_owned(), self.cost);
        match in_background(party, move || hash_password(&password, cost, rand::random())).await? {
            Ok(hash) => Ok(BASE64_STANDARD.encode(hash)),
            Err(error) => Err(RpcError::new(Code::Unknown, format!("bcrypt: {error}"))),
        }
    }

    pub(super) async fn matches(
        &self,
        party: &Party,
        attempt: Attempt,
        hash: Bytes,
    ) -> RpcResult<bool> {
        in_background(party, move || {
            str::from_utf8(&hash).is_ok_and(|hash| bcrypt::verify(attempt.0, hash).unwrap_or(false))
        })
        .await
    }
}

/// A caller who leaves while waiting for a turn costs nothing.
pub(super) async fn in_background<T: Send + 'static>(
    party: &Party,
    work: impl FnOnce() -> T + Send + 'static,
) -> RpcResult<T> {
    let (begun, beginning) = oneshot::channel::<()>();
    let mut job = party.run(Work::Passwords, |_| {
        drop(begun);
        work()
    });
    // The wait for a turn does count: it shows more logins than the member can take.
    tokio::select! {
        biased;
        _ = beginning => CallClock::current().pause_during(job).await,
        done = &mut job => done,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Runtime;
    use crate::service::Shares;

    fn party() -> Party {
        Shares::new(Runtime::current(), 1).own_party()
    }

    #[tokio::test]
    async fn a_hash_matches_its_password_only() {
        let (passwords, party) = (Passwords { cost: 4 }, &party());
        let longest = "p".repeat(MAX_PASSWORD_BYTES);
        for password in ["", "sésame", &longest] {
            let hash =
                BASE64_STANDARD.decode(passwords.hash(party, password).await.unwrap()).unwrap();
            assert!(hash.starts_with(b"$2a$04$"));
            for (attempt, expected) in [(password, true), ("other", false)] {
                let matched =
                    passwords.matches(party, Attempt::new(attempt.into()), hash.clone().into());
                assert_eq!(matched.await, Ok(expected));
            }
        }
        assert!(passwords.hash(party, &format!("{longest}p")).await.is_err());
        assert_eq!(
            passwords.matches(party, Attempt::new("".into()), Bytes::new()).await,
            Ok(false)
        );
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn only_the_hashing_thread_loses_priority() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let before = niceness();
        assert_eq!(in_background(&party(), niceness).await, Ok((before + 10).min(19)));
        assert_eq!(niceness(), before);
    }
}
