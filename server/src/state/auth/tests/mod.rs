//! Auth as the whole state machine applies it.

mod management;
mod older_etcd;
mod permissions;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_proto::authpb::{Permission, permission::Type};
use quorate_proto::etcdserverpb::{self as pb, internal_raft_request::Operation};
use quorate_proto::{RpcError, error, membershippb, raftpb};

use super::*;
use crate::state::{Body, LocalRules, State, View};

struct Fixture(State);

impl Fixture {
    fn new(cluster_version: &str) -> Self {
        let mut fixture = Self(State::new(LocalRules { least_lease_ttl: 1, max_learners: 1 }));
        let ver = cluster_version.into();
        fixture.must(Operation::ClusterVersionSet(membershippb::ClusterVersionSetRequest { ver }));
        fixture
    }

    /// Auth is on, and `ann` has the role `team` with these permissions.
    fn granting(cluster_version: &str, permissions: &[(Type, &str, &str)]) -> Self {
        let mut fixture = Self::new(cluster_version);
        let setup = [add_user("root"), grant_role("root", "root"), add_user("ann")];
        for operation in setup.into_iter().chain([add_role("team"), grant_role("ann", "team")]) {
            fixture.must(operation);
        }
        for &(kind, key, range_end) in permissions {
            fixture.must(grant("team", kind, key, range_end));
        }
        fixture.must(enable());
        fixture
    }

    fn view(&self) -> &View {
        self.0.view()
    }

    fn auth(&self) -> &AuthState {
        self.view().auth()
    }

    fn user(&self, name: &str) -> Identity {
        let password = self.auth().user(name).map(User::password_stamp);
        Identity { user: Some(name.into()), auth_revision: self.auth().revision(), password }
    }

    fn apply_as(&mut self, who: &Identity, operation: Operation) -> Result<Body, RpcError> {
        let request = pb::InternalRaftRequest {
            header: Some(who.header(1)),
            id: 0,
            operation: Some(operation),
        };
        let entry = raftpb::Entry {
            index: self.view().applied_index() + 1,
            term: 1,
            data: Some(request.encode_to_vec().into()),
            ..Default::default()
        };
        self.0.apply(&entry, |_| false).unwrap().map(|outcome| outcome.body)
    }

    fn apply(&mut self, operation: Operation) -> Result<(), RpcError> {
        self.apply_as(&Identity::root(self.auth()), operation).map(drop)
    }

    #[track_caller]
    fn must(&mut self, operation: Operation) {
        self.apply(operation).unwrap();
    }
}

fn bytes(text: &str) -> Bytes {
    detached(text.as_bytes())
}

fn enable() -> Operation {
    Operation::AuthEnable(pb::AuthEnableRequest {})
}

fn disable() -> Operation {
    Operation::AuthDisable(pb::AuthDisableRequest {})
}

fn add_user(name: &str) -> Operation {
    Operation::AuthUserAdd(pb::AuthUserAddRequest {
        name: name.into(),
        hashed_password: BASE64_STANDARD.encode("hash"),
        ..Default::default()
    })
}

fn delete_user(name: &str) -> Operation {
    Operation::AuthUserDelete(pb::AuthUserDeleteRequest { name: name.into() })
}

fn change_password(name: &str) -> Operation {
    Operation::AuthUserChangePassword(pb::AuthUserChangePasswordRequest {
        name: name.into(),
        hashed_password: BASE64_STANDARD.encode("another hash"),
        ..Default::default()
    })
}

fn add_role(name: &str) -> Operation {
    Operation::AuthRoleAdd(pb::AuthRoleAddRequest { name: name.into() })
}

fn delete_role(role: &str) -> Operation {
    Operation::AuthRoleDelete(pb::AuthRoleDeleteRequest { role: role.into() })
}

fn grant_role(user: &str, role: &str) -> Operation {
    Operation::AuthUserGrantRole(pb::AuthUserGrantRoleRequest {
        user: user.into(),
        role: role.into(),
    })
}

fn revoke_role(user: &str, role: &str) -> Operation {
    Operation::AuthUserRevokeRole(pb::AuthUserRevokeRoleRequest {
        name: user.into(),
        role: role.into(),
    })
}

fn permission(kind: Type, key: &str, range_end: &str) -> Permission {
    Permission { perm_type: kind.into(), key: bytes(key), range_end: bytes(range_end) }
}

fn grant(role: &str, kind: Type, key: &str, range_end: &str) -> Operation {
    let (name, perm) = (role.into(), Some(permission(kind, key, range_end)));
    Operation::AuthRoleGrantPermission(pb::AuthRoleGrantPermissionRequest { name, perm })
}

fn revoke(role: &str, key: &str, range_end: &str) -> Operation {
    Operation::AuthRoleRevokePermission(pb::AuthRoleRevokePermissionRequest {
        role: role.into(),
        key: bytes(key),
        range_end: bytes(range_end),
    })
}
