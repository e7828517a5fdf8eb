//! The auth operations of the log. Each checks in etcd's order and counts revisions as etcd does.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use prost::Message;
use quorate_proto::authpb::{self, Permission, permission::Type};
use quorate_proto::etcdserverpb::{self as pb, internal_raft_request::Operation};
use quorate_proto::{Bucket, Code, RpcError, error};
use semver::Version;

use super::password::hash_logged_password;
use super::spans::is_well_formed;
use super::{AuthEffect, AuthOutcome, AuthState, Login, User};
use super::{ENABLED_KEY, REVISION_KEY, ROOT, detached, predates};
use crate::state::{Change, Effect};

impl AuthState {
    /// Applies an auth operation that `authorize` has let through.
    pub(crate) fn apply(
        &mut self,
        operation: &Operation,
        entry_index: u64,
        cluster_version: Option<&Version>,
        changes: &mut Vec<Change>,
        effects: &mut Vec<Effect>,
    ) -> Result<AuthOutcome, RpcError> {
        let as_in_3_4 = predates(cluster_version, 5);
        let mut edit = Edit { auth: self, entry_index, as_in_3_4, changes, effects };
        match operation {
            Operation::AuthEnable(_) => edit.enable()?,
            Operation::AuthDisable(_) => edit.disable(),
            Operation::Authenticate(login) => return edit.log_in(login),
            Operation::AuthUserAdd(request) => edit.add_user(request)?,
            Operation::AuthUserDelete(request) => edit.delete_user(&request.name)?,
            Operation::AuthUserChangePassword(request) => edit.change_password(request)?,
            Operation::AuthUserGrantRole(request) => edit.grant_role(request)?,
            Operation::AuthUserRevokeRole(request) => edit.revoke_role(request)?,
            Operation::AuthRoleAdd(request) => edit.add_role(&request.name)?,
            Operation::AuthRoleDelete(request) => edit.delete_role(&request.role)?,
            Operation::AuthRoleGrantPermission(request) => edit.grant_permission(request)?,
            Operation::AuthRoleRevokePermission(request) => edit.revoke_permission(request)?,
            _ => return self.read(operation).unwrap_or(Ok(AuthOutcome::Done)),
        }
        Ok(AuthOutcome::Done)
    }

    /// The answer, if this is an auth operation that changes nothing.
    pub(crate) fn read(&self, operation: &Operation) -> Option<Result<AuthOutcome, RpcError>> {
        fn names<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> AuthOutcome {
            AuthOutcome::Names(names.map(ToString::to_string).collect())
        }
        Some(match operation {
            Operation::AuthStatus(_) => {
                Ok(AuthOutcome::Status { enabled: self.enabled(), revision: self.revision })
            }
            Operation::AuthUserList(_) => Ok(names(self.users.keys())),
            Operation::AuthRoleList(_) => Ok(names(self.roles.keys())),
            Operation::AuthUserGet(request) => self
                .existing_user(&request.name)
                .map(|user| AuthOutcome::Names(user.record.roles.clone())),
            Operation::AuthRoleGet(request) => {
                self.permissions(&request.role).map(AuthOutcome::Permissions)
            }
            _ => return None,
        })
    }

    fn permissions(&self, role: &str) -> Result<Vec<Permission>, RpcError> {
        let stored = &self.existing_role(role)?.key_permission;
        let everything = Permission {
            perm_type: Type::Readwrite.into(),
            key: Bytes::new(),
            range_end: Bytes::from_static(&[0]),
        };
        Ok(if role == ROOT { vec![everything] } else { stored.clone() })
    }

    fn existing_user(&self, name: &str) -> Result<&User, RpcError> {
        self.user(name).ok_or(error::USER_NOT_FOUND)
    }

    fn existing_role(&self, name: &str) -> Result<&authpb::Role, RpcError> {
        self.roles.get(name).map(Arc::as_ref).ok_or(error::ROLE_NOT_FOUND)
    }
}

/// The permission that a request grants, if every etcd release accepts it.
pub(crate) fn granted_permission(
    request: &pb::AuthRoleGrantPermissionRequest,
) -> Result<&Permission, RpcError> {
    let permission = request.perm.as_ref().ok_or(error::PERMISSION_NOT_GIVEN)?;
    ensure(is_well_formed(&permission.key, &permission.range_end), error::INVALID_AUTH_MANAGEMENT)?;
    Ok(permission)
}

