//! Who a client is taken to be. A limit of no leases shows it.

use quorate_harness::{Ca, Cluster, Target, eventually, eventually_ok};

use super::*;

const NO_LEASES: &str = "everyone-else: {leases: 0}";

/// The client that the member refuses when `call` runs.
async fn client_behind(member: &Node, call: impl AsyncFnOnce()) -> String {
    let refusals = async || {
        let page = member.http().get("/metrics").await.text();
        Vec::from_iter(page.lines().filter(|it| it.contains("limit=\"leases\"")).map(String::from))
    };
    let before = refusals().await;
    call().await;
    let risen = refusals().await.into_iter().find(|line| !before.contains(line)).unwrap();
    risen.split("client=\"").nth(1).unwrap().split("\",limit").next().unwrap().to_owned()
}

async fn name_of(member: &Node, client: Client) -> String {
    let refused =
        async || eventually("a refusal", async || is_too_many(&client.grant(60).await)).await;
    client_behind(member, refused).await
}

fn showing(node: &Node, files: quorate_harness::TlsFiles) -> Client {
    Client::new(Target { tls: Some(files), ..node.target() })
}

async fn limited(mut cluster: Cluster) -> Cluster {
    let file = cluster[0].dir().join("limits.yml");
    std::fs::write(&file, NO_LEASES).unwrap();
    cluster[0].flags.push(format!("--client-limits-file={}", file.display()));
    cluster.start().await;
    cluster
}

#[tokio::test]
async fn a_client_is_its_user_else_its_certificates_name_else_its_address() {
    let ca = Ca::new("ca");
    let cluster = Cluster::of(QUORATE).size(1).flag("--bcrypt-cost=4");
    let mut cluster = cluster.client_tls(ca.issue("member"), ca.issue("app")).build();
    // The certificate names the client even where it is no user.
    cluster[0].flags.retain(|flag| !flag.contains("client-cert-auth"));
    let cluster = limited(cluster).await;
    let member = &cluster[0];
    assert_eq!(name_of(member, member.client()).await, "app");
    assert_eq!(name_of(member, showing(member, ca.issue(""))).await, "127.0.0.1");
    assert_eq!(name_of(member, member.client().with_token("made.1")).await, "app");

    member.client().enable_auth("pw").await.unwrap();
    assert_eq!(name_of(member, member.client().login("root", "pw").await.unwrap()).await, "root");
    let v2 = member.http().with_header("authorization", "Basic cm9vdDpwdw==");
    v2.get("/v2/keys/k").await;
    let with_ttl =
        async || assert_eq!(v2.send("PUT", "/v2/keys/k?value=v&ttl=9", "").await.status, 429);
    assert_eq!(client_behind(member, with_ttl).await, "root");
}

#[tokio::test]
async fn a_proxy_is_believed_by_its_peer_certificate_and_a_client_is_not() {
    let (peers, clients) = (Ca::new("peers"), Ca::new("clients"));
    let both = [&peers, &clients].map(|ca| std::fs::read(ca.file()).unwrap()).concat();
    let both = peers.write(both);
    let trusting = |files| quorate_harness::TlsFiles { ca: both.clone(), ..files };
    let cluster = Cluster::of(QUORATE).size(1).peer_tls(peers.issue("peer"));
    let cluster =
        cluster.client_tls(trusting(peers.issue("member")), trusting(clients.issue("app")));
    let mut cluster = limited(cluster.build()).await;
    assert_eq!(name_of(&cluster[0], as_client(&cluster[0], "someone")).await, "app");
    cluster[0].wait_for_log("list it in --trusted-proxies").await;

    let mut proxy = cluster.proxy(QUORATE);
    proxy.secure_clients(&trusting(peers.issue("proxy")), &trusting(clients.issue("Zoë & co")));
    proxy.start().await;
    eventually_ok("the proxy to forward", async || proxy.client().get("any").await).await;
    assert_eq!(name_of(&cluster[0], proxy.client()).await, "Zoë & co");
    assert_eq!(name_of(&cluster[0], as_client(&proxy, "someone")).await, "Zoë & co");
    let v2 = proxy.http().with_header(CLIENT_HEADER, "1 someone");
    let with_ttl =
        async || assert_eq!(v2.send("PUT", "/v2/keys/k?value=v&ttl=9", "").await.status, 429);
    assert_eq!(client_behind(&cluster[0], with_ttl).await, "Zoë & co");
}

#[tokio::test]
async fn an_address_is_believed_only_if_it_is_listed() {
    for (listed, name) in [("10.0.0.0/8,::1", "127.0.0.1"), ("127.0.0.1", "a\\\"b\\n")] {
        let cluster = Cluster::of(QUORATE).size(1).flag(format!("--trusted-proxies={listed}"));
        let cluster = limited(cluster.build()).await;
        assert_eq!(name_of(&cluster[0], as_client(&cluster[0], "a%22b%0A")).await, name);
        assert_eq!(name_of(&cluster[0], as_client(&cluster[0], "%ff")).await, "127.0.0.1");
    }
}
