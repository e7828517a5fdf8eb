//! Finding the founders in DNS, or through another cluster.

use quorate_harness::{Ca, Cluster, DnsServer, Node, free_port};
use quorate_proto::etcdserverpb as pb;

use crate::{QUORATE, advertise_as, assert_start_fails, port_of};

fn discovering(node: &mut Node, flags: &[String]) {
    node.flags.retain(|flag| !flag.starts_with("--initial-cluster="));
    node.flags.extend_from_slice(flags);
}

/// Two founders with these flags, not yet running.
fn founders(flags: &[String]) -> Cluster {
    let mut cluster = Cluster::of(QUORATE).size(2).build();
    cluster.iter_mut().for_each(|node| discovering(node, flags));
    cluster
}

fn outsider(flags: &[String]) -> Node {
    let mut node = Node::new(QUORATE, "outsider");
    discovering(&mut node, flags);
    node
}

async fn assert_is_one_cluster(cluster: &Cluster) {
    cluster[0].client().put("k", "v").await.unwrap();
    assert_eq!(cluster[1].client().value("k").await.unwrap().unwrap(), "v");
    let members = cluster[1].client().members().await.unwrap().into_iter();
    let mut found: Vec<_> = members.map(|member| (member.name, member.peer_ur_ls)).collect();
    found.sort();
    let expected = cluster.iter().map(|node| (node.name.clone(), vec![node.peer_url.clone()]));
    assert_eq!(found, expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn srv_records_count_even_while_their_hosts_do_not_resolve() {
    let dns = DnsServer::start();
    let flags = ["--discovery-srv=db.test".into(), "--discovery-srv-name=blue".into()];
    let mut cluster = founders(&flags);
    for node in cluster.iter_mut() {
        let host = format!("{}.db.test", node.name);
        advertise_as(node, &host);
        node.env.push(dns.env());
        dns.add_service("_etcd-server-blue._tcp.db.test", &host, port_of(&node.peer_url));
    }
    dns.add_address("m0.db.test", "127.0.0.1");
    cluster[0].spawn().wait_for_log("found the cluster in SRV records").await;
    dns.add_address("m1.db.test", "127.0.0.1");
    cluster.start().await;
    assert_is_one_cluster(&cluster).await;

    let mut unlisted = outsider(&flags);
    unlisted.env.push(dns.env());
    unlisted.set_flag("--resolve-timeout", "0");
    assert_start_fails(&mut unlisted, &["cannot find local member", "http://m1.db.test"]).await;
}

#[tokio::test]
async fn srv_discovery_keeps_the_https_scheme() {
    let (dns, ca) = (DnsServer::start(), Ca::new("ca"));
    let mut cluster = founders(&["--discovery-srv=db.test".into()]);
    for node in cluster.iter_mut() {
        node.secure_peers(&ca.issue("peer"));
        advertise_as(node, "localhost");
        node.env.push(dns.env());
        for service in ["_etcd-server._tcp.db.test", "_etcd-server-ssl._tcp.db.test"] {
            dns.add_service(service, "localhost", port_of(&node.peer_url));
        }
    }
    cluster.start().await;
    assert!(cluster[0].peer_url.starts_with("https://"));
    assert_is_one_cluster(&cluster).await;
}

#[tokio::test]
async fn v3_discovery_admits_as_many_as_the_size_says() {
    let mut service = Node::single(QUORATE, &[]).await;
    let dead = format!("127.0.0.1:{}", free_port());
    let endpoints = format!("--discovery-endpoints={dead},{}", service.client_url);
    let flags = ["--discovery-token=t".into(), endpoints];
    assert_start_fails(&mut outsider(&flags), &["etcdctl put /_etcd/registry/t/_config/size"])
        .await;

    service.client().put("/_etcd/registry/t/_config/size", "2").await.unwrap();
    let mut cluster = founders(&flags);
    cluster[0].spawn().wait_for_log("waiting for peers").await;
    // Signing in twice takes no second place.
    cluster[0].kill();
    cluster.start().await;
    assert_is_one_cluster(&cluster).await;
    assert_start_fails(&mut outsider(&flags), &["cluster is full", "--discovery-fallback"]).await;

    service.kill();
    cluster[0].restart().await;
}

#[tokio::test]
async fn v3_discovery_logs_in() {
    let service = Node::single(QUORATE, &["--bcrypt-cost=4"]).await;
    service.client().put("/_etcd/registry/t/_config/size", "1").await.unwrap();
    let (mut auth, root) = (service.client().auth(), || "root".to_owned());
    let user =
        pb::AuthUserAddRequest { name: root(), password: "hunter2".into(), ..Default::default() };
    auth.user_add(user).await.unwrap();
    auth.user_grant_role(pb::AuthUserGrantRoleRequest { user: root(), role: root() })
        .await
        .unwrap();
    auth.auth_enable(pb::AuthEnableRequest {}).await.unwrap();

    let endpoints = format!("--discovery-endpoints={}", service.client_url);
    let mut node = outsider(&["--discovery-token=t".into(), endpoints, "--debug".into()]);
    node.set_flag("--discovery-user", "root:wrong");
    assert_start_fails(&mut node, &["authentication failed", "--discovery-user"]).await;
    node.set_flag("--discovery-user", "root:hunter2");
    node.start().await;
    assert!(!node.log().contains("hunter2"));
}

#[tokio::test]
async fn v2_discovery_falls_back_to_a_proxy() {
    let service = Node::single(QUORATE, &[]).await;
    let size = service.http().send("PUT", "/v2/keys/t/_config/size?value=2", "").await;
    assert_eq!(size.status, 201);
    let flags = [format!("--discovery={}/v2/keys/t", service.client_url)];
    let mut cluster = founders(&flags);
    cluster.start().await;
    assert_is_one_cluster(&cluster).await;

    let mut latecomer = outsider(&flags);
    latecomer.set_flag("--discovery-fallback", "proxy");
    latecomer.start().await;
    let read =
        quorate_harness::eventually_ok("a read", async || latecomer.client().value("k").await);
    assert_eq!(read.await.unwrap(), "v");
    assert_eq!(latecomer.client().members().await.unwrap().len(), 2);
}
