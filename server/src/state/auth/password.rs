//! Passwords as they are logged and stored: bcrypt hashes.

use aws_lc_rs::digest::{SHA256, digest};
use bcrypt::BcryptError;

/// The length of `$2a$10$` and the salt, which precede the hash proper.
const SALTED_PREFIX: usize = 29;

/// `--bcrypt-cost` is local to a member, so it cannot decide what an entry does.
const APPLY_COST: u32 = 10;

/// Tells one setting of a user's password from another. It is made from the salt alone, so it
/// gives nothing away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PasswordStamp(pub u64);

impl PasswordStamp {
    pub(super) fn of(hash: &[u8]) -> Self {
        Self(u64::from_be_bytes(fingerprint(&hash[..hash.len().min(SALTED_PREFIX)])))
    }
}

pub(crate) fn hash_password(
    password: &str,
    cost: u32,
    salt: [u8; 16],
) -> Result<String, BcryptError> {
    let hash = bcrypt::hash_with_salt(password, cost, salt)?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

/// Hashes the plain password in an entry of etcd 3.4, to the same bytes on every member.
pub(super) fn hash_logged_password(
    user: &str,
    password: &str,
    entry_index: u64,
) -> Result<String, BcryptError> {
    let salt = fingerprint(&[&entry_index.to_be_bytes(), user.as_bytes()].concat());
    hash_password(password, APPLY_COST, salt)
}

fn fingerprint<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let digest = digest(&SHA256, bytes);
    std::array::from_fn(|at| digest.as_ref()[at])
}
