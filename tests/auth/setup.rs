//! The users and roles that these tests start from. A user's password is their name.

use std::fmt::Debug;

use quorate_harness::request::{bytes, prefix_end};
use quorate_harness::{Client, Cluster, ClusterBuilder};
use quorate_proto::RpcError;
use quorate_proto::authpb::{Permission, permission::Type};
use quorate_proto::etcdserverpb as pb;
use tonic::Status;

pub const JWT_SECRET: &str = "a secret for tests";

/// `AUTH_TESTS_SERVER` names another server, so that the expectations can be checked against etcd.
pub fn server() -> String {
    std::env::var("AUTH_TESTS_SERVER").unwrap_or_else(|_| env!("CARGO_BIN_EXE_quorate").into())
}

pub fn members(count: usize) -> ClusterBuilder {
    Cluster::of(server()).size(count).flag("--bcrypt-cost=4")
}

pub async fn start_with_jwt(builder: ClusterBuilder) -> Cluster {
    let mut cluster =
        builder.flag("--auth-token=jwt,sign-method=HS256,priv-key=jwt.key,ttl=1h").build();
    for node in cluster.iter() {
        std::fs::write(node.dir().join("jwt.key"), JWT_SECRET).unwrap();
    }
    cluster.start().await;
    cluster
}

/// Switches auth on. `ann` has the role `team`, which may read and write `team/`; `bob` has none.
/// Returns root's client of the first member.
pub async fn enable_auth(cluster: &mut Cluster) -> Client {
    let client = cluster[0].client();
    for user in ["root", "ann", "bob"] {
        add_user(&client, user).await;
    }
    client.auth().role_add(pb::AuthRoleAddRequest { name: "team".into() }).await.unwrap();
    grant_prefix(&client, "team/").await;
    for (user, role) in [("root", "root"), ("ann", "team")] {
        let grant = pb::AuthUserGrantRoleRequest { user: user.into(), role: role.into() };
        client.auth().user_grant_role(grant).await.unwrap();
    }
    client.auth().auth_enable(pb::AuthEnableRequest {}).await.unwrap();
    log_in_root(cluster).await
}

pub async fn log_in_root(cluster: &mut Cluster) -> Client {
    cluster.use_token(&token(cluster, "root").await);
    cluster.client(0)
}

pub async fn token(cluster: &Cluster, user: &str) -> String {
    cluster[0].client().authenticate(user, user).await.unwrap()
}

pub async fn add_user(root: &Client, name: &str) {
    let user =
        pb::AuthUserAddRequest { name: name.into(), password: name.into(), ..Default::default() };
    root.auth().user_add(user).await.unwrap();
}

pub async fn delete_user(root: &Client, name: &str) {
    root.auth().user_delete(pb::AuthUserDeleteRequest { name: name.into() }).await.unwrap();
}

pub async fn change_password(root: &Client, name: &str, password: &str) {
    let (name, password) = (name.into(), password.into());
    let change = pb::AuthUserChangePasswordRequest { name, password, ..Default::default() };
    root.auth().user_change_password(change).await.unwrap();
}

/// Lets the role `team` read and write there.
pub async fn grant_prefix(root: &Client, prefix: &str) {
    let (key, range_end) = (bytes(prefix), prefix_end(prefix));
    let perm = Some(Permission { perm_type: Type::Readwrite.into(), key, range_end });
    let grant = pb::AuthRoleGrantPermissionRequest { name: "team".into(), perm };
    root.auth().role_grant_permission(grant).await.unwrap();
}

pub async fn revoke_team_prefix(root: &Client) {
    let (key, range_end) = (bytes("team/"), prefix_end("team/"));
    let revoke = pb::AuthRoleRevokePermissionRequest { role: "team".into(), key, range_end };
    root.auth().role_revoke_permission(revoke).await.unwrap();
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Status>, expected: &RpcError) {
    let status = result.unwrap_err();
    assert_eq!((status.code(), status.message()), (expected.code, &*expected.message));
}

/// As a cancelled watch reports an error.
pub fn cancel_reason(error: &RpcError) -> String {
    format!("rpc error: code = {:?} desc = {error}", error.code)
}
