//! Every RPC and route against every kind of caller.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use quorate_harness::{Cluster, Node, request};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::{Code, Method, RpcError, error};
use serde_json::{Value, json};

use crate::doors::{self, Answer};
use crate::setup::*;

/// Holds `team/leased`, and the lead of the election `team/vote`.
const LEASE: i64 = 0x51;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Needs {
    /// Not even a token that is sent is looked at.
    Nothing,
    NoBadToken,
    AnyUser,
    Permission,
    Root,
}

struct Row {
    method: Method,
    route: &'static str,
    needs: Needs,
    request: Value,
    /// What a caller who is let in gets. Requests that would change the setup are made to fail.
    result: Result<(), RpcError>,
}

#[rustfmt::skip]
fn rows(leader_id: u64, peer_url: &str, leader_key: &Value) -> Vec<Row> {
    use Method::*;
    use Needs::{AnyUser, NoBadToken, Nothing, Permission, Root};
    let base64 = |text: &str| BASE64_STANDARD.encode(text);
    let (key, vote) = (&base64("team/key"), &base64("team/vote"));
    let prefix = json!({"key": base64("team/"), "range_end": base64("team0")});
    let nested = json!({"success": [{"request_txn": {"failure": [{"request_put": {"key": key}}]}}]});
    let (lease, none) = (json!({"ID": LEASE, "keys": true}), json!({}));
    let id = json!({"ID": LEASE});
    let former_leader = json!({"leader": {"key": key, "rev": 1}});
    let no_role = json!({"name": "x", "perm": {"key": key}});
    [
        (Range, "kv/range", Permission, prefix.clone(), Ok(())),
        (RangeStream, "kv/rangestream", Permission, prefix.clone(), Ok(())),
        (Put, "kv/put", Permission, json!({"key": key}), Ok(())),
        (DeleteRange, "kv/deleterange", Permission, json!({"key": key}), Ok(())),
        (Txn, "kv/txn", Permission, nested, Ok(())),
        (Txn, "kv/txn", Permission, json!({"success": [{"request_range": prefix}]}), Ok(())),
        (Compact, "kv/compaction", Root, json!({"revision": 1 << 30}), Err(error::FUTURE_REVISION)),
        (Watch, "watch", Permission, json!({"create_request": prefix}), Ok(())),
        (LeaseGrant, "lease/grant", AnyUser, json!({"TTL": 600}), Ok(())),
        (LeaseRevoke, "lease/revoke", AnyUser, json!({"ID": 1}), Err(error::LEASE_NOT_FOUND)),
        (LeaseKeepAlive, "lease/keepalive", Permission, id.clone(), Ok(())),
        (LeaseTimeToLive, "lease/timetolive", Permission, lease, Ok(())),
        (LeaseTimeToLive, "kv/lease/timetolive", AnyUser, id.clone(), Ok(())),
        (LeaseLeases, "lease/leases", Permission, none.clone(), Ok(())),
        (LeaseLeases, "kv/lease/leases", Permission, none.clone(), Ok(())),
        (MemberAdd, "cluster/member/add", Root, json!({"peerURLs": [peer_url], "isLearner": true}), Err(error::PEER_URL_EXISTS)),
        (MemberRemove, "cluster/member/remove", Root, json!({"ID": 1}), Err(error::MEMBER_NOT_FOUND)),
        (MemberUpdate, "cluster/member/update", Root, json!({"ID": 1, "peerURLs": [peer_url]}), Err(error::MEMBER_NOT_FOUND)),
        (MemberList, "cluster/member/list", AnyUser, none.clone(), Ok(())),
        (MemberPromote, "cluster/member/promote", Root, json!({"ID": 1}), Err(error::MEMBER_NOT_FOUND)),
        (Alarm, "maintenance/alarm", AnyUser, none.clone(), Ok(())),
        (Alarm, "maintenance/alarm", Root, json!({"action": "ACTIVATE"}), Ok(())),
        (Alarm, "maintenance/alarm", Root, json!({"action": "DEACTIVATE", "alarm": "NOSPACE"}), Ok(())),
        (Status, "maintenance/status", AnyUser, none.clone(), Ok(())),
        (Defragment, "maintenance/defragment", Root, none.clone(), Ok(())),
        (Hash, "maintenance/hash", Root, none.clone(), Ok(())),
        (HashKV, "maintenance/hashkv", Root, none.clone(), Ok(())),
        (Snapshot, "maintenance/snapshot", Root, none.clone(), Ok(())),
        (MoveLeader, "maintenance/transfer-leadership", Root, json!({"targetID": leader_id.to_string()}), Ok(())),
        (Downgrade, "maintenance/downgrade", Root, json!({"version": "x"}), Err(error::WRONG_DOWNGRADE_VERSION_FORMAT)),
        (AuthEnable, "auth/enable", Root, none.clone(), Ok(())),
        (AuthDisable, "auth/disable", Root, none.clone(), Ok(())),
        (AuthStatus, "auth/status", NoBadToken, none.clone(), Ok(())),
        (Authenticate, "auth/authenticate", Nothing, json!({"name": "bob", "password": "bob"}), Ok(())),
        (Authenticate, "auth/authenticate", Nothing, json!({"name": "root"}), Err(error::AUTH_FAILED)),
        (UserAdd, "auth/user/add", Root, json!({"name": "ann"}), Err(error::USER_EXISTS)),
        (UserGet, "auth/user/get", Permission, json!({"name": "ann"}), Ok(())),
        (UserGet, "auth/user/get", Root, json!({"name": "root"}), Ok(())),
        (UserList, "auth/user/list", Root, none.clone(), Ok(())),
        (UserDelete, "auth/user/delete", Root, json!({"name": "x"}), Err(error::USER_NOT_FOUND)),
        (UserChangePassword, "auth/user/changepw", Root, json!({"name": "x", "password": "x"}), Err(error::USER_NOT_FOUND)),
        (UserGrantRole, "auth/user/grant", Root, json!({"user": "ann", "role": "team"}), Ok(())),
        (UserRevokeRole, "auth/user/revoke", Root, json!({"name": "ann", "role": "x"}), Err(error::ROLE_NOT_GRANTED)),
        (RoleAdd, "auth/role/add", Root, json!({"name": "team"}), Err(error::ROLE_EXISTS)),
        (RoleGet, "auth/role/get", Permission, json!({"role": "team"}), Ok(())),
        (RoleList, "auth/role/list", Root, none, Ok(())),
        (RoleDelete, "auth/role/delete", Root, json!({"role": "x"}), Err(error::ROLE_NOT_FOUND)),
        (RoleGrantPermission, "auth/role/grant", Root, no_role, Err(error::ROLE_NOT_FOUND)),
        (RoleRevokePermission, "auth/role/revoke", Root, json!({"role": "team", "key": key}), Err(error::PERMISSION_NOT_GRANTED)),
        (Lock, "lock/lock", Permission, json!({"name": base64("team/lock"), "lease": LEASE}), Ok(())),
        (Unlock, "lock/unlock", Permission, json!({"key": key}), Ok(())),
        (Campaign, "election/campaign", Permission, json!({"name": vote, "lease": LEASE}), Ok(())),
        (Proclaim, "election/proclaim", Permission, json!({"leader": leader_key}), Ok(())),
        (Leader, "election/leader", Permission, json!({"name": vote}), Ok(())),
        (Observe, "election/observe", Permission, json!({"name": vote}), Ok(())),
        (Resign, "election/resign", Permission, former_leader, Ok(())),
        (LeaseRevoke, "kv/lease/revoke", Permission, id, Ok(())),
    ]
    .map(|(method, route, needs, request, result)| Row { method, route, needs, request, result })
    .into()
}

