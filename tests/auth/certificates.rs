//! Identity from the CN of a client certificate.

use quorate_harness::request::watch_prefix;
use quorate_harness::{Ca, Client, Cluster, Http, Node, Target};
use quorate_proto::{RpcError, error};

use crate::setup::*;

/// `team/a`.
const PUT: &str = r#"{"key":"dGVhbS9h"}"#;

/// The member's own certificate names root, so that borrowing it would show.
fn member(ca: &Ca) -> Cluster {
    members(1).client_tls(ca.issue("root"), ca.issue("")).peer_tls(ca.issue("root")).build()
}

fn holder(ca: &Ca, common_name: &str, node: &Node) -> Target {
    Target { url: node.client_url.clone(), tls: Some(ca.issue(common_name)) }
}

/// What `target` gets for a write over gRPC, the gateway and v2.
async fn assert_gets(target: Target, expected: Result<(), RpcError>) {
    let (put, http) = (Client::new(target.clone()).put("team/a", "").await, Http::new(target));
    let gateway = http.post("/v3/kv/put", PUT).await;
    let v2 = http.send("PUT", "/v2/keys/a?value=1", "").await;
    match expected {
        Ok(()) => assert!(
            put.is_ok() && gateway.status == 200 && v2.status.is_success(),
            "{put:?} {gateway:?} {v2:?}"
        ),
        Err(error) => {
            assert_refused(put, &error);
            assert_eq!(gateway.json()["message"], *error.message);
            assert_eq!(v2.status, 401);
        }
    }
}

#[tokio::test]
async fn a_certificate_names_the_user_unless_a_token_does() {
    let ca = Ca::new("ca");
    let mut cluster = member(&ca);
    cluster.start().await;
    let ann = Client::new(holder(&ca, "ann", &cluster[0]));
    let mut watch = ann.open_watch(watch_prefix("team/")).await.unwrap();
    watch.next().await.unwrap();
    grant_prefix(&enable_auth(&mut cluster).await, "__v2__/").await;

    assert_gets(holder(&ca, "ann", &cluster[0]), Ok(())).await;
    assert_eq!(watch.next().await.unwrap().events[0].kv.as_ref().unwrap().key, "team/a");
    assert_gets(holder(&ca, "bob", &cluster[0]), Err(error::PERMISSION_DENIED)).await;
    assert_gets(holder(&ca, "stranger", &cluster[0]), Err(error::PERMISSION_DENIED)).await;
    assert_gets(holder(&ca, "", &cluster[0]), Err(error::USER_EMPTY)).await;

    assert_refused(
        ann.login("bob", "bob").await.unwrap().get("team/a").await,
        &error::PERMISSION_DENIED,
    );
    assert_refused(ann.with_token("guess.1").get("team/a").await, &error::INVALID_AUTH_TOKEN);
    let forwarded = ann.with_metadata("grpcgateway-accept", "*/*");
    assert_refused(forwarded.get("team/a").await, &error::USER_EMPTY);

    let page = ("origin", "https://unlisted.example");
    assert_refused(ann.with_metadata(page.0, page.1).get("team/a").await, &error::USER_EMPTY);
    let browser = Http::new(holder(&ca, "ann", &cluster[0])).with_header(page.0, page.1);
    assert_eq!(browser.post("/v3/kv/put", PUT).await.json()["message"], *error::USER_EMPTY.message);
}

#[tokio::test]
async fn a_certificate_names_nobody_without_client_cert_auth() {
    let ca = Ca::new("ca");
    let mut cluster = member(&ca);
    cluster[0].set_flag("--client-cert-auth", false);
    cluster.start().await;
    enable_auth(&mut cluster).await;
    assert_gets(holder(&ca, "root", &cluster[0]), Err(error::USER_EMPTY)).await;
}

#[tokio::test]
async fn a_proxy_lends_its_identity_only_when_told_to() {
    let ca = Ca::new("ca");
    let mut cluster = member(&ca);
    cluster.start().await;
    enable_auth(&mut cluster).await;
    let mut proxy = cluster.proxy(server());
    proxy.secure_clients(&ca.issue("root"), &ca.issue(""));
    proxy.start().await;
    assert_gets(holder(&ca, "root", &proxy), Err(error::USER_EMPTY)).await;

    proxy.set_flag("--proxy-lend-identity", true);
    proxy.restart().await;
    assert_gets(holder(&ca, "", &proxy), Ok(())).await;
    let bob = proxy.client().login("bob", "bob").await.unwrap();
    assert_refused(bob.get("team/a").await, &error::PERMISSION_DENIED);
}
