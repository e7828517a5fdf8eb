//! v2 under v3's users and permissions.

use quorate_harness::request::{bytes, prefix_end};
use quorate_harness::{Node, eventually};
use quorate_proto::authpb::{Permission, permission};
use quorate_proto::etcdserverpb::{
    AuthRoleAddRequest, AuthRoleGrantPermissionRequest, AuthUserChangePasswordRequest,
};

use crate::{Keys, QUORATE, add_user, b64, enable_auth};

const REFUSED: &str = "401 110 Insufficient credentials";

#[tokio::test]
async fn basic_auth_follows_v3_passwords_and_permissions() {
    let node = Node::single(QUORATE, &["--bcrypt-cost=4"]).await;
    let client = node.client();
    let as_user = |login: &str| {
        Keys(node.http().with_header("authorization", &format!("Basic {}", b64(login))))
    };
    for (name, access) in
        [("reader", permission::Type::Read), ("writer", permission::Type::Readwrite)]
    {
        client.auth().role_add(AuthRoleAddRequest { name: name.into() }).await.unwrap();
        let perm = Permission {
            perm_type: access.into(),
            key: bytes("__v2__/"),
            range_end: prefix_end("__v2__/"),
        };
        let grant = AuthRoleGrantPermissionRequest { name: name.into(), perm: Some(perm) };
        client.auth().role_grant_permission(grant).await.unwrap();
        add_user(&client, name, "a:b", name).await;
    }
    client.auth().role_add(AuthRoleAddRequest { name: "none".into() }).await.unwrap();
    add_user(&client, "outsider", "a:b", "none").await;
    as_user("ignored:while auth is off").ok("PUT /a?value=1").await;
    enable_auth(&client).await;

    for stranger in
        [Keys::of(&node), as_user("writer:wrong"), as_user("writer"), as_user("outsider:a:b")]
    {
        for request in ["GET /a", "GET /", "GET /a?wait=true", "PUT /a", "DELETE /a"] {
            assert_eq!(stranger.refused(request).await, REFUSED, "{request}");
        }
    }
    let (reader, writer) = (as_user("reader:a:b"), as_user("writer:a:b"));
    assert_eq!(reader.refused("PUT /a").await, REFUSED);
    assert_eq!(reader.0.send("DELETE", "/v2/members/1", "").await.status, 401);
    let mut watch = reader.watch("/a?").await;
    let deletion = writer.ok("DELETE /a?prevValue=1").await;
    assert_eq!(watch.next().await, deletion);

    // A login is a log entry, and the reader's first is still in use.
    let index = async || reader.send("GET /").await.header("x-raft-index").unwrap().to_owned();
    eventually("reads that log nothing", async || index().await == index().await).await;

    writer.ok("PUT /d?dir=true&ttl=0").await;
    eventually("expiry with auth on", async || reader.send("GET /d").await.status == 404).await;

    let root = client.login("root", "secret").await.unwrap();
    let change = async |password: &str| {
        let change = AuthUserChangePasswordRequest {
            name: "writer".into(),
            password: password.into(),
            ..Default::default()
        };
        root.auth().user_change_password(change).await.unwrap();
    };
    change("a:b").await;
    writer.ok("PUT /a").await;
    change("new").await;
    assert_eq!(writer.refused("GET /a").await, REFUSED);
    as_user("writer:new").ok("GET /a").await;
}
