//! The permission check. `authorize` decides for committed entries, by the rules of the cluster's
//! version; everything else here decides for requests, always by the rules of etcd 3.7.

use bytes::Bytes;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    AlarmType, DeleteRangeRequest, PutRequest, RangeRequest, TxnRequest,
};
use quorate_proto::{RpcError, error};

use super::user::Access::{self, Read, Write};
use super::{AuthState, Identity, User, predates};
use crate::state::View;

/// A refusal, with what the log should say about it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Denial {
    pub error: RpcError,
    pub operation: &'static str,
    /// Empty if the operation as a whole was refused.
    pub key: Bytes,
    pub range_end: Bytes,
}

impl From<Denial> for RpcError {
    fn from(denial: Denial) -> Self {
        denial.error
    }
}

pub(crate) type Verdict = Result<(), Denial>;

/// For a committed entry. All members must agree, so an entry is let through if the cluster's etcd
/// release would let it through.
pub(crate) fn authorize(view: &View, who: &Identity, operation: &Operation) -> Verdict {
    let version = view.membership().cluster_version();
    // Those releases apply entries unchecked for as long as the alarm lasts.
    if view.has_alarm(AlarmType::Nospace) && predates(version, 6) {
        return Ok(());
    }
    check(view, who, name(operation), |check| {
        let as_in_3_4 = predates(version, 5);
        Check { as_in_3_4, ..check }.entry(operation)
    })
}

/// For a client's operation, before it is proposed or answered.
pub(crate) fn authorize_request(view: &View, who: &Identity, operation: &Operation) -> Verdict {
    check(view, who, name(operation), |check| check.request(operation))
}

/// `authorize_request` for the usual case, without a view. `false` means only that the full check
/// must decide.
pub(crate) fn is_plainly_permitted(
    auth: &AuthState,
    who: &Identity,
    operation: &Operation,
) -> bool {
    !auth.enabled()
        || who.auth_revision == auth.revision()
            && Check::new(auth, who, "").request(operation).is_ok()
}

pub(crate) fn authorize_range(view: &View, who: &Identity, range: &RangeRequest) -> Verdict {
    check(view, who, "Range", |check| check.keys(Read, &range.key, &range.range_end))
}

pub(crate) fn authorize_txn(view: &View, who: &Identity, txn: &TxnRequest) -> Verdict {
    check(view, who, "Txn", |check| check.txn(txn))
}

/// For a new watch. `range_end` is as the client sent it.
pub(crate) fn authorize_watch(
    view: &View,
    who: &Identity,
    key: &[u8],
    range_end: &[u8],
) -> Verdict {
    let key = if key.is_empty() { &[0] } else { key };
    check(view, who, "Watch", |check| check.keys(Read, key, range_end))
}

/// For an open watch, whenever auth is switched on or its revision changes. The watch outlives
/// its token, but not its user, their password or their permission.
pub(crate) fn reauthorize_watch(
    view: &View,
    who: &Identity,
    key: &[u8],
    range_end: &[u8],
) -> Verdict {
    check(view, who, "Watch", |check| {
        check.user()?;
        if who.password.is_some() && who.password != check.user.map(User::password_stamp) {
            return Err(check.deny(error::INVALID_AUTH_TOKEN, key, range_end));
        }
        let who = Identity { auth_revision: view.auth().revision(), ..who.clone() };
        authorize_watch(view, &who, key, range_end)
    })
}

pub(crate) fn authorize_lease_renew(view: &View, who: &Identity, lease: i64) -> Verdict {
    check(view, who, "LeaseKeepAlive", |check| {
        check.user()?;
        check.leased_keys(Write, lease)
    })
}

pub(crate) fn authorize_lease_time_to_live(
    view: &View,
    who: &Identity,
    lease: i64,
    with_keys: bool,
) -> Verdict {
    check(view, who, "LeaseTimeToLive", |check| {
        check.user()?;
        if with_keys { check.leased_keys(Read, lease) } else { Ok(()) }
    })
}

/// For the keys that the leader lists for a lease, which need not be those in `view`.
pub(crate) fn authorize_listed_keys(view: &View, who: &Identity, keys: &[Bytes]) -> Verdict {
    check(view, who, "LeaseTimeToLive", |check| {
        check.admin().or_else(|_| keys.iter().try_for_each(|key| check.keys(Read, key, &[])))
    })
}