pub(crate) fn no_password_error() -> RpcError {
    let text = "auth: authentication failed, password was given for no password user";
    RpcError::new(Code::Unknown, text)
}

fn ensure(condition: bool, error: RpcError) -> Result<(), RpcError> {
    if condition { Ok(()) } else { Err(error) }
}

struct Edit<'a> {
    auth: &'a mut AuthState,
    entry_index: u64,
    as_in_3_4: bool,
    changes: &'a mut Vec<Change>,
    effects: &'a mut Vec<Effect>,
}

impl Edit<'_> {
    fn enable(&mut self) -> Result<(), RpcError> {
        if !self.auth.enabled() {
            let root = self.auth.user(ROOT).ok_or(error::ROOT_USER_MISSING)?;
            ensure(root.is_root, error::ROOT_ROLE_MISSING)?;
            self.store_enabled(true);
        }
        Ok(())
    }

    fn disable(&mut self) {
        if self.auth.enabled() {
            self.store_enabled(false);
            self.raise_revision();
            self.effects.push(Effect::Auth(AuthEffect::Disabled));
        }
    }

    /// The proposer has checked the password.
    fn log_in(
        &mut self,
        request: &pb::InternalAuthenticateRequest,
    ) -> Result<AuthOutcome, RpcError> {
        ensure(self.auth.enabled(), error::AUTH_NOT_ENABLED)?;
        let user = self.auth.user(&request.name).filter(|user| user.password_hash().is_some());
        let login = Login {
            user: request.name.as_str().into(),
            password: user.ok_or(error::AUTH_FAILED)?.password_stamp(),
            auth_revision: self.auth.revision,
            secret: request.simple_token.as_str().into(),
            // From 3.5 on, etcd names the entry before the login.
            token_index: self.entry_index.saturating_sub((!self.as_in_3_4).into()),
        };
        self.effects.push(Effect::Auth(AuthEffect::LoggedIn(login.clone())));
        Ok(AuthOutcome::LoggedIn(login))
    }

    fn add_user(&mut self, request: &pb::AuthUserAddRequest) -> Result<(), RpcError> {
        let pb::AuthUserAddRequest { name, password, hashed_password, options } = request;
        ensure(!name.is_empty(), error::USER_EMPTY)?;
        ensure(self.auth.user(name).is_none(), error::USER_EXISTS)?;
        let options = options.unwrap_or_default();
        let mut record = authpb::User {
            name: detached(name.as_bytes()),
            options: Some(options),
            ..Default::default()
        };
        if !options.no_password {
            record.password = self.password_hash(name, password, hashed_password)?;
        }
        self.store_user(name, record);
        self.raise_revision();
        Ok(())
    }

    fn delete_user(&mut self, name: &str) -> Result<(), RpcError> {
        self.protect_root(name == ROOT)?;
        self.auth.existing_user(name)?;
        Arc::make_mut(&mut self.auth.users).remove(name);
        self.changes.push(Change::delete(Bucket::AuthUsers, name.into()));
        self.raise_revision();
        self.log_out(name);
        Ok(())
    }

    fn change_password(
        &mut self,
        request: &pb::AuthUserChangePasswordRequest,
    ) -> Result<(), RpcError> {
        let pb::AuthUserChangePasswordRequest { name, password, hashed_password } = request;
        let user = self.auth.existing_user(name)?;
        let password = match user.password_hash() {
            Some(_) => self.password_hash(name, password, hashed_password)?,
            None => Bytes::new(),
        };
        self.store_user(name, authpb::User { password, ..user.record.clone() });
        self.raise_revision();
        self.log_out(name);
        Ok(())
    }

    fn grant_role(&mut self, request: &pb::AuthUserGrantRoleRequest) -> Result<(), RpcError> {
        let user = self.auth.existing_user(&request.user)?;
        if request.role != ROOT {
            self.auth.existing_role(&request.role)?;
        }
        if let Err(position) = user.record.roles.binary_search(&request.role) {
            let mut record = user.record.clone();
            record.roles.insert(position, request.role.clone());
            self.store_user(&request.user, record);
            self.raise_revision();
        }
        Ok(())
    }

    fn revoke_role(&mut self, request: &pb::AuthUserRevokeRoleRequest) -> Result<(), RpcError> {
        self.protect_root(request.name == ROOT && request.role == ROOT)?;
        let user = self.auth.existing_user(&request.name)?;
        ensure(user.has_role(&request.role), error::ROLE_NOT_GRANTED)?;
        self.store_user_without(&request.name, user.record.clone(), &request.role);
        self.raise_revision();
        Ok(())
    }

    fn add_role(&mut self, name: &str) -> Result<(), RpcError> {
        ensure(!name.is_empty(), error::ROLE_EMPTY)?;
        ensure(!self.auth.roles.contains_key(name), error::ROLE_EXISTS)?;
        let record = authpb::Role { name: detached(name.as_bytes()), key_permission: Vec::new() };
        self.store_role(name, record);
        self.raise_revision();
        Ok(())
    }

    fn delete_role(&mut self, name: &str) -> Result<(), RpcError> {
        self.protect_root(name == ROOT)?;
        self.auth.existing_role(name)?;
        Arc::make_mut(&mut self.auth.roles).remove(name);
        self.changes.push(Change::delete(Bucket::AuthRoles, name.into()));
        for (holder, record) in self.auth.holders(name) {
            self.store_user_without(&holder, record, name);
        }
        self.raise_revision();
        Ok(())
    }

    fn grant_permission(
        &mut self,
        request: &pb::AuthRoleGrantPermissionRequest,
    ) -> Result<(), RpcError> {
        let granted = match &request.perm {
            Some(unchecked) if self.as_in_3_4 => unchecked,
            _ => granted_permission(request)?,
        };
        let mut role = self.auth.existing_role(&request.name)?.clone();
        let held = &mut role.key_permission;
        // As in etcd, only the first permission that starts at this key can be replaced.
        match held.iter_mut().find(|held| held.key == granted.key) {
            Some(first) if first.range_end == granted.range_end => {
                first.perm_type = granted.perm_type;
            }
            _ => held.insert(
                held.partition_point(|held| held.key <= granted.key),
                Permission {
                    perm_type: granted.perm_type,
                    key: detached(&granted.key),
                    range_end: detached(&granted.range_end),
                },
            ),
        }
        self.store_role(&request.name, role);
        self.raise_revision();
        Ok(())
    }

    fn revoke_permission(
        &mut self,
        request: &pb::AuthRoleRevokePermissionRequest,
    ) -> Result<(), RpcError> {
        let mut role = self.auth.existing_role(&request.role)?.clone();
        let revoked =
            |held: &Permission| held.key == request.key && held.range_end == request.range_end;
        ensure(role.key_permission.iter().any(revoked), error::PERMISSION_NOT_GRANTED)?;
        role.key_permission.retain(|held| !revoked(held));
        self.store_role(&request.role, role);
        self.raise_revision();
        Ok(())
    }

    fn password_hash(&self, user: &str, plain: &str, hashed: &str) -> Result<Bytes, RpcError> {
        let hash = if hashed.is_empty() && (self.as_in_3_4 || !plain.is_empty()) {
            hash_logged_password(user, plain, self.entry_index).ok().map(Bytes::from)
        } else {
            BASE64_STANDARD.decode(hashed).ok().map(Bytes::from)
        };
        hash.ok_or_else(no_password_error)
    }

    fn protect_root(&self, would_lock_root_out: bool) -> Result<(), RpcError> {
        ensure(!(self.auth.enabled() && would_lock_root_out), error::INVALID_AUTH_MANAGEMENT)
    }

    fn log_out(&mut self, user: &str) {
        self.effects.push(Effect::Auth(AuthEffect::LoggedOut { user: user.into() }));
    }

    fn store_enabled(&mut self, enabled: bool) {
        self.auth.enabled = Some(enabled);
        self.changes.push(Change::put(Bucket::Auth, ENABLED_KEY.into(), vec![enabled.into()]));
    }

    fn raise_revision(&mut self) {
        self.auth.revision = self.auth.revision.saturating_add(1);
        let stored = self.auth.revision.to_be_bytes().into();
        self.changes.push(Change::put(Bucket::Auth, REVISION_KEY.into(), stored));
    }

    fn store_user(&mut self, name: &str, record: authpb::User) {
        self.changes.push(Change::put(Bucket::AuthUsers, name.into(), record.encode_to_vec()));
        self.auth.insert_user(name, record);
    }

    fn store_user_without(&mut self, name: &str, mut record: authpb::User, role: &str) {
        record.roles.retain(|held| held != role);
        self.store_user(name, record);
    }

    fn store_role(&mut self, name: &str, record: authpb::Role) {
        self.changes.push(Change::put(Bucket::AuthRoles, name.into(), record.encode_to_vec()));
        self.auth.insert_role(name, record);
    }
}
