//! Users, roles and permissions, and the one check that every request goes through.

mod apply;
mod authorize;
mod identity;
mod outcome;
mod password;
mod spans;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quorate_proto::{Bucket, authpb};
use semver::Version;

use super::stray_bytes;
pub(crate) use apply::{granted_permission, no_password_error};
pub(crate) use authorize::*;
pub(crate) use identity::Identity;
pub(crate) use outcome::{AuthEffect, AuthOutcome, Login};
pub(crate) use password::{PasswordStamp, hash_password};
pub(crate) use user::User;

/// The name of both the user and the role that may do anything.
const ROOT: &str = "root";
const ENABLED_KEY: &[u8] = b"authEnabled";
const REVISION_KEY: &[u8] = b"authRevision";

type Roles = BTreeMap<Arc<str>, Arc<authpb::Role>>;

#[derive(Clone)]
pub(crate) struct AuthState {
    /// `None` until auth is first switched on: until then etcd stores no row for it.
    enabled: Option<bool>,
    revision: u64,
    users: Arc<BTreeMap<Arc<str>, Arc<User>>>,
    roles: Arc<Roles>,
}

impl Default for AuthState {
    fn default() -> Self {
        Self { enabled: None, revision: 1, users: Arc::default(), roles: Arc::default() }
    }
}

impl AuthState {
    pub(crate) fn enabled(&self) -> bool {
        self.enabled == Some(true)
    }

    /// Rises with every change to users and roles, and when auth is switched off.
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// Differs between two states of one cluster if anything in them does.
    pub(crate) fn generation(&self) -> (u64, bool) {
        (self.revision, self.enabled())
    }

    pub(crate) fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(Arc::as_ref)
    }

    /// Takes one stored row. The buckets may come in any order.
    pub(crate) fn load(&mut self, bucket: Bucket, key: &[u8], value: &[u8]) -> Result<(), String> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            format!("row \"{}\" of {} is unreadable: {cause}", key.escape_ascii(), bucket.name())
        };
        match (bucket, key) {
            (Bucket::Auth, ENABLED_KEY) => self.enabled = Some(value == [1]),
            (Bucket::Auth, REVISION_KEY) => {
                let revision = value.try_into().map_err(|error| unreadable(&error))?;
                self.revision = u64::from_be_bytes(revision).max(1);
            }
            (Bucket::AuthUsers, _) => {
                let record = stray_bytes::decode("authpb.User", &detached(value));
                self.insert_user(&stray_bytes::text(key), record.map_err(|it| unreadable(&it))?);
            }
            (Bucket::AuthRoles, _) => {
                let record = Message::decode(value).map_err(|error| unreadable(&error))?;
                self.insert_role(&stray_bytes::text(key), record);
            }
            _ => {}
        }
        Ok(())
    }

    /// A bucket's rows in key order. The revision is always among them, because an etcd member
    /// that receives a snapshot without it would count on from 0.
    pub(crate) fn rows(&self, bucket: Bucket) -> Vec<(Vec<u8>, Vec<u8>)> {
        fn row(name: &str, record: &impl Message) -> (Vec<u8>, Vec<u8>) {
            (name.into(), record.encode_to_vec())
        }
        match bucket {
            Bucket::Auth => {
                let enabled =
                    self.enabled.map(|enabled| (ENABLED_KEY.into(), vec![enabled.into()]));
                let revision = (REVISION_KEY.into(), self.revision.to_be_bytes().into());
                enabled.into_iter().chain([revision]).collect()
            }
            Bucket::AuthUsers => {
                self.users.iter().map(|(name, user)| row(name, &user.record)).collect()
            }
            Bucket::AuthRoles => self.roles.iter().map(|(name, role)| row(name, &**role)).collect(),
            _ => Vec::new(),
        }
    }

    fn insert_user(&mut self, name: &str, record: authpb::User) {
        let user = User::new(record, &self.roles);
        Arc::make_mut(&mut self.users).insert(name.into(), Arc::new(user));
    }

    fn insert_role(&mut self, name: &str, record: authpb::Role) {
        Arc::make_mut(&mut self.roles).insert(name.into(), Arc::new(record));
        for (holder, record) in self.holders(name) {
            self.insert_user(&holder, record);
        }
    }

    fn holders(&self, role: &str) -> Vec<(Arc<str>, authpb::User)> {
        let holders = self.users.iter().filter(|(_, user)| user.has_role(role));
        holders.map(|(name, user)| (name.clone(), user.record.clone())).collect()
    }
}

/// Whether the cluster may have members of an etcd release before 3.`minor`.
pub(crate) fn predates(cluster_version: Option<&Version>, minor: u64) -> bool {
    cluster_version.is_some_and(|version| (version.major, version.minor) < (3, minor))
}

/// A copy that does not keep the buffer it was decoded from alive.
fn detached(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
