//! Reading and writing v2 keys. `e2e/http` compares many more replies with etcd's.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use quorate_harness::request::get_prefix;
use quorate_harness::{Cluster, Node, eventually};
use quorate_proto::etcdserverpb::LeaseLeasesRequest;
use serde_json::{Value, json};

use crate::{Keys, QUORATE};

/// Every key in a listing, depth first.
fn keys_in(node: &Value) -> Vec<String> {
    let children = node["nodes"].as_array().into_iter().flatten();
    children
        .flat_map(|child| [vec![child["key"].as_str().unwrap().into()], keys_in(child)].concat())
        .collect()
}

async fn stored_keys(node: &Node) -> Vec<String> {
    let stored = node.client().range(get_prefix("__v2__/")).await.unwrap().kvs;
    stored.iter().map(|kv| String::from_utf8_lossy(&kv.key).into_owned()).collect()
}

#[tokio::test]
async fn each_action_has_etcds_reply() {
    let node = Node::single(QUORATE, &[]).await;
    let keys = Keys::of(&node);
    let file = |value, modified, created| json!({"key": "/a/b", "value": value, "modifiedIndex": modified, "createdIndex": created});
    let gone = json!({"key": "/a/b", "modifiedIndex": 6, "createdIndex": 3});

    let first = keys.0.send("PUT", "/v2/keys/a/b?value=no", "value=1+%26%C3%A9").await;
    assert_eq!(first.json(), json!({"action": "set", "node": file("1 &é", 2, 2)}));
    assert_eq!((first.status.as_u16(), first.header("x-etcd-index")), (201, Some("2")));
    let cluster_id = node.client().status().await.unwrap().header.unwrap().cluster_id;
    assert_eq!(first.header("x-etcd-cluster-id").unwrap(), format!("{cluster_id:x}"));
    for name in ["x-raft-index", "x-raft-term"] {
        assert!(first.header(name).unwrap().parse::<u64>().unwrap() > 1);
    }
    let steps = [
        ("PUT /a/b?value=2", "set", file("2", 3, 3), file("1 &é", 2, 2)),
        ("PUT /a/b?value=3&prevExist=true", "update", file("3", 4, 3), file("2", 3, 3)),
        ("PUT /a/b?prevValue=3&prevIndex=4", "compareAndSwap", file("", 5, 3), file("3", 4, 3)),
        ("DELETE /a/b?prevIndex=5", "compareAndDelete", gone, file("", 5, 3)),
    ];
    for (request, action, node, previous) in steps {
        assert_eq!(
            keys.ok(request).await,
            json!({"action": action, "node": node, "prevNode": previous})
        );
    }
    assert_eq!(
        keys.ok("PUT /a/b?prevExist=false&noValueOnSuccess=true").await,
        json!({"action": "create"})
    );
    assert_eq!(
        stored_keys(&node).await,
        ["__v2__/1/deleted", "__v2__/1/nodes/a/", "__v2__/1/nodes/a/b/"]
    );
}

