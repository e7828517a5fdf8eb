use quorate_proto::authpb::{self, permission::Type};

use super::spans::Spans;
use super::{PasswordStamp, ROOT, Roles};

#[derive(Clone, Copy)]
pub(super) enum Access {
    Read,
    Write,
}

/// A stored user, with the permissions of all their roles merged.
pub(crate) struct User {
    pub(super) record: authpb::User,
    pub(super) is_root: bool,
    password_stamp: PasswordStamp,
    readable: Spans,
    writable: Spans,
}

impl User {
    pub(super) fn new(record: authpb::User, roles: &Roles) -> Self {
        let granted = |kind: Type| {
            let held = record.roles.iter().filter_map(|name| roles.get(name.as_str()));
            let kinds = [kind as i32, Type::Readwrite as i32];
            Spans::union(
                held.flat_map(|role| &role.key_permission)
                    .filter(|permission| kinds.contains(&permission.perm_type))
                    .map(|permission| (&permission.key, &permission.range_end)),
            )
        };
        Self {
            is_root: record.roles.iter().any(|role| role == ROOT),
            password_stamp: PasswordStamp::of(&record.password),
            readable: granted(Type::Read),
            writable: granted(Type::Write),
            record,
        }
    }

    /// `None` for a user who is identified by certificate only.
    pub(crate) fn password_hash(&self) -> Option<&bytes::Bytes> {
        let no_password = self.record.options.is_some_and(|options| options.no_password);
        (!no_password).then_some(&self.record.password)
    }

    pub(crate) fn password_stamp(&self) -> PasswordStamp {
        self.password_stamp
    }

    pub(super) fn has_role(&self, role: &str) -> bool {
        self.record.roles.iter().any(|held| held == role)
    }

    pub(super) fn may(&self, access: Access, key: &[u8], range_end: &[u8]) -> bool {
        let spans = match access {
            Access::Read => &self.readable,
            Access::Write => &self.writable,
        };
        self.is_root || spans.cover(key, range_end)
    }
}
