//! Clusters whose peers have names, under name servers that fail or mislead.

use quorate_harness::{Ca, CertSpec, Cluster, DnsServer, Manner, Node, eventually, eventually_ok};
use quorate_proto::etcdserverpb::{MemberAddRequest, MemberRemoveRequest};

use crate::peers::{assert_replicates, named_cluster};
use crate::{QUORATE, answers, cert_and_key, wait_for_line};

/// As in Kubernetes: names are short of the search domain, and reverse records end in it.
fn pods() -> (Ca, DnsServer, Cluster) {
    let (ca, dns) = (Ca::new("root"), DnsServer::start());
    dns.configure("search cluster.test\noptions ndots:5");
    for pod in ["m0", "m1", "m2"] {
        dns.add_address(&format!("{pod}.db.ns.svc.cluster.test"), "127.0.0.1");
    }
    dns.add_pointer("127.0.0.1", "m0.db.ns.svc.cluster.test");
    let files = ca.sign(&CertSpec::new("peer", &["*.db.ns.svc"]));
    let cluster = named_cluster(&dns, "db.ns.svc", files);
    (ca, dns, cluster)
}

/// Adds `m3.new.ns.svc`, whose certificate covers no other member. Gives its ID.
async fn add_stranger(ca: &Ca, dns: &DnsServer, cluster: &mut Cluster) -> u64 {
    dns.add_address("m3.new.ns.svc.cluster.test", "127.0.0.1");
    let mut node = Node::new(QUORATE, "m3");
    node.secure_peers(&ca.sign(&CertSpec::new("peer", &["*.new.ns.svc"])));
    node.set_flag("--listen-peer-urls", node.peer_url.clone());
    node.peer_url = node.peer_url.replace("127.0.0.1", "m3.new.ns.svc");
    node.env.push(dns.env());
    let request = MemberAddRequest { peer_ur_ls: vec![node.peer_url.clone()], is_learner: false };
    let add = async || cluster[0].client().cluster().member_add(request.clone()).await;
    let added = eventually_ok("a member to be added", add).await.into_inner();
    node.set_flag(
        "--initial-cluster",
        format!("{},m3={}", cluster.initial_cluster(), node.peer_url),
    );
    node.set_flag("--initial-cluster-state", "existing");
    cluster.nodes.push(node);
    added.member.unwrap().id
}

/// Its timeout of 5 s is as long as a peer has to answer, and longer than a founder waits.
fn list_a_dead_server_first(dns: &DnsServer) -> DnsServer {
    let dead = DnsServer::that(Manner::Silent);
    let conf = std::fs::read_to_string(dns.resolv_conf()).unwrap();
    std::fs::write(dns.resolv_conf(), format!("{}\n{conf}", dead.line())).unwrap();
    dead
}

fn skip_strict_checks(cluster: &mut Cluster) {
    cluster.iter_mut().for_each(|node| node.set_flag("--strict-reconfig-check", false));
}

#[tokio::test]
async fn a_wildcard_cluster_forms_although_its_reverse_records_have_a_suffix() {
    for state in ["new", "auto"] {
        let (_ca, _dns, mut cluster) = pods();
        cluster.iter_mut().for_each(|node| node.set_flag("--initial-cluster-state", state));
        cluster.start().await;
        assert_replicates(&mut cluster).await;
        cluster.kill();
        cluster.start().await;
    }
}

