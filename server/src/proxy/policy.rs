//! Which calls change nothing. Those pass a read-only proxy, and are safe to send twice.

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{AlarmRequest, TxnRequest};
use quorate_proto::{Code, Method, RpcError, error};

use super::ProxySettings;
use crate::config::ProxyMode;
use crate::service::{Caller, RpcResult, decode};
use crate::state::check;

pub(super) const READ_ONLY: &str = "this proxy refuses every change (--proxy=readonly)";

/// A member answers far larger headers by closing the connection, which other clients share.
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// The request to forward.
pub(super) fn admit(
    settings: &ProxySettings,
    method: Method,
    caller: &Caller,
    mut request: Bytes,
) -> RpcResult<Bytes> {
    if caller.token.as_ref().is_some_and(|token| token.len() > MAX_TOKEN_BYTES) {
        return Err(error::INVALID_AUTH_TOKEN);
    }
    if settings.rules.mode != ProxyMode::ReadOnly {
        return Ok(request);
    }
    if method == Method::Txn {
        // The member gets the txn as we understood it, not bytes that it might read another way.
        let txn = decode::<TxnRequest>(request)?;
        check::txn(&txn, settings.max_txn_ops)?;
        request = txn.encode_to_vec().into();
    }
    if is_read(method, &request) {
        Ok(request)
    } else {
        Err(RpcError::new(Code::PermissionDenied, READ_ONLY))
    }
}

pub(super) fn is_read(method: Method, request: &Bytes) -> bool {
    use Method::*;
    match method {
        Txn => decode(request.clone()).is_ok_and(|txn| !check::can_write(&txn)),
        Alarm => decode(request.clone())
            .is_ok_and(|alarm: AlarmRequest| alarm.action == AlarmAction::Get as i32),
        Range | RangeStream | Watch | LeaseTimeToLive | LeaseLeases | MemberList | Status
        | Hash | HashKV | Snapshot | AuthStatus | Authenticate | UserGet | UserList | RoleGet
        | RoleList | Leader | Observe => true,
        Put | DeleteRange | Compact | LeaseGrant | LeaseRevoke | LeaseKeepAlive | MemberAdd
        | MemberRemove | MemberUpdate | MemberPromote | Defragment | MoveLeader | Downgrade
        | AuthEnable | AuthDisable | UserAdd | UserDelete | UserChangePassword | UserGrantRole
        | UserRevokeRole | RoleAdd | RoleDelete | RoleGrantPermission | RoleRevokePermission
        | Lock | Unlock | Campaign | Proclaim | Resign => false,
    }
}
