//! Who gets in. Every listener applies the same checks.

use std::sync::Arc;

use quorate_harness::{Ca, CertSpec, Http, LOOPBACK, Node, Target, TlsFiles};
use rcgen::ExtendedKeyUsagePurpose::{Any, ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::DigitalSignature;
use rcgen::{KeyPair, date_time_ymd};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{QUORATE, Secured, cert_and_key, trusting, wait_for_line};

fn spec(name: &str, edit: impl FnOnce(&mut CertSpec)) -> CertSpec {
    let mut spec = CertSpec::new(name, LOOPBACK);
    edit(&mut spec);
    spec
}

#[tokio::test]
async fn only_a_valid_certificate_from_a_trusted_authority_gets_in() {
    let ca = Ca::new("root");
    let mut server = Secured::start(&ca, &ca.issue("server"), &[]).await;
    server.assert_admits(&ca.issue("good")).await;
    server.node.client().put("over", "gRPC").await.unwrap();

    server.assert_refuses(&TlsFiles::anonymous(ca.file()), "showed no certificate").await;
    let stranger = Ca::new("stranger");
    server.assert_refuses(&trusting(&ca, stranger.issue("x")), "unknown authority").await;
    let namesake = Ca::new("root");
    server
        .assert_refuses(&trusting(&ca, namesake.issue("x")), "has its name, but another key")
        .await;
    server.assert_refuses(&ca.sign(&spec("x", |_| {}).expired()), "expired on").await;
    let early = spec("x", |it| it.params.not_before = date_time_ymd(3000, 1, 1));
    server.assert_refuses(&ca.sign(&early), "not valid before").await;
    let serving = spec("x", |it| it.params.extended_key_usages = vec![ServerAuth]);
    server.assert_refuses(&ca.sign(&serving), "key usage clientAuth").await;
    for usage in [ClientAuth, Any] {
        let calling = spec("x", |it| it.params.extended_key_usages = vec![usage]);
        server.assert_admits(&ca.sign(&calling)).await;
    }
}

#[tokio::test]
async fn every_kind_of_key_and_chain_works_on_both_ends() {
    let root = Ca::new("root");
    let ca = root.intermediate(spec("upper", |_| {})).intermediate(spec("lower", |_| {}));
    let with_key = |kind| ca.sign(&spec("x", |it| it.key = KeyPair::generate_for(kind).unwrap()));
    let mut server = Secured::start(&ca, &with_key(&rcgen::PKCS_ECDSA_P521_SHA512), &[]).await;
    for kind in [&rcgen::PKCS_RSA_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519] {
        server.assert_admits(&with_key(kind)).await;
    }
    server.assert_admits(&ca.sign(&spec("x", |_| {}).authority())).await;

    let lapsed = root.intermediate(spec("lapsed", |_| {}).expired());
    server.assert_refuses(&lapsed.issue("x"), "which expired on").await;
    let unusual = lapsed.sign(&spec("unusual", |_| {}).authority());
    server.assert_refuses(&unusual, "CN=unusual\\\" depends on").await;

    let for_data = spec("for data", |it| it.params.key_usages = vec![DigitalSignature]);
    server.assert_refuses(&root.intermediate(for_data).issue("x"), "for data").await;
}

#[tokio::test]
async fn one_self_signed_certificate_can_be_authority_and_leaf() {
    let ca = Ca::from_spec(spec("only", |_| {}));
    let lapsed = Ca::from_spec(spec("lapsed", |_| {}).expired());
    let both = [&ca, &lapsed].map(|it| std::fs::read(it.file()).unwrap()).concat();
    let files = TlsFiles { ca: ca.write(both), ..ca.issue("server") };
    let mut server = Secured::start(&ca, &files, &[]).await;
    server.assert_admits(&ca.as_leaf()).await;

    let namesake = Ca::from_spec(spec("only", |_| {}));
    server.assert_refuses(&trusting(&ca, namesake.as_leaf()), "unknown authority").await;
    server.assert_refuses(&trusting(&ca, lapsed.as_leaf()), "expired on").await;
    server.assert_refuses(&trusting(&ca, lapsed.issue("x")), "depends on the certificate").await;

    let (cert, key) = cert_and_key(&ca.as_leaf());
    let (_, other_key) = cert_and_key(&namesake.as_leaf());
    for version in [&TLS12, &TLS13] {
        let holding = |key| config(&ca, version, Some((&cert, key)));
        assert!(negotiate(&server.node, holding(&key)).await.is_some());
        assert_eq!(negotiate(&server.node, holding(&other_key)).await, None);
    }
    server.node.wait_for_log("does not match the key that signed the handshake").await;
}

#[tokio::test]
async fn a_trusted_leaf_admits_itself_but_signs_for_nobody() {
    let (ca, pinned) = (Ca::new("root"), spec("pinned", |_| {}));
    let pinned_pem = pinned.params.self_signed(&pinned.key).unwrap().pem();
    let trusted = ca.write(std::fs::read_to_string(ca.file()).unwrap() + &pinned_pem);
    let mut server =
        Secured::start(&ca, &TlsFiles { ca: trusted, ..ca.issue("server") }, &[]).await;
    let files = |pem: &str, key: &KeyPair| {
        TlsFiles::new(ca.file(), ca.write(pem), ca.write(key.serialize_pem()))
    };
    server.assert_admits(&files(&pinned_pem, &pinned.key)).await;

    let (child, signer) = (spec("root", |_| {}), rcgen::Issuer::new(pinned.params, pinned.key));
    let child_pem = child.params.signed_by(&child.key, &signer).unwrap().pem();
    server.assert_refuses(&files(&child_pem, &child.key), "may not sign").await;
}

#[tokio::test]
async fn allowed_names_narrow_who_gets_in() {
    let ca = Ca::new("root");
    let by_cn = ["client", "peer"].map(|side| format!("--{side}-cert-allowed-cn=a,b"));
    let mut server = Secured::start(&ca, &ca.issue("a"), &by_cn).await;
    server.assert_admits(&ca.issue("b")).await;
    server.assert_refuses(&ca.issue("ab"), "-cert-allowed-cn does not list").await;

    let by_host = ["client", "peer"].map(|side| format!("--{side}-cert-allowed-hostname=a.b.test"));
    let mut server = Secured::start(&ca, &ca.issue("a"), &by_host).await;
    let covering = |host| ca.sign(&CertSpec::new("a.b.test", &["127.0.0.1", host]));
    server.assert_admits(&covering("A.b.test")).await;
    server.assert_admits(&covering("*.b.test")).await;
    server.assert_refuses(&covering("*.test"), "covers no host in").await;
}

#[tokio::test]
async fn versions_and_cipher_suites_follow_the_flags() {
    let ca = Ca::new("root");
    let serve = async |flags: &[&str]| {
        let mut node = Node::new(QUORATE, "solo");
        node.secure_clients(&ca.issue("server"), &ca.issue("client"));
        node.flags.retain(|flag| flag.starts_with("--cert-file") || flag.starts_with("--key-file"));
        node.flags.extend(flags.iter().map(|&flag| flag.into()));
        node.start().await;
        let suite = async |version| negotiate(&node, config(&ca, version, None)).await;
        (suite(&TLS12).await, suite(&TLS13).await, node)
    };
    let (old, new, mut node) = serve(&["--tls-min-version=TLS1.3"]).await;
    assert!(old.is_none() && new.is_some());
    node.wait_for_log("we share no version or cipher suite").await;

    let suites = "--cipher-suites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_RSA_WITH_RC4_128_SHA";
    let (old, new, node) = serve(&["--tls-max-version=TLS1.2", suites]).await;
    assert_eq!(
        (old, new),
        (Some(CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256), None)
    );
    wait_for_line(&node, &["obsolete", "TLS_RSA_WITH_RC4_128_SHA"]).await;
}

#[tokio::test]
async fn plain_http_is_told_to_use_https_and_logged_once() {
    let ca = Ca::new("root");
    let mut server = Secured::start(&ca, &ca.issue("server"), &[]).await;
    let plain = |url: &str| Http::new(Target::new(url.replace("https:", "http:"), None));
    let _never_speaks = TcpStream::connect(server.node.target().authority()).await.unwrap();
    for url in
        [&server.node.client_url, &server.http_url, &server.metrics_url, &server.node.peer_url]
    {
        for _ in 0..10 {
            let reply = plain(url).post("/v3/kv/put", vec![b' '; 10_000]).await;
            assert_eq!(reply.status, 400);
            assert!(reply.text().contains("https://"), "{reply:?}");
        }
    }
    server.assert_refuses(&TlsFiles::anonymous(ca.file()), "no certificate").await;
    let lines = server.node.log().matches("spoke plain HTTP").count();
    assert!((2..20).contains(&lines), "{lines} lines for 40 rejections");
}

/// A client of one version that presents a certificate without checking that the key is its own.
fn config(
    ca: &Ca,
    version: &'static SupportedProtocolVersion,
    identity: Option<(&std::path::Path, &std::path::Path)>,
) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca.file()).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
    let builder = builder.unwrap().with_root_certificates(roots);
    let Some((cert, key)) = identity else { return builder.with_no_client_auth() };
    let key = PrivateKeyDer::from_pem_file(key).unwrap();
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_file(cert).unwrap()], key);
    builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
}

/// The suite over which the node answered, if it did.
async fn negotiate(node: &Node, config: ClientConfig) -> Option<CipherSuite> {
    let stream = TcpStream::connect(node.target().authority()).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut stream = connector.connect("localhost".try_into().unwrap(), stream).await.ok()?;
    stream.write_all(b"GET /version HTTP/1.0\r\n\r\n").await.ok()?;
    stream.read_u8().await.ok()?;
    Some(stream.get_ref().1.negotiated_cipher_suite()?.suite())
}
