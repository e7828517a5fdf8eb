//! Files that change under a running member count from the next connection on.

use std::fs;

use quorate_harness::{Ca, CertSpec, LOOPBACK, TlsFiles};

use crate::{Secured, cert_and_key, trusting, wait_for_line};

#[tokio::test]
async fn an_appended_authority_is_trusted_beside_the_first() {
    let (first, second) = (Ca::new("first"), Ca::new("second"));
    let [first_pem, second_pem] = [&first, &second].map(|ca| fs::read(ca.file()).unwrap());
    let bundle = first.write(&first_pem);
    let files = TlsFiles { ca: bundle.clone(), ..first.issue("server") };
    let mut server = Secured::start(&first, &files, &[]).await;
    let (old, new) = (first.issue("old"), trusting(&first, second.issue("new")));
    server.assert_refuses(&new, "unknown authority").await;

    let both = [&first_pem[..], &second_pem].concat();
    fs::write(&bundle, &both).unwrap();
    server.assert_admits(&old).await;
    server.assert_admits(&new).await;

    for written in [0, 100, first_pem.len() + 7, first_pem.len() + 20, both.len() - 10] {
        fs::write(&bundle, &both[..written]).unwrap();
        server.assert_admits(&new).await;
    }
    fs::remove_file(&bundle).unwrap();
    server.assert_admits(&new).await;
    wait_for_line(&server.node, &["keeping the last good", "--peer-trusted-ca-file"]).await;

    fs::write(&bundle, &second_pem).unwrap();
    server.assert_refuses(&old, "CN=first").await;
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_key_is_there_too() {
    let (first, second) = (Ca::new("first"), Ca::new("second"));
    let files = first.issue("server");
    let server = Secured::start(&first, &files, &[]).await;
    let (expects_old, expects_new) = (first.issue("a"), trusting(&second, first.issue("b")));
    let open = server.node.client();
    open.put("before", "").await.unwrap();
    let ((cert, key), (new_cert, new_key)) =
        (cert_and_key(&files), cert_and_key(&second.issue("s")));

    fs::copy(new_cert, cert).unwrap();
    server.assert_admits(&expects_old).await;
    wait_for_line(&server.node, &["keeping the last good", "--key-file", "does not match"]).await;

    fs::copy(new_key, key).unwrap();
    server.assert_admits(&expects_new).await;
    assert_eq!(server.answers(&expects_old).await, [false; 4]);
    open.put("after", "").await.unwrap();
}

#[tokio::test]
async fn a_revocation_counts_at_once_even_while_the_key_file_is_broken() {
    let ca = Ca::new("root");
    let [early, late, middle] = ["early", "late", "middle"].map(|cn| CertSpec::new(cn, LOOPBACK));
    let (list, later_list) = (ca.revoke(&[&early]), ca.revoke(&[&late, &middle]).pem().unwrap());
    let (crl, files) = (ca.write(list.der()), ca.issue("server"));
    let flags = ["client", "peer"].map(|side| format!("--{side}-crl-file={}", crl.display()));
    let mut server = Secured::start(&ca, &files, &flags).await;
    let middle = ca.intermediate(middle);
    server.assert_refuses(&ca.sign(&early), "CN=early\\\" is revoked").await;
    server.assert_admits(&ca.sign(&late)).await;
    server.assert_admits(&middle.issue("below")).await;

    fs::write(&crl, &list.der()[..50]).unwrap();
    assert_eq!(server.answers(&ca.sign(&early)).await, [false; 4]);

    fs::write(cert_and_key(&files).1, "").unwrap();
    fs::write(&crl, later_list).unwrap();
    server.assert_refuses(&ca.sign(&late), "CN=late\\\" is revoked").await;
    server.assert_refuses(&middle.issue("below"), "CN=below\\\" is revoked").await;
    server.assert_admits(&ca.sign(&early)).await;
}