#[tokio::test]
async fn a_wildcard_admits_a_caller_only_at_a_members_host_that_it_covers() {
    let (ca, dns, mut cluster) = pods();
    skip_strict_checks(&mut cluster);
    let (cert, key) = cert_and_key(&ca.sign(&CertSpec::new("peer", &["*.db.ns.svc"])));
    cluster[0].set_flag("--peer-client-cert-file", cert.display());
    cluster[0].set_flag("--peer-client-key-file", key.display());
    let (cert, key) = cert_and_key(&ca.sign(&CertSpec::new("m0", &["*.db.ns.svc", "127.0.0.1"])));
    cluster[0].set_flag("--peer-cert-file", cert.display());
    cluster[0].set_flag("--peer-key-file", key.display());
    cluster.start().await;
    let url = cluster[0].peer_url.replace("m0.db.ns.svc", "127.0.0.1");
    let admits = async |wildcard| {
        answers(&url, "/version", &ca.sign(&CertSpec::new("peer", &[wildcard]))).await
    };
    assert!(admits("*.db.ns.svc").await);
    assert!(!admits("*.ns.svc").await);
    assert!(!admits("*.new.ns.svc").await);

    let id = add_stranger(&ca, &dns, &mut cluster).await;
    assert!(admits("*.new.ns.svc").await);
    dns.remove("m3.new.ns.svc.cluster.test");
    dns.add_address("m3.new.ns.svc.cluster.test", "127.0.0.9");
    assert!(!admits("*.new.ns.svc").await);
    dns.add_address("m3.new.ns.svc.cluster.test", "127.0.0.1");

    // Its flags name the member, and count for nothing once it has run.
    let with_stranger = cluster.initial_cluster();
    cluster[0].set_flag("--initial-cluster", with_stranger);
    cluster[0].client().cluster().member_remove(MemberRemoveRequest { id }).await.unwrap();
    assert!(!admits("*.new.ns.svc").await);
    cluster[0].restart().await;
    assert!(!admits("*.new.ns.svc").await);
}

#[tokio::test]
async fn a_member_admits_a_leader_that_was_added_while_it_was_away() {
    let (ca, dns, mut cluster) = pods();
    skip_strict_checks(&mut cluster);
    cluster.start().await;
    cluster[2].stop().await;
    add_stranger(&ca, &dns, &mut cluster).await;
    cluster[3].start().await;
    let mut away = cluster.nodes.remove(2);
    cluster.move_leader_to(2).await;
    away.start().await;
    assert_eq!(away.client().members().await.unwrap().len(), 4);
}

#[tokio::test]
async fn a_dead_name_server_stops_neither_a_first_start_nor_a_restart() {
    let (_ca, dns, mut cluster) = pods();
    let _dead = list_a_dead_server_first(&dns);
    cluster[1].set_flag("--resolve-timeout", "1s");
    cluster.start().await;
    assert_replicates(&mut cluster).await;
    wait_for_line(&cluster[0], &["a name server does not answer"]).await;
    cluster[0].restart().await;
}

#[tokio::test]
async fn a_dead_name_server_does_not_let_a_wiped_member_found_the_cluster_again() {
    let (_ca, dns, mut cluster) = pods();
    let initial_cluster = cluster.initial_cluster().replace("https:", "http:");
    for node in cluster.iter_mut() {
        node.flags.retain(|flag| !flag.starts_with("--peer-"));
        node.flags.iter_mut().for_each(|flag| *flag = flag.replace("https:", "http:"));
        node.peer_url = node.peer_url.replace("https:", "http:");
        node.set_flag("--initial-cluster", &initial_cluster);
    }
    cluster.start().await;
    cluster.assert_converges().await;
    let _dead = list_a_dead_server_first(&dns);
    cluster[0].wipe();
    // So that its first lookups are those of its peers.
    cluster[0].set_flag("--resolve-timeout", "0");
    cluster[0].spawn().wait_for_log("has already been bootstrapped").await;
}

/// A debug build ends if a lookup, a dial or the check of a caller runs on the raft thread.
#[tokio::test]
async fn a_peer_is_dialed_and_sent_a_snapshot_from_other_threads_than_rafts() {
    let (_ca, dns, mut cluster) = pods();
    for node in cluster.iter_mut() {
        node.set_flag("--snapshot-count", 5);
        node.set_flag("--snapshot-catchup-entries", 2);
    }
    cluster.start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    cluster[follower].kill();
    let lookups = || dns.times_asked(&format!("m{follower}.db.ns.svc.cluster.test"));
    let before = lookups();
    for _ in 0..30 {
        eventually_ok("a put", async || cluster[leader].client().put("color", "teal").await).await;
    }
    eventually("dials", async || lookups() > before + 10).await;
    cluster[follower].start().await;
    wait_for_line(&cluster[follower], &["installing a snapshot"]).await;
    cluster.assert_converges().await;
    assert!(cluster.iter_mut().all(Node::is_running));
}

#[tokio::test]
async fn a_cluster_forms_although_each_lookup_outlasts_an_election_timeout() {
    let (_ca, dns, mut cluster) = pods();
    dns.behave(Manner::Delays(std::time::Duration::from_millis(600)));
    cluster.iter_mut().for_each(|node| node.set_flag("--election-timeout", 500));
    cluster.start().await;
    assert_replicates(&mut cluster).await;
}
