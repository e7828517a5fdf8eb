//! What a member says about its TLS flags and files as it starts.

use std::fs;
use std::time::{Duration, SystemTime};

use quorate_harness::{Ca, CertSpec, Node, TlsFiles};

use crate::{QUORATE, Secured, answers, cert_and_key, wait_for_line};

async fn assert_refuses_to_start(mut node: Node, parts: &[&str]) {
    node.spawn();
    assert!(!node.wait_for_exit().await.success());
    let log = node.log();
    assert!(parts.iter().all(|part| log.contains(part)), "{parts:?} are not all in {log}");
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_flag() {
    let ca = Ca::new("root");
    let files = ca.issue("server");
    let (cert, key) = cert_and_key(&files);
    let encrypted = fs::read_to_string(&key).unwrap().replace("PRIVATE", "ENCRYPTED PRIVATE");
    let cases = [
        ("--cert-file", cert.with_extension("missing"), "cannot be read"),
        ("--peer-key-file", cert.parent().unwrap().into(), "cannot be read"),
        ("--key-file", cert_and_key(&ca.issue("other")).1, "does not match"),
        ("--key-file", ca.write(encrypted), "encrypted"),
        ("--peer-cert-file", key, "holds no PEM certificate"),
        ("--trusted-ca-file", ca.write(&fs::read(ca.file()).unwrap()[..200]), "cut short"),
        ("--peer-crl-file", ca.file(), "revocation list"),
        ("--client-crl-file", ca.write(b"\x30\x82junk"), "malformed"),
    ];
    for (flag, path, fault) in cases {
        let mut node = Secured::new(&ca, &files).node;
        node.set_flag(flag, path.display());
        assert_refuses_to_start(node, &[&format!("{flag} {}", path.display()), fault]).await;
    }
}

#[tokio::test]
async fn flags_that_cannot_work_together_are_refused() {
    let ca = Ca::new("root");
    let [cert, key, trusted, auth] = ca.issue("a").server_flags("peer-").try_into().unwrap();
    let (cn, host) = ("--peer-cert-allowed-cn=a", "--peer-cert-allowed-hostname=a");
    let cases: [(&[&str], &str); 6] = [
        (&[], "--peer-cert-file"),
        (&[&cert], "--peer-key-file"),
        (&[&cert, &key, cn], "checks nobody unless --peer-trusted-ca-file"),
        (&[&cert, &key, &trusted, cn, host], "--peer-cert-allowed-hostname"),
        (&["--peer-auto-tls", &auth], "cannot pass --peer-client-cert-auth"),
        (&["--proxy=on", "--peer-auto-tls", &trusted], "cannot pass"),
    ];
    for (flags, message) in cases {
        let mut node = Node::new(QUORATE, "solo");
        node.peer_url = node.peer_url.replace("http:", "https:");
        node.flags.extend(flags.iter().map(|&flag| flag.into()));
        assert_refuses_to_start(node, &[message]).await;
    }
}

#[tokio::test]
async fn an_uncovered_host_and_a_near_expiry_get_a_line_each() {
    let ca = Ca::new("root");
    let mut spec = CertSpec::new("server", &["a.test", "127.0.0.9"]);
    let tomorrow = SystemTime::now() + Duration::from_secs(24 * 3600);
    spec.params.not_after = tomorrow.into();
    let node = Secured::start(&ca, &ca.sign(&spec), &[]).await.node;
    for flag in ["--cert-file", "--peer-cert-file"] {
        wait_for_line(&node, &[flag, "does not cover", "127.0.0.1", "a.test, 127.0.0.9"]).await;
        wait_for_line(&node, &[flag, "expires soon"]).await;
    }
    assert_eq!(node.log().matches("does not cover").count(), 2);

    let log = Secured::start(&ca, &ca.issue("server"), &[]).await.node.log();
    assert!(!log.contains("does not cover") && !log.contains("expires soon"), "{log}");
}

#[tokio::test]
async fn one_port_serves_tls_and_plain_when_both_are_listed() {
    let ca = Ca::new("root");
    let files = ca.issue("server");
    let mut node = Secured::new(&ca, &files).node;
    node.flags.retain(|flag| !flag.starts_with("--listen-client-http-urls"));
    let plain_url = node.client_url.replace("https:", "http:");
    node.set_flag("--listen-client-urls", format!("{plain_url},{}", node.client_url));
    node.start().await;
    node.client().put("color", "teal").await.unwrap();
    assert!(!answers(&node.client_url, "/version", &TlsFiles::anonymous(ca.file())).await);

    (node.client_url, node.client_tls) = (plain_url, None);
    assert_eq!(node.client().value("color").await.unwrap().unwrap(), "teal");
    assert_eq!(node.http().get("/version").await.status, 200);
}
