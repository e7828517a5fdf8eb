//! TLS between members, and the check of a calling peer's address.

use quorate_harness::{Ca, CertSpec, Cluster, DnsServer, TlsFiles, eventually};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use crate::{QUORATE, Secured, answers, cert_and_key, trusting, wait_for_line};

pub async fn assert_replicates(cluster: &mut Cluster) {
    cluster[cluster.follower().await].client().put("color", "teal").await.unwrap();
    assert_eq!(cluster.assert_converges().await, 2);
}

/// A cluster, not yet started, whose peers are at `https://<name>.<domain>`.
pub fn named_cluster(dns: &DnsServer, domain: &str, files: TlsFiles) -> Cluster {
    let mut cluster = Cluster::of(QUORATE).peer_tls(files).build();
    for node in cluster.iter_mut() {
        node.set_flag("--listen-peer-urls", node.peer_url.clone());
        node.peer_url = node.peer_url.replace("127.0.0.1", &format!("{}.{domain}", node.name));
        node.env.push(dns.env());
    }
    let initial_cluster = cluster.initial_cluster();
    cluster.iter_mut().for_each(|node| node.set_flag("--initial-cluster", &initial_cluster));
    cluster
}

#[tokio::test]
async fn a_wildcard_cluster_forms_as_its_records_arrive_late_with_no_reverse_one() {
    let (ca, dns) = (Ca::new("root"), DnsServer::start());
    let files = ca.sign(&CertSpec::new("peer", &["*.etcd.test"]));
    let mut cluster = named_cluster(&dns, "etcd.test", files);
    cluster.iter_mut().for_each(|node| _ = node.spawn());
    for host in ["m0.etcd.test", "m1.etcd.test", "m2.etcd.test"] {
        eventually("a member to miss its name", async || dns.times_asked(host) > 0).await;
        dns.add_address(host, "127.0.0.1");
    }
    cluster.start().await;
    assert_replicates(&mut cluster).await;
}

#[tokio::test]
async fn a_peer_must_call_from_an_address_that_its_certificate_names() {
    let (ca, dns) = (Ca::new("root"), DnsServer::start());
    let mut server = Secured::new(&ca, &ca.issue("server"));
    server.node.env.push(dns.env());
    server.node.start().await;
    dns.add_address("here.test", "127.0.0.1");
    dns.add_address("there.test", "127.0.0.9");
    dns.add_pointer("127.0.0.1", "pod.deep.wild.test");
    let cases: [(&[&str], bool); 10] = [
        (&[], true),
        (&["127.0.0.1"], true),
        (&["127.0.0.9"], false),
        (&["127.0.0.9", "there.test", "here.test"], true),
        (&["there.test"], false),
        (&["missing.test"], false),
        (&["pod.deep.wild.test"], true),
        (&["*.wild.test"], true),
        (&["*.ild.test"], false),
        (&["localhost"], true),
    ];
    let covering = |hosts: &[&str]| ca.sign(&CertSpec::new("peer", hosts));
    for (hosts, passes) in cases {
        assert_eq!(server.answers(&covering(hosts)).await, [true, true, true, passes], "{hosts:?}");
    }
    wait_for_line(&server.node, &["its address 127.0.0.1", "there.test resolves to [127.0.0.9]"])
        .await;
    dns.add_address("missing.test", "127.0.0.1");
    server.assert_admits(&covering(&["missing.test"])).await;

    server.node.set_flag("--peer-skip-client-san-verification", true);
    server.node.restart().await;
    assert!(answers(&server.node.peer_url, "/version", &covering(&["127.0.0.9"])).await);
}

#[tokio::test]
async fn members_call_with_a_separate_certificate() {
    let ca = Ca::new("root");
    let only_for = |usage| {
        let mut spec = CertSpec::new("peer", &["127.0.0.1"]);
        spec.params.extended_key_usages = vec![usage];
        ca.sign(&spec)
    };
    let (cert, key) = cert_and_key(&only_for(ClientAuth));
    let cluster = Cluster::of(QUORATE)
        .size(2)
        .peer_tls(only_for(ServerAuth))
        .flag(format!("--peer-client-cert-file={}", cert.display()))
        .flag(format!("--peer-client-key-file={}", key.display()));
    assert_replicates(&mut cluster.start().await).await;
}

#[tokio::test]
async fn members_share_one_self_signed_certificate_or_make_their_own() {
    let ca = Ca::from_spec(CertSpec::new("only", &["127.0.0.1"]));
    assert_replicates(&mut Cluster::of(QUORATE).size(2).peer_tls(ca.as_leaf()).start().await).await;

    let mut cluster = Cluster::of(QUORATE).size(2).flag("--peer-auto-tls=true").build();
    let initial_cluster = cluster.initial_cluster().replace("http:", "https:");
    for node in cluster.iter_mut() {
        node.peer_url = node.peer_url.replace("http:", "https:");
        node.set_flag("--initial-cluster", &initial_cluster);
    }
    cluster.start().await;
    assert_replicates(&mut cluster).await;
}

#[tokio::test]
async fn a_member_checks_the_peer_that_it_calls_against_the_latest_files() {
    let (ca, stranger) = (Ca::new("root"), Ca::new("stranger"));
    let served = trusting(&ca, stranger.issue("m1"));
    let mut cluster = Cluster::of(QUORATE).size(2).build();
    cluster[0].secure_peers(&ca.issue("m0"));
    cluster[1].secure_peers(&served);
    let initial_cluster = cluster.initial_cluster();
    for node in cluster.iter_mut() {
        node.set_flag("--initial-cluster", &initial_cluster);
        node.spawn();
    }
    let replace_with = |files: TlsFiles| {
        let (from, to) = (cert_and_key(&files), cert_and_key(&served));
        std::fs::copy(from.0, to.0).and(std::fs::copy(from.1, to.1)).unwrap();
    };
    let url = cluster[1].peer_url.clone();
    wait_for_line(&cluster[0], &[&url, "unknown authority", "--peer-trusted-ca-file"]).await;
    replace_with(ca.sign(&CertSpec::new("m1", &["127.0.0.9"])));
    wait_for_line(&cluster[0], &[&url, "does not cover 127.0.0.1; it covers 127.0.0.9"]).await;
    replace_with(ca.issue("m1"));
    cluster.start().await;
    assert_replicates(&mut cluster).await;
}

#[tokio::test]
async fn a_member_that_its_peer_refuses_logs_which_certificate() {
    let ca = Ca::new("root");
    let mut cluster = Cluster::of(QUORATE).size(2).peer_tls(ca.issue("peer")).build();
    cluster[1].set_flag("--peer-cert-allowed-cn", "someone-else");
    cluster.iter_mut().for_each(|node| _ = node.spawn());
    let refused = ["cannot connect to a peer", "tls: bad certificate", "--peer-cert-file"];
    wait_for_line(&cluster[0], &refused).await;
    wait_for_line(&cluster[1], &["rejected", "client certificate authentication failed"]).await;
}