pub(crate) fn authorize_lease_list(view: &View, who: &Identity) -> Verdict {
    check(view, who, "LeaseLeases", |check| {
        check.user()?;
        view.leases().try_for_each(|lease| check.leased_keys(Read, lease.id))
    })
}

/// For an operation that takes the root role.
pub(crate) fn authorize_admin(view: &View, who: &Identity, operation: &'static str) -> Verdict {
    check(view, who, operation, |check| check.admin())
}

/// For an operation that is open to anyone who has been identified.
pub(crate) fn authorize_user(view: &View, who: &Identity, operation: &'static str) -> Verdict {
    check(view, who, operation, |check| check.user())
}

fn check<'a>(
    view: &'a View,
    who: &'a Identity,
    operation: &'static str,
    decide: impl FnOnce(Check<'a>) -> Verdict,
) -> Verdict {
    if !view.auth().enabled() {
        return Ok(());
    }
    decide(Check { view: Some(view), ..Check::new(view.auth(), who, operation) })
}

#[derive(Clone, Copy)]
struct Check<'a> {
    auth: &'a AuthState,
    /// Without it, nobody but root is let near a lease.
    view: Option<&'a View>,
    who: &'a Identity,
    user: Option<&'a User>,
    operation: &'static str,
    /// etcd 3.4.23 looks at neither nested txns nor the lease and `prev_kv` of a txn's puts.
    as_in_3_4: bool,
}

impl<'a> Check<'a> {
    fn new(auth: &'a AuthState, who: &'a Identity, operation: &'static str) -> Self {
        Self { auth, view: None, who, user: auth.user(who.name()), operation, as_in_3_4: false }
    }

    fn request(&self, operation: &Operation) -> Verdict {
        match operation {
            Operation::Alarm(alarm) if alarm.action == AlarmAction::Get as i32 => self.user()?,
            Operation::LeaseGrant(_) | Operation::LeaseRevoke(_) => self.user()?,
            Operation::Alarm(_) | Operation::Compaction(_) => self.admin()?,
            _ => {}
        }
        self.entry(operation)
    }

    fn entry(&self, operation: &Operation) -> Verdict {
        match operation {
            Operation::Range(range) => self.keys(Read, &range.key, &range.range_end),
            Operation::Put(put) => self.put(put),
            Operation::DeleteRange(delete) => self.delete(delete),
            Operation::Txn(txn) => self.txn(txn),
            Operation::LeaseRevoke(revoke) => self.leased_keys(Write, revoke.id),
            Operation::AuthUserGet(get) if get.name == self.who.name() => Ok(()),
            Operation::AuthRoleGet(get) if self.user.is_some_and(|it| it.has_role(&get.role)) => {
                Ok(())
            }
            Operation::AuthEnable(_)
            | Operation::AuthDisable(_)
            | Operation::AuthUserAdd(_)
            | Operation::AuthUserDelete(_)
            | Operation::AuthUserGet(_)
            | Operation::AuthUserChangePassword(_)
            | Operation::AuthUserGrantRole(_)
            | Operation::AuthUserRevokeRole(_)
            | Operation::AuthUserList(_)
            | Operation::AuthRoleList(_)
            | Operation::AuthRoleAdd(_)
            | Operation::AuthRoleDelete(_)
            | Operation::AuthRoleGet(_)
            | Operation::AuthRoleGrantPermission(_)
            | Operation::AuthRoleRevokePermission(_) => self.admin(),
            // Members propose these for themselves too, as nobody.
            Operation::V2(_)
            | Operation::Compaction(_)
            | Operation::LeaseGrant(_)
            | Operation::Alarm(_)
            | Operation::LeaseCheckpoint(_)
            | Operation::Authenticate(_)
            | Operation::AuthStatus(_)
            | Operation::ClusterVersionSet(_)
            | Operation::ClusterMemberAttrSet(_)
            | Operation::DowngradeInfoSet(_)
            | Operation::DowngradeVersionTest(_) => Ok(()),
        }
    }