struct Caller {
    name: &'static str,
    token: Option<String>,
    has: Needs,
    refusal: RpcError,
}

struct Table {
    cluster: Cluster,
    callers: Vec<Caller>,
}

impl Table {
    async fn with_simple_tokens() -> Self {
        let mut cluster = members(1).start().await;
        let root = enable_auth(&mut cluster).await;
        // A TTL short enough to wait for would also end the other callers' tokens.
        let ended = token(&cluster, "ann").await;
        change_password(&root, "ann", "ann").await;
        Self::new(cluster, ended).await
    }

    async fn with_jwt() -> Self {
        let mut cluster = start_with_jwt(members(1)).await;
        enable_auth(&mut cluster).await;
        let parts = [r#"{"alg":"HS256"}"#, r#"{"username":"root","revision":99,"exp":1}"#];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        let key = hmac::Key::new(hmac::HMAC_SHA256, JWT_SECRET.as_bytes());
        let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, signed.as_bytes()));
        Self::new(cluster, format!("{signed}.{signature}")).await
    }

    async fn new(cluster: Cluster, expired: String) -> Self {
        let [bob, ann, root] = ["bob", "ann", "root"].map(|user| token(&cluster, user));
        let callers = [
            ("no token", None, Needs::NoBadToken, error::USER_EMPTY),
            ("a bad token", Some("guess.1".into()), Needs::Nothing, error::INVALID_AUTH_TOKEN),
            ("an expired token", Some(expired), Needs::Nothing, error::INVALID_AUTH_TOKEN),
            ("bob", Some(bob.await), Needs::AnyUser, error::PERMISSION_DENIED),
            ("ann", Some(ann.await), Needs::Permission, error::PERMISSION_DENIED),
            ("root", Some(root.await), Needs::Root, error::PERMISSION_DENIED),
        ];
        let callers =
            callers.map(|(name, token, has, refusal)| Caller { name, token, has, refusal });
        Self { cluster, callers: callers.into() }
    }

    /// Grants `LEASE`, and returns the key with which it leads.
    async fn fill_lease(&self) -> Value {
        let root = self.cluster.client(0);
        root.lease().lease_grant(pb::LeaseGrantRequest { id: LEASE, ttl: 600 }).await.unwrap();
        root.kv()
            .put(pb::PutRequest { lease: LEASE, ..request::put("team/leased", "") })
            .await
            .unwrap();
        let campaign = json!({"name": BASE64_STANDARD.encode("team/vote"), "lease": LEASE});
        let token = self.callers.last().unwrap().token.as_deref();
        doors::grpc(&self.cluster[0], token, Method::Campaign, &campaign).await.unwrap()["leader"]
            .take()
    }

    /// Tries every row as every caller, over gRPC and then the gateway.
    async fn check(&self, door: &Node) {
        let member_id = self.cluster.client(0).status().await.unwrap().leader;
        let mut wrong = Vec::new();
        for is_gateway in [false, true] {
            for row in rows(member_id, &self.cluster[0].peer_url, &self.fill_lease().await) {
                for caller in &self.callers {
                    let is_let_in = caller.has >= row.needs;
                    let is_last = caller.has == Needs::Root;
                    // Success here would end the test; `revocation` switches auth off.
                    if is_let_in && row.method == Method::AuthDisable {
                        continue;
                    }
                    let token = caller.token.as_deref();
                    let answer = match is_gateway {
                        true => doors::gateway(door, token, row.route, &row.request).await,
                        false => doors::grpc(door, token, row.method, &row.request).await,
                    };
                    let expected =
                        if is_let_in { row.result.clone() } else { Err(caller.refusal.clone()) };
                    if !is_expected(row.method, &answer, &expected) {
                        let (route, name) = (row.route, caller.name);
                        wrong.push(format!("{route}, gateway {is_gateway}, {name}: {answer:?}"));
                    }
                    let ended_lease = row.method == Method::LeaseRevoke && answer.is_ok();
                    if ended_lease && !is_last {
                        self.fill_lease().await;
                    }
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

fn is_expected(method: Method, answer: &Answer, expected: &Result<(), RpcError>) -> bool {
    let reason = |reply: &Value| reply.get("cancel_reason").or(reply.get("cancelReason")).cloned();
    match (answer, expected) {
        (Ok(reply), expected) => {
            reason(reply) == expected.as_ref().err().map(|it| cancel_reason(it).into())
        }
        (Err(error), Err(expected)) if method.service().starts_with("v3") => {
            *error == RpcError { code: Code::Unknown, ..expected.clone() }
        }
        (Err(error), expected) => Err(error) == expected.as_ref(),
    }
}

#[test]
fn no_rpc_is_missing() {
    let rows = rows(0, "", &Value::Null);
    for method in Method::ALL {
        assert!(rows.iter().any(|row| row.method == *method), "{method:?} has no row");
    }
}

#[tokio::test]
async fn with_simple_tokens() {
    let table = Table::with_simple_tokens().await;
    table.check(&table.cluster[0]).await;
}

#[tokio::test]
async fn with_jwt() {
    let table = Table::with_jwt().await;
    table.check(&table.cluster[0]).await;
}

#[tokio::test]
async fn through_a_proxy() {
    let table = Table::with_jwt().await;
    let mut proxy = table.cluster.proxy(server());
    proxy.start().await;
    table.check(&proxy).await;
}
