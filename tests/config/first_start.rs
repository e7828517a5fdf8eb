//! Resolving, comparing, founding and joining.

use std::io::ErrorKind;
use std::net::TcpListener;

use quorate_harness::{Cluster, DnsServer, Node, eventually, free_port};

use crate::{QUORATE, advertise_as, assert_start_fails, port_of};

fn named_node(dns: &DnsServer, host: &str) -> Node {
    let mut node = Node::new(QUORATE, "a");
    node.env.push(dns.env());
    advertise_as(&mut node, host);
    node
}

#[tokio::test]
async fn a_member_calls_nobody_until_its_own_name_resolves() {
    let dns = DnsServer::start();
    dns.configure("search pods.test\noptions ndots:5");
    let peer = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    peer.set_nonblocking(true).unwrap();
    let mut node = named_node(&dns, "a.etcd");
    let members = format!("a={},b=http://{}", node.peer_url, peer.local_addr().unwrap());
    node.set_flag("--initial-cluster", members);
    node.spawn();

    let is_retrying = async || node.log().matches(r#""host":"a.etcd""#).count() >= 2;
    eventually("a second lookup", is_retrying).await;
    assert_eq!(peer.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    dns.add_address("a.etcd.pods.test", "127.0.0.1");
    eventually("a call to the peer", async || peer.accept().is_ok()).await;
}

#[tokio::test]
async fn the_wait_is_bounded_can_be_skipped_and_never_applies_to_a_restart() {
    let dns = DnsServer::start();
    let mut node = named_node(&dns, "gone.test");
    node.set_flag("--resolve-timeout", "300ms");
    let expected = ["--initial-advertise-peer-urls", "gone.test", "NXDOMAIN", "--resolve-timeout"];
    assert_start_fails(&mut node, &expected).await;

    node.set_flag("--resolve-timeout", "0");
    node.start().await;
    node.set_flag("--resolve-timeout", "1h");
    node.restart().await;
    node.client().put("k", "v").await.unwrap();
}

#[tokio::test]
async fn a_name_equals_its_address_and_a_mismatch_shows_both_sides() {
    let dns = DnsServer::start();
    dns.add_address("a.test", "127.0.0.1");
    let mut node = named_node(&dns, "a.test");
    let port = port_of(&node.peer_url);
    let advertised = format!("http://a.test:{port} (127.0.0.1)");
    for listed in [format!("http://127.0.0.2:{port}"), format!("https://127.0.0.1:{port}")] {
        node.set_flag("--initial-cluster", format!("a={listed}"));
        assert_start_fails(&mut node, &[&advertised, &listed, "--initial-cluster"]).await;
    }

    node.set_flag("--initial-cluster", format!("a=http://127.0.0.1:{port}"));
    node.set_flag("--advertise-client-urls", "http://unknown.test:1");
    node.start().await;
    let warning = node.wait_for_log("--advertise-client-urls does not resolve").await;
    assert!(warning.contains("unknown.test"));
}

#[tokio::test]
async fn a_member_that_lost_its_data_may_not_pretend_otherwise() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let id = format!("member {:x} has already been bootstrapped", cluster[0].id().await);
    // Every peer must have applied what the member published about itself.
    cluster.assert_converges().await;
    cluster[0].kill();
    std::fs::remove_dir_all(&cluster[0].data_dir).unwrap();
    for state in ["existing", "new"] {
        cluster[0].set_flag("--initial-cluster-state", state);
        assert_start_fails(&mut cluster[0], &[&id, "etcdctl member remove"]).await;
    }
}

#[tokio::test]
async fn a_member_joins_while_a_stopped_members_name_is_gone() {
    let dns = DnsServer::start();
    let (variable, file) = dns.env();
    let mut cluster = Cluster::of(QUORATE).env(&variable, &file).build();
    dns.add_address("m2.test", "127.0.0.1");
    advertise_as(&mut cluster[2], "m2.test");
    let members = cluster.initial_cluster();
    for node in cluster.iter_mut() {
        node.set_flag("--initial-cluster", &members);
        node.set_flag("--strict-reconfig-check", false);
    }
    cluster.start().await;
    let (id, joiner) = cluster.add_member(QUORATE, true).await;
    cluster[2].kill();
    dns.remove("m2.test");

    cluster[joiner].set_flag("--resolve-timeout", "1h");
    cluster[joiner].start().await;
    assert_eq!(cluster[joiner].id().await, id);
}

#[tokio::test]
async fn a_failed_join_says_what_is_missing() {
    let mut cluster =
        Cluster::of(QUORATE).size(1).flag("--strict-reconfig-check=false").start().await;
    let (_, added) = cluster.add_member(QUORATE, true).await;
    let (founder, nobody) =
        (cluster[0].peer_url.clone(), format!("http://127.0.0.1:{}", free_port()));
    let join = |mut node: Node, others: &str| {
        node.set_flag("--initial-cluster", format!("{}={}{others}", node.name, node.peer_url));
        node.set_flag("--initial-cluster-state", "existing");
        node
    };
    let mut alone = join(Node::new(QUORATE, "x"), "");
    let mut lost = join(Node::new(QUORATE, "x"), &format!(",m0={nobody}"));
    let mut stranger = join(Node::new(QUORATE, "x"), &format!(",m0={founder}"));
    let mut confused = join(cluster.nodes.remove(added), &format!(",m0={founder},m9={nobody}"));
    let (unreachable, differing) =
        (["cannot fetch cluster info", &nobody], ["list exactly the members", &nobody]);
    tokio::join!(
        assert_start_fails(&mut alone, &["needs a running member"]),
        assert_start_fails(&mut lost, &unreachable),
        assert_start_fails(&mut stranger, &["etcdctl member add x --peer-urls="]),
        assert_start_fails(&mut confused, &differing),
    );
}