    /// Both branches count, whichever would run.
    fn txn(&self, txn: &TxnRequest) -> Verdict {
        for compare in &txn.compare {
            self.keys(Read, &compare.key, &compare.range_end)?;
        }
        let mut requests = txn.success.iter().chain(&txn.failure).flat_map(|op| &op.request);
        requests.try_for_each(|request| match request {
            Request::RequestPut(put) if self.as_in_3_4 => self.keys(Write, &put.key, &[]),
            Request::RequestTxn(_) if self.as_in_3_4 => Ok(()),
            Request::RequestRange(range) => self.keys(Read, &range.key, &range.range_end),
            Request::RequestPut(put) => self.put(put),
            Request::RequestDeleteRange(delete) => self.delete(delete),
            Request::RequestTxn(nested) => self.txn(&nested.0),
        })
    }

    fn put(&self, put: &PutRequest) -> Verdict {
        self.keys(Write, &put.key, &[])?;
        if put.lease != 0 {
            self.leased_keys(Write, put.lease)?;
        }
        if put.prev_kv { self.keys(Read, &put.key, &[]) } else { Ok(()) }
    }

    fn delete(&self, delete: &DeleteRangeRequest) -> Verdict {
        self.keys(Write, &delete.key, &delete.range_end)?;
        if delete.prev_kv { self.keys(Read, &delete.key, &delete.range_end) } else { Ok(()) }
    }

    fn leased_keys(&self, access: Access, lease: i64) -> Verdict {
        if self.user.is_some_and(|user| user.is_root) && !self.as_in_3_4 {
            return Ok(());
        }
        let view = self.view.ok_or_else(|| self.deny(error::PERMISSION_DENIED, &[], &[]))?;
        view.lease_keys(lease).try_for_each(|key| self.keys(access, key, &[]))
    }

    fn keys(&self, access: Access, key: &[u8], range_end: &[u8]) -> Verdict {
        let error = if self.who.auth_revision == 0 {
            error::USER_EMPTY
        } else if self.who.auth_revision < self.auth.revision() {
            error::AUTH_OLD_REVISION
        } else if self.user.is_some_and(|user| user.may(access, key, range_end)) {
            return Ok(());
        } else {
            error::PERMISSION_DENIED
        };
        Err(self.deny(error, key, range_end))
    }

    fn admin(&self) -> Verdict {
        self.user()?;
        match self.user {
            Some(user) if user.is_root => Ok(()),
            Some(_) => Err(self.deny(error::PERMISSION_DENIED, &[], &[])),
            None => Err(self.deny(error::USER_NOT_FOUND, &[], &[])),
        }
    }

    fn user(&self) -> Verdict {
        if self.who.name().is_empty() {
            Err(self.deny(error::USER_EMPTY, &[], &[]))
        } else {
            Ok(())
        }
    }

    fn deny(&self, error: RpcError, key: &[u8], range_end: &[u8]) -> Denial {
        let (key, range_end) = (Bytes::copy_from_slice(key), Bytes::copy_from_slice(range_end));
        Denial { error, operation: self.operation, key, range_end }
    }
}

/// The RPC that an operation comes from.
fn name(operation: &Operation) -> &'static str {
    match operation {
        Operation::Range(_) => "Range",
        Operation::Put(_) => "Put",
        Operation::DeleteRange(_) => "DeleteRange",
        Operation::Txn(_) => "Txn",
        Operation::Compaction(_) => "Compact",
        Operation::LeaseGrant(_) => "LeaseGrant",
        Operation::LeaseRevoke(_) => "LeaseRevoke",
        Operation::Alarm(_) => "Alarm",
        Operation::AuthEnable(_) => "AuthEnable",
        Operation::AuthDisable(_) => "AuthDisable",
        Operation::AuthUserAdd(_) => "UserAdd",
        Operation::AuthUserDelete(_) => "UserDelete",
        Operation::AuthUserGet(_) => "UserGet",
        Operation::AuthUserChangePassword(_) => "UserChangePassword",
        Operation::AuthUserGrantRole(_) => "UserGrantRole",
        Operation::AuthUserRevokeRole(_) => "UserRevokeRole",
        Operation::AuthUserList(_) => "UserList",
        Operation::AuthRoleList(_) => "RoleList",
        Operation::AuthRoleAdd(_) => "RoleAdd",
        Operation::AuthRoleDelete(_) => "RoleDelete",
        Operation::AuthRoleGet(_) => "RoleGet",
        Operation::AuthRoleGrantPermission(_) => "RoleGrantPermission",
        Operation::AuthRoleRevokePermission(_) => "RoleRevokePermission",
        _ => "an operation that needs no permission",
    }
}
