//! A proxy ends TLS, and keeps its certificate's user to itself.

use quorate_harness::{Ca, Client, Cluster, Node, eventually, request};
use quorate_proto::Code;
use quorate_proto::etcdserverpb as pb;

use crate::{QUORATE, forms, start_proxy};

/// Its members trust `ca`, and any proxy of it holds a certificate for the user root.
async fn secure_cluster(ca: &Ca) -> Cluster {
    let cluster = Cluster::of(QUORATE).size(1).flag("--bcrypt-cost=4").peer_tls(ca.issue("root"));
    cluster.client_tls(ca.issue("member"), ca.issue("root")).start().await
}

async fn enable_auth(client: &Client) {
    for name in ["root", "guest"].map(String::from) {
        let user = pb::AuthUserAddRequest { name, password: "pw".into(), ..Default::default() };
        client.auth().user_add(user).await.unwrap();
    }
    let grant = pb::AuthUserGrantRoleRequest { user: "root".into(), role: "root".into() };
    client.auth().user_grant_role(grant).await.unwrap();
    client.auth().auth_enable(pb::AuthEnableRequest {}).await.unwrap();
}

/// Whether a client with no credentials may put over gRPC, the gateway and v2, and may watch.
async fn anonymous_access(proxy: &Node) -> [bool; 4] {
    let mut watch = proxy.client().open_watch(request::watch_prefix("k")).await.unwrap();
    let http = forms(proxy).with_header("connection", "grpcgateway-accept");
    [
        proxy.client().put("k", "").await.is_ok(),
        http.post("/v3/kv/put", r#"{"key":"aw=="}"#).await.status.is_success(),
        http.send("PUT", "/v2/keys/k", "value=v").await.status.is_success(),
        !watch.next().await.unwrap().canceled,
    ]
}

#[tokio::test]
async fn the_certificates_user_is_lent_only_on_request() {
    let ca = Ca::new("ca");
    let cluster = secure_cluster(&ca).await;
    let guarded = start_proxy(&cluster, &[]).await;
    let lending = start_proxy(&cluster, &["--proxy-lend-identity"]).await;
    assert_eq!(anonymous_access(&guarded).await, [true; 4]);
    enable_auth(&guarded.client()).await;
    assert_eq!(anonymous_access(&guarded).await, [false; 4]);
    assert_eq!(anonymous_access(&lending).await, [true; 4]);

    for proxy in [&guarded, &lending] {
        let login = async |user| proxy.client().login(user, "pw").await.unwrap();
        login("root").await.put("k", "").await.unwrap();
        let refusal = login("guest").await.put("k", "").await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
        let refusal = proxy.client().with_token("wrong.1").put("k", "").await.unwrap_err();
        assert_eq!(refusal.code(), Code::Unauthenticated);
        for (basic, allowed) in [("Basic cm9vdDpwdw==", true), ("Basic Z3Vlc3Q6cHc=", false)] {
            let http = forms(proxy).with_header("authorization", basic);
            assert_eq!(
                http.send("PUT", "/v2/keys/k", "value=v").await.status.is_success(),
                allowed
            );
        }
        assert_eq!(proxy.http().get("/health").await.status, 200);
    }
}

#[tokio::test]
async fn a_missing_authority_or_certificate_is_logged_with_its_flag() {
    let ca = Ca::new("ca");
    let cluster = secure_cluster(&ca).await;
    let cases: [(&[&str], _); 2] = [
        (
            &["--peer-trusted-ca-file", "--peer-client-cert-auth"],
            ["unknown authority", "--peer-trusted-ca-file"],
        ),
        (&["--peer-cert-file", "--peer-key-file"], ["demands a certificate", "--peer-cert-file"]),
    ];
    for (dropped, [check, flag]) in cases {
        let mut proxy = cluster.proxy(QUORATE);
        proxy.flags.retain(|given| !dropped.iter().any(|flag| given.starts_with(flag)));
        proxy.start().await;
        let parts = ["\"m0\"", &cluster[0].peer_url, check, flag];
        eventually(&format!("a line with {parts:?}"), async || {
            proxy.log().lines().any(|line| parts.iter().all(|part| line.contains(part)))
        })
        .await;
    }
}
