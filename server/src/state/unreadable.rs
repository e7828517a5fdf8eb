//! A value that cannot be read is never taken for an absent or an empty one.

use std::fmt;

use quorate_proto::{Code, RpcError};

use super::Record;
use super::auth::Denial;
use crate::values::Damage;

const SHOWN_KEY_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) struct Unreadable {
    pub record: Record,
    pub damage: Box<Damage>,
}

impl Unreadable {
    pub(crate) fn new(record: &Record, damage: Damage) -> Self {
        Self { record: record.clone(), damage: damage.into() }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, revision) = (self.record.key(), self.record.mod_revision());
        write!(
            out,
            "the value of key \"{}\" at revision {revision} is damaged in {}: {}. A running member \
             mends it once another quorate member has a good copy. Otherwise replace this member, \
             restore a backup, or put or delete the key and then compact",
            key[..key.len().min(SHOWN_KEY_BYTES)].escape_ascii(),
            self.damage.path.display(),
            self.damage.cause,
        )
    }
}

impl std::error::Error for Unreadable {}

impl From<Unreadable> for RpcError {
    fn from(unreadable: Unreadable) -> Self {
        Self::new(Code::DataLoss, unreadable.to_string())
    }
}

impl From<Unreadable> for std::io::Error {
    fn from(unreadable: Unreadable) -> Self {
        Self::other(unreadable)
    }
}

/// Why a request that looks at values did not run.
#[derive(Debug)]
pub(crate) enum Failure {
    /// As it is on every member.
    Refused(RpcError),
    /// Other members may be able to run it.
    Unreadable(Unreadable),
}

impl From<RpcError> for Failure {
    fn from(refusal: RpcError) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Denial> for Failure {
    fn from(denial: Denial) -> Self {
        Self::Refused(denial.into())
    }
}

impl From<Unreadable> for Failure {
    fn from(unreadable: Unreadable) -> Self {
        Self::Unreadable(unreadable)
    }
}
