//! Watches with auth on.

use quorate_harness::request::{bytes, watch_prefix};
use quorate_proto::authpb::Permission;
use quorate_proto::etcdserverpb::{
    AuthEnableRequest, AuthRoleAddRequest, AuthRoleGrantPermissionRequest,
    AuthRoleRevokePermissionRequest, AuthUserAddRequest, AuthUserGrantRoleRequest,
};

use super::*;

const DENIED: &str = "rpc error: code = PermissionDenied desc = etcdserver: permission denied";

/// Each user has a role of the same name. `reader` may read `a` and `b`.
async fn enable_auth(client: &Client) {
    let mut auth = client.auth();
    for name in ["root", "reader"].map(String::from) {
        let password = "pw".into();
        let user = AuthUserAddRequest { name: name.clone(), password, ..Default::default() };
        auth.user_add(user).await.unwrap();
        auth.role_add(AuthRoleAddRequest { name: name.clone() }).await.unwrap();
        let grant = AuthUserGrantRoleRequest { user: name.clone(), role: name };
        auth.user_grant_role(grant).await.unwrap();
    }
    for key in ["a", "b"] {
        let perm = Some(Permission { key: bytes(key), ..Default::default() });
        let grant = AuthRoleGrantPermissionRequest { name: "reader".into(), perm };
        auth.role_grant_permission(grant).await.unwrap();
    }
    auth.auth_enable(AuthEnableRequest {}).await.unwrap();
}

#[tokio::test]
async fn a_watch_lasts_as_long_as_its_permission() {
    let (_node, client) = single(&["--bcrypt-cost=4"]).await;
    let mut anonymous = Stream::open(&client, key("a")).await;
    enable_auth(&client).await;
    assert!(anonymous.next().await.canceled);
    let reason = anonymous.refused(key("a")).await;
    assert_eq!(reason, "rpc error: code = InvalidArgument desc = etcdserver: user name is empty");

    let root = client.login("root", "pw").await.unwrap();
    let mut stream = Stream::open(&client.login("reader", "pw").await.unwrap(), key("a")).await;
    stream.create(key("b")).await;
    for request in [key("c"), watch_prefix("a"), range("b", "\0")] {
        assert_eq!(stream.refused(request).await, DENIED);
    }

    let (role, range_end) = ("reader".into(), bytes(""));
    let revoke = AuthRoleRevokePermissionRequest { role, key: bytes("a"), range_end };
    root.auth().role_revoke_permission(revoke).await.unwrap();
    root.put("a", "secret").await.unwrap();
    let ended = stream.next().await;
    assert_eq!((ended.watch_id, ended.canceled, &*ended.cancel_reason), (0, true, DENIED));
    root.put("b", "1").await.unwrap();
    stream.expect(&["b=1@3"]).await;
}

#[tokio::test]
async fn an_expired_token_ends_no_watch_but_creates_none() {
    let (_node, client) = single(&["--bcrypt-cost=4", "--auth-token-ttl=5"]).await;
    enable_auth(&client).await;
    let mut stream = Stream::open(&client.login("reader", "pw").await.unwrap(), key("a")).await;
    // Any use of the token would renew it, so there is nothing to poll.
    tokio::time::sleep(std::time::Duration::from_millis(6100)).await;
    let reason = stream.refused(key("b")).await;
    assert_eq!(reason, "rpc error: code = Unauthenticated desc = etcdserver: invalid auth token");
    client.login("root", "pw").await.unwrap().put("a", "1").await.unwrap();
    stream.expect(&["a=1@2"]).await;
}
