//! The routes that are not RPCs, against every kind of caller.

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_harness::{Client, Cluster, Http, Node};

use crate::setup::*;

const CALLERS: [&str; 6] =
    ["nobody", "a wrong password", "a former password", "bob", "ann", "root"];

/// The verb, the path, the first of `CALLERS` who is let in, and the status that they get.
const ROUTES: &[(&str, &str, &str, u16)] = &[
    ("PUT", "/v2/keys/a?value=2", "ann", 200),
    ("GET", "/v2/keys/a", "ann", 200),
    ("HEAD", "/v2/keys/a", "ann", 200),
    ("GET", "/v2/keys/?recursive=true", "ann", 200),
    ("GET", "/v2/keys/a?wait=true&waitIndex=1", "ann", 200),
    ("POST", "/v2/keys/queue?value=1&ttl=600", "ann", 201),
    ("DELETE", "/v2/keys/missing", "ann", 404),
    ("GET", "/v2/members", "bob", 200),
    ("GET", "/v2/machines", "bob", 200),
    ("GET", "/v2/stats/self", "bob", 200),
    ("GET", "/v2/stats/leader", "bob", 200),
    ("POST", "/v2/members", "root", 409),
    ("PUT", "/v2/members/1", "root", 404),
    ("DELETE", "/v2/members/1", "root", 404),
    ("GET", "/health", "nobody", 200),
    ("GET", "/livez", "nobody", 200),
    ("GET", "/readyz", "nobody", 200),
    ("GET", "/version", "nobody", 200),
    ("GET", "/metrics", "nobody", 200),
];

fn basic(door: &Node, login: &str) -> Http {
    door.http().with_header("authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)))
}

async fn check(cluster: &Cluster, root: &Client, door: &Node) {
    change_password(root, "ann", "former").await;
    assert!(
        basic(door, "ann:former").send("PUT", "/v2/keys/a?value=1", "").await.status.is_success()
    );
    change_password(root, "ann", "ann").await;

    let logins = ["root:guess", "ann:former", "bob:bob", "ann:ann", "root:root"];
    let clients: Vec<_> =
        [door.http()].into_iter().chain(logins.map(|it| basic(door, it))).collect();
    let member = format!(r#"{{"peerURLs":["{}"]}}"#, cluster[0].peer_url);
    let mut wrong = Vec::new();
    for &(verb, path, first_let_in, status) in ROUTES {
        let mut expected = 401;
        for (caller, client) in CALLERS.into_iter().zip(&clients) {
            if caller == first_let_in {
                expected = status;
            }
            let reply = if path.starts_with("/v2/members") && verb != "GET" {
                client
                    .with_header("content-type", "application/json")
                    .send(verb, path, member.clone())
                    .await
            } else {
                client.send(verb, path, "").await
            };
            if reply.status != expected {
                wrong.push(format!("{verb} {path}, {caller}: {} {}", reply.status, reply.text()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

async fn set_up(cluster: &mut Cluster) -> Client {
    let root = enable_auth(cluster).await;
    grant_prefix(&root, "__v2__/").await;
    root
}

#[tokio::test]
async fn on_a_member() {
    let mut cluster = members(1).start().await;
    let root = set_up(&mut cluster).await;
    check(&cluster, &root, &cluster[0]).await;
}

#[tokio::test]
async fn through_a_proxy_with_jwt() {
    let mut cluster = start_with_jwt(members(1)).await;
    let root = set_up(&mut cluster).await;
    let mut proxy = cluster.proxy(server());
    proxy.start().await;
    check(&cluster, &root, &proxy).await;
}

#[tokio::test]
async fn the_peer_route_for_promotion_needs_root_s_token() {
    let mut cluster = members(1).start().await;
    enable_auth(&mut cluster).await;
    let peer = Http::new(quorate_harness::Target { url: cluster[0].peer_url.clone(), tls: None });
    let promote = async |peer: Http| peer.post("/members/promote/1", "").await.status;
    let as_user = async |user| peer.with_header("authorization", &token(&cluster, user).await);
    assert_eq!(promote(peer.clone()).await, 500);
    assert_eq!(promote(as_user("ann").await).await, 500);
    assert_eq!(promote(as_user("root").await).await, 404);
}