#[tokio::test]
async fn refusals_have_etcds_codes_and_change_nothing() {
    let node = Node::single(QUORATE, &["--max-request-bytes=10000"]).await;
    let keys = Keys::of(&node);
    keys.ok("PUT /d/_f?value=v").await;
    let cases = [
        ("GET /x/y", "404 100 /x"),
        ("PUT /d/x?prevExist=true", "404 100 /d/x"),
        ("PUT /d/x?refresh=true&ttl=5", "404 100 /d/x"),
        ("PUT /d/_f?prevValue=w&prevIndex=9&ttl=5", "412 101 [w != v] [9 != 2]"),
        ("DELETE /d/_f?prevValue=w", "412 101 [w != v]"),
        ("PUT /d?value=v", "403 102 /d"),
        ("DELETE /d", "403 102 /d"),
        ("PUT /d/_f/g/h", "400 104 /d/_f"),
        ("POST /d/_f", "400 104 /d/_f"),
        ("PUT /d/_f?prevExist=false", "412 105 /d/_f"),
        ("PUT /?value=v", "400 107 /"),
        ("DELETE /d/..?recursive=true", "400 107 /"),
        ("DELETE /d?dir=true", "403 108 /d"),
        ("PUT /a?prevValue=", r#"400 201 "prevValue" cannot be empty"#),
        ("PUT /a?ttl=-1", r#"400 202 invalid value for "ttl""#),
        ("PUT /a?ttl=18446744073709551615", "400 202 etcdserver: too large lease TTL"),
        ("GET /a?waitIndex=x", r#"400 203 invalid value for "waitIndex""#),
        ("PUT /a?dir=yes", r#"400 209 invalid value for "dir""#),
        (&format!("PUT {}", "/a".repeat(101)), "400 209 the key is more than 100 levels deep"),
        ("PUT /a?value=%zz", r#"400 210 invalid URL escape "%zz""#),
        (
            &format!("PUT /a?value={}", "v".repeat(11_000)),
            "413 210 etcdserver: request is too large",
        ),
        ("PUT /a?refresh=true&ttl=5&value=v", "400 211 A value was provided on a refresh"),
        ("PUT /a?refresh=true", "400 212 No TTL value set"),
    ];
    for (request, expected) in cases {
        assert_eq!(keys.refused(request).await, expected, "{request}");
    }
    assert_eq!(keys.0.send("PUT", "/v2/keys/a", vec![b'v'; 40_000]).await.status, 413);
    assert_eq!(keys.send("GET /x").await.json()["index"], 2);
    assert_eq!(keys.send("PATCH /d").await.status, 405);
}

#[tokio::test]
async fn listings_are_sorted_and_leave_out_hidden_and_foreign_keys() {
    let node = Node::single(QUORATE, &[]).await;
    let keys = Keys::of(&node);
    for path in ["/d/a-b", "/d/a/x", "/d/a/_y", "/d/_h/z", "/d/b/c/e", "/d-e"] {
        keys.ok(&format!("PUT {path}")).await;
    }
    node.client().put("__v2__/1/nodes/d/junk/", "junk").await.unwrap();
    node.client().put("__v2__/1/nodes/d/no/parent/", "f").await.unwrap();
    assert!(keys.refused("GET /d/junk").await.contains("not a v2 node"));

    let list = async |request| keys_in(&keys.ok(request).await["node"]);
    assert_eq!(list("GET /").await, ["/d", "/d-e"]);
    assert_eq!(list("GET /d/").await, ["/d/a", "/d/a-b", "/d/b"]);
    assert_eq!(
        list("GET /d?recursive=true").await,
        ["/d/a", "/d/a/x", "/d/a-b", "/d/b", "/d/b/c", "/d/b/c/e"]
    );
    assert_eq!(list("GET /d/_h").await, ["/d/_h/z"]);

    // More keys than a page holds, both inside one child and side by side.
    keys.ok(&format!("PUT /d/a{}", "/deep".repeat(98))).await;
    keys.ok(&format!("PUT /d/a{}", "/more".repeat(98))).await;
    join_all((0..150).map(async |n| keys.ok(&format!("PUT /d/n{n}")).await)).await;
    assert_eq!(list("GET /d").await.len(), 153);

    keys.ok("DELETE /d?recursive=true").await;
    assert_eq!(stored_keys(&node).await, ["__v2__/1/nodes/d-e/"]);
}

#[tokio::test]
async fn writes_that_race_on_different_members_are_atomic() {
    let cluster = Cluster::of(QUORATE).calm().start().await;
    let clients: Vec<_> = cluster.iter().cycle().take(6).map(Keys::of).collect();

    let claims =
        join_all(clients.iter().map(|keys| keys.send("PUT /a/b/count?prevExist=false&value=0")))
            .await;
    assert_eq!(claims.iter().filter(|claim| claim.status == 201).count(), 1);
    assert_eq!(claims.iter().filter(|claim| claim.status == 412).count(), 5);

    let count = async |keys: &Keys| -> u32 {
        keys.ok("GET /a/b/count?quorum=true").await["node"]["value"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let work = async |keys: &Keys| {
        let mut sets = Vec::new();
        for _ in 0..4 {
            loop {
                let seen = count(keys).await;
                let swap =
                    keys.send(&format!("PUT /a/b/count?prevValue={seen}&value={}", seen + 1)).await;
                if swap.status != 412 {
                    break;
                }
            }
            keys.ok("POST /queue").await;
            sets.push(keys.ok("PUT /hot").await["prevNode"]["modifiedIndex"].as_i64());
        }
        sets
    };
    let replaced: BTreeSet<_> =
        join_all(clients.iter().map(work)).await.into_iter().flatten().collect();
    assert_eq!(replaced.len(), 24, "each set replaces a different one");
    assert_eq!(count(&clients[0]).await, 24);
    let queue = clients[0].ok("GET /queue?quorum=true").await;
    let order: Vec<_> = queue["node"]["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["createdIndex"].as_i64())
        .collect();
    assert!(order.len() == 24 && order.is_sorted(), "{queue}");
}

#[tokio::test]
async fn a_key_keeps_one_lease_however_often_its_ttl_changes() {
    let node = Node::single(QUORATE, &[]).await;
    let keys = Keys::of(&node);
    let settles_at = async |count| {
        let leases =
            async || node.client().lease().lease_leases(LeaseLeasesRequest {}).await.unwrap();
        eventually("old leases to go", async || leases().await.get_ref().leases.len() == count)
            .await;
    };
    assert_eq!(keys.ok("PUT /f?value=v&ttl=9000").await["node"]["ttl"], 9000);
    keys.ok("PUT /d?dir=true&ttl=9000").await;
    for _ in 0..3 {
        assert_eq!(keys.ok("PUT /f?refresh=true&ttl=8000").await["node"]["value"], "v");
        keys.ok("PUT /d?prevExist=true&ttl=8000").await;
    }
    settles_at(2).await;
    let node = &keys.ok("GET /f").await["node"];
    assert!(
        (7000..=8000).contains(&node["ttl"].as_i64().unwrap()) && node["expiration"].is_string()
    );
    keys.ok("DELETE /f").await;
    keys.ok("PUT /d/e/f?dir=true&ttl=9000").await;
    keys.ok("DELETE /d/e?recursive=true").await;
    assert_eq!(keys.ok("PUT /d?prevExist=true&ttl=").await["node"]["expiration"], Value::Null);
    settles_at(0).await;
    keys.ok("GET /d").await;
}
