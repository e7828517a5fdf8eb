//! What the log keeps of each kind of request. Fields are picked one by one, so that a password or
//! a value cannot slip in.

use bytes::Bytes;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{self as pb};

use super::event::Class;
use super::touch::{Action, MAX_KEY_BYTES, Step, Touch};
use crate::insight::text::show;
use crate::net::Url;
use crate::state::check;

pub(super) const LEASE: &str = "lease";
pub(super) const LOGIN: &str = "login";

pub(super) struct Subject {
    pub class: Class,
    pub keys: Step,
    pub details: Vec<(&'static str, String)>,
}

/// The first field of several requests of the Auth service.
#[derive(Message)]
struct Named {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
}

impl Subject {
    pub(super) fn bare(class: Class) -> Self {
        Self { class, keys: Step::Nothing, details: Vec::new() }
    }

    pub(super) fn watch(key: &[u8], range_end: &[u8]) -> Self {
        Self::bare(Class::Read).touching(Action::Watch, key, range_end)
    }

    pub(super) fn lease_end(id: i64) -> Self {
        Self::bare(Class::Change).with_id(LEASE, id as u64)
    }

    /// `None` for a request that does not decode, and for locks and elections, whose reads and
    /// writes come here one by one.
    pub(super) fn of(method: Method, request: &Bytes) -> Option<Self> {
        use Method::*;
        fn decode<M: Message + Default>(request: &Bytes) -> Option<M> {
            M::decode(request.clone()).ok()
        }
        let of_keys = |class, request| Self { keys: Step::of(&request), ..Self::bare(class) };
        let (admin, name) = (Self::bare(Class::Admin), || decode(request).map(|it: Named| it.name));
        Some(match method {
            Range | RangeStream => of_keys(Class::Read, Request::RequestRange(decode(request)?)),
            Put => of_keys(Class::Change, Request::RequestPut(decode(request)?)),
            DeleteRange => of_keys(Class::Change, Request::RequestDeleteRange(decode(request)?)),
            Txn => {
                let txn = decode(request)?;
                let class = if check::can_write(&txn) { Class::Change } else { Class::Read };
                Self { keys: Step::of_txn(&txn), ..Self::bare(class) }
            }
            Compact => admin.with("at", decode::<pb::CompactionRequest>(request)?.revision),
            LeaseGrant => {
                Self::bare(Class::Change).with("ttl", decode::<pb::LeaseGrantRequest>(request)?.ttl)
            }
            LeaseRevoke => Self::lease_end(decode::<pb::LeaseRevokeRequest>(request)?.id),
            LeaseTimeToLive => Self::bare(Class::Read)
                .with_id(LEASE, decode::<pb::LeaseTimeToLiveRequest>(request)?.id as u64),
            LeaseLeases => Self::bare(Class::Read),
            Watch | LeaseKeepAlive | MemberList | Status | AuthStatus => Self::bare(Class::Routine),
            MemberAdd => {
                let add: pb::MemberAddRequest = decode(request)?;
                admin.with_urls(&add.peer_ur_ls).with("learner", add.is_learner)
            }
            MemberUpdate => {
                let update: pb::MemberUpdateRequest = decode(request)?;
                admin.with_id("member", update.id).with_urls(&update.peer_ur_ls)
            }
            MemberRemove => admin.with_id("member", decode::<pb::MemberRemoveRequest>(request)?.id),
            MemberPromote => {
                admin.with_id("member", decode::<pb::MemberPromoteRequest>(request)?.id)
            }
            MoveLeader => {
                admin.with_id("member", decode::<pb::MoveLeaderRequest>(request)?.target_id)
            }
            Alarm => match decode::<pb::AlarmRequest>(request)? {
                alarm if alarm.action == AlarmAction::Get as i32 => Self::bare(Class::Routine),
                alarm => admin
                    .with("action", alarm.action().as_str_name())
                    .with("alarm", alarm.alarm().as_str_name())
                    .with_id("member", alarm.member_id),
            },
            Downgrade => {
                let downgrade: pb::DowngradeRequest = decode(request)?;
                admin
                    .with("action", downgrade.action().as_str_name())
                    .with_text("version", &downgrade.version)
            }
            Defragment | Hash | HashKV | Snapshot | AuthEnable | AuthDisable | UserList
            | RoleList => admin,
            Authenticate => Self::bare(Class::Login).with_text(LOGIN, name()?),
            UserAdd | UserGet | UserDelete | UserChangePassword => admin.with_text("user", name()?),
            RoleAdd | RoleGet | RoleDelete => admin.with_text("role", name()?),
            // A revocation has the same two fields.
            UserGrantRole | UserRevokeRole => {
                let grant: pb::AuthUserGrantRoleRequest = decode(request)?;
                admin.with_text("user", &grant.user).with_text("role", &grant.role)
            }
            RoleGrantPermission => {
                let grant: pb::AuthRoleGrantPermissionRequest = decode(request)?;
                let permission = grant.perm.unwrap_or_default();
                admin
                    .with_text("role", &grant.name)
                    .with("permission", permission.perm_type().as_str_name())
                    .touching(Action::Permission, &permission.key, &permission.range_end)
            }
            RoleRevokePermission => {
                let pb::AuthRoleRevokePermissionRequest { role, key, range_end } = decode(request)?;
                admin.with_text("role", role).touching(Action::Permission, &key, &range_end)
            }
            Lock | Unlock | Campaign | Proclaim | Leader | Observe | Resign => return None,
        })
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.details.push((name, value.to_string()));
        self
    }

    fn with_id(self, name: &'static str, id: u64) -> Self {
        self.with(name, format!("{id:x}"))
    }

    fn with_text(self, name: &'static str, text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        self.with(name, show(&text[..text.len().min(MAX_KEY_BYTES)]))
    }

    /// One that does not parse may hold a password.
    fn with_urls(self, urls: &[String]) -> Self {
        let checked =
            |url: &String| url.parse().map_or("(invalid)".into(), |it: Url| it.to_string());
        self.with_text("peerURLs", urls.iter().map(checked).collect::<Vec<_>>().join(","))
    }

    fn touching(self, action: Action, key: &[u8], range_end: &[u8]) -> Self {
        Self { keys: Step::Touch(Touch::new(action, key, range_end)), ..self }
    }
}
