//! What the log and `doctor` say of certificates and of peers.

use quorate_harness::{Ca, CertSpec, Cluster, LOOPBACK, Node, TlsFiles, command};
use rcgen::{ExtendedKeyUsagePurpose, GeneralSubtree, NameConstraints};
use tokio::io::AsyncWriteExt;

use crate::{QUORATE, Secured, answers, cert_and_key, wait_for_line};

/// Both `doctor` and the start have a line with all of these parts.
async fn assert_both_report(mut node: Node, verdict: &str, parts: &[&str]) {
    let doctor = command(QUORATE).arg("doctor").args(node.command().get_args()).output();
    let report = String::from_utf8(doctor.unwrap().stdout).unwrap();
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(report.lines().any(|line| line.starts_with(verdict) && has_all(line)), "{report}");
    node.start().await;
    wait_for_line(&node, &[&["be refused"], parts].concat()).await;
}

#[tokio::test]
async fn a_certificate_that_peers_would_refuse_is_reported() {
    let ca = Ca::new("root");
    let mut for_servers = CertSpec::new("peer", LOOPBACK);
    for_servers.params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let mut narrow = CertSpec::new("narrow", &[]);
    narrow.params.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("a.test".into())],
        excluded_subtrees: Vec::new(),
    });
    let (narrow, stranger) = (ca.intermediate(narrow), Ca::new("stranger"));
    for (files, fault) in [
        (ca.sign(&for_servers), "lacks the extended key usage clientAuth"),
        (narrow.issue("peer"), "does not permit"),
        (TlsFiles { ca: ca.file(), ..stranger.issue("peer") }, "unknown authority"),
    ] {
        let mut node = Node::new(QUORATE, "solo");
        node.secure_peers(&files);
        assert_both_report(node, "FAULT", &["--peer-cert-file", fault]).await;
    }

    for (spec, verdict, fault) in [
        (CertSpec::new("caller", LOOPBACK).expired(), "FAULT", "expired on"),
        (CertSpec::new("caller", &["127.0.0.9"]), "WARNING", "no advertised peer host"),
    ] {
        let mut node = Node::new(QUORATE, "solo");
        node.secure_peers(&ca.issue("peer"));
        let (cert, key) = cert_and_key(&ca.sign(&spec));
        node.set_flag("--peer-client-cert-file", cert.display());
        node.set_flag("--peer-client-key-file", key.display());
        assert_both_report(node, verdict, &["--peer-client-cert-file", fault]).await;
    }
}

#[tokio::test]
async fn a_broken_chain_for_clients_is_reported_whoever_its_root_is() {
    let (ca, public) = (Ca::new("root"), Ca::new("public"));
    let lapsed = public.intermediate(CertSpec::new("lapsed", &[]).expired());
    let mut node = Node::new(QUORATE, "solo");
    node.secure_clients(&TlsFiles { ca: ca.file(), ..lapsed.issue("server") }, &ca.issue("client"));
    assert_both_report(node, "WARNING", &["--cert-file", "CN=lapsed", "expired on"]).await;

    let sound = TlsFiles { ca: ca.file(), ..public.issue("server") };
    let mut node = Node::new(QUORATE, "solo");
    node.secure_clients(&sound, &ca.issue("client"));
    node.secure_peers(&ca.issue("peer"));
    node.start().await;
    assert!(!node.log().contains("be refused"), "{}", node.log());
}

/// A word with a capital after a small letter, or an optional value as Rust prints it.
fn type_name(log: &str) -> Option<&str> {
    let has_hump = |word: &str| {
        word.as_bytes()
            .windows(2)
            .any(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase())
    };
    let words = log.split([' ', '"', '\n']).filter(|word| !word.contains('/'));
    words.into_iter().find(|word| has_hump(word) || word.starts_with("Some("))
}

#[tokio::test]
async fn failed_handshakes_are_logged_in_plain_words() {
    let (ca, other) = (Ca::new("root"), Ca::new("other"));
    let node = Secured::start(&ca, &ca.issue("server"), &["--log-level=debug".into()]).await.node;
    assert!(!answers(&node.peer_url, "/version", &other.issue("client")).await);
    wait_for_line(&node, &["remote error: tls: "]).await;
    for (bytes, words) in [
        (&b"\x16\x03\x01\x00\x04\x01\x00\x00\x00"[..], "corrupt message"),
        (b"\x16\x03\x01\x00\x04\x0e\x00\x00\x00", "server hello done"),
        (b"\x00junk\n", "not a TLS record"),
        (b"\x16\x03", "closed the connection"),
    ] {
        let address = node.peer_url.trim_start_matches("https://");
        let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        stream.shutdown().await.unwrap();
        wait_for_line(&node, &["rejected connection", words]).await;
    }
    assert_eq!(type_name(&node.log()), None, "{}", node.log());
}

#[tokio::test]
async fn a_peer_is_logged_with_its_name() {
    let ca = Ca::new("root");
    let mut cluster = Cluster::of(QUORATE).peer_tls(ca.issue("peer")).start().await;
    let name = format!(r#""peer-name":"{}""#, cluster[1].name);
    wait_for_line(&cluster[0], &["connected to a peer", &name]).await;
    wait_for_line(&cluster[0], &["elected leader", r#""leader-name":"#]).await;
    cluster[1].kill();
    wait_for_line(&cluster[0], &[r#""warn""#, &name]).await;
    let log = cluster[0].log();
    let has_id = |line: &&str| line.contains(r#""peer":"#) || line.contains(r#""member":"#);
    assert!(log.lines().filter(has_id).all(|line| line.contains(r#"-name":"#)), "{log}");
    assert_eq!(type_name(&log), None, "{log}");
}
