//! How a proxy finds its cluster and keeps up with it.

use quorate_harness::{Cluster, DnsServer, Node, Process, READY, command, eventually, free_port};
use quorate_proto::Code;
use quorate_proto::etcdserverpb::MemberRemoveRequest;

use crate::{QUORATE, start_proxy, wait_until_it_forwards};

#[tokio::test]
async fn it_may_start_first_and_needs_only_a_listen_url() {
    let mut cluster = Cluster::of(QUORATE).size(1).build();
    let proxy = Node::new(QUORATE, "proxy");
    let mut minimal = command(QUORATE);
    minimal.current_dir(proxy.dir()).args(["-proxy", "on", "--snapshot-count=5"]);
    minimal.args(["--listen-client-urls", &proxy.client_url]);
    let mut process =
        Process::spawn(minimal.args(["--initial-cluster", &cluster.initial_cluster()]));
    process.wait_for_log(READY).await;
    let refusal = proxy.client().get("k").await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert!(refusal.message().contains(&cluster[0].peer_url), "{refusal}");
    cluster.start().await;
    wait_until_it_forwards(&proxy).await;
}

#[tokio::test]
async fn it_follows_the_members_and_remembers_them() {
    let mut cluster = Cluster::of(QUORATE).size(1).start().await;
    let mut proxy = start_proxy(&cluster, &["--proxy-refresh-interval=100"]).await;
    let (new_id, new) = cluster.add_member(QUORATE, false).await;
    cluster[new].start().await;
    proxy.wait_for_log(&cluster[new].peer_url).await;
    cluster.move_leader_to(new).await;
    let (client, id) = (cluster[new].client(), cluster[0].id().await);
    eventually("the removal", async || {
        client.cluster().member_remove(MemberRemoveRequest { id }).await.is_ok()
    })
    .await;
    cluster[0].wait_for_exit().await;
    assert_eq!(proxy.id().await, new_id);

    // The flags name only the member that is gone.
    proxy.restart().await;
    assert_eq!(proxy.id().await, new_id);
}

#[tokio::test]
async fn only_the_flags_lead_it_to_another_cluster() {
    let mut first = Cluster::of(QUORATE).size(1).start().await;
    let mut proxy = start_proxy(&first, &[]).await;
    let mut second = Cluster::of(QUORATE).size(1).build();
    first.kill();
    let mut squatter = Node::new(QUORATE, "squatter");
    squatter.peer_url = first[0].peer_url.clone();
    squatter.set_flag("--initial-cluster-token", "another");
    proxy.kill();
    squatter.start().await;
    proxy.set_flag("--initial-cluster", second.initial_cluster());
    proxy.start().await;
    proxy.wait_for_log("now belongs to cluster").await;
    second.start().await;
    assert_eq!(proxy.id().await, second[0].id().await);
}

#[tokio::test]
async fn it_finds_members_by_srv_records_that_arrive_late() {
    let (dns, member) = (DnsServer::start(), Node::single(QUORATE, &[]).await);
    let mut proxy = Node::new(QUORATE, "proxy");
    proxy.flags = vec!["--proxy=on".into(), "--discovery-srv=etcd.test".into()];
    proxy.env.push(dns.env());
    proxy.start().await;
    dns.add_address("m0.etcd.test", "127.0.0.1");
    let port = member.peer_url.rsplit(':').next().unwrap().parse().unwrap();
    dns.add_service("_etcd-server._tcp.etcd.test", "m0.etcd.test", port);
    assert_eq!(proxy.id().await, member.id().await);
}

#[tokio::test]
async fn a_latecomer_to_discovery_falls_back_to_a_proxy_for_good() {
    let mut service = Node::single(QUORATE, &[]).await;
    service.client().put("/_etcd/registry/t/_config/size", "1").await.unwrap();
    let endpoints = format!("--discovery-endpoints={}", service.client_url);
    let member = Node::single(QUORATE, &["--discovery-token=t", &endpoints]).await;
    let mut late = Node::new(QUORATE, "late");
    late.flags = vec!["--discovery-token=t".into(), endpoints, "--discovery-fallback=proxy".into()];
    late.start().await;
    assert_eq!(late.id().await, member.id().await);
    late.wait_for_log("proxy found the members").await;
    service.kill();
    late.restart().await;
    assert_eq!(late.id().await, member.id().await);
}

#[tokio::test]
async fn it_does_not_forward_to_itself() {
    let port = free_port();
    let advertised = format!("--advertise-client-urls=http://localhost:{port}");
    let cluster = Cluster::of(QUORATE).size(1).flag(advertised).start().await;
    let mut proxy = cluster.proxy(QUORATE);
    proxy.client_url = format!("http://127.0.0.1:{port}");
    proxy.start().await;
    proxy.wait_for_log("is this proxy's own").await;
    assert_eq!(proxy.client().get("k").await.unwrap_err().code(), Code::Unavailable);
}
