//! Every block of a PEM file is used, or named with its line.

use std::fs;
use std::path::Path;

use quorate_harness::{Ca, CertSpec, LOOPBACK, Node};

use crate::{QUORATE, Secured, cert_and_key, trusting, wait_for_line};

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Where the last of these pieces of a file begins.
fn last_line(pieces: &[String]) -> usize {
    1 + pieces[..pieces.len() - 1].concat().matches('\n').count()
}

#[tokio::test]
async fn an_authority_is_trusted_however_it_was_appended() {
    let ca = Ca::new("root");
    let spellings: [fn(String) -> String; 7] = [
        |pem| format!("\u{feff}{pem}"),
        |pem| pem.replace("CERTIFICATE", "TRUSTED CERTIFICATE"),
        |pem| pem.replace("CERTIFICATE", "X509 CERTIFICATE"),
        |pem| pem.lines().map(|line| format!("  {line} \r\n")).collect(),
        |pem| format!("subject=CN=x\n{}", pem.trim_end()),
        |pem| pem.replace('\n', "\r"),
        |pem| format!("{}-\n", pem.trim_end()),
    ];
    let others = spellings.map(|_| Ca::new("other"));
    let appended = others.iter().zip(spellings).map(|(other, spell)| spell(text(other.file())));
    let mut files = ca.issue("server");
    files.ca = ca.write(text(ca.file()) + &appended.collect::<String>());
    let secured = Secured::start(&ca, &files, &[]).await;
    for other in &others {
        secured.assert_admits(&trusting(&ca, other.issue("client"))).await;
    }
    assert!(!secured.node.log().contains("not used"), "{}", secured.node.log());
}

#[tokio::test]
async fn a_block_that_is_not_used_is_named_once_with_its_line() {
    let (ca, other) = (Ca::new("root"), Ca::new("other"));
    let (mut files, pem) = (ca.issue("server"), text(other.file()));
    let (cert, key) = cert_and_key(&files);
    let mut odd = CertSpec::new("odd", &[]);
    let mut extension = rcgen::CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]);
    extension.set_criticality(true);
    odd.params.custom_extensions.push(extension);
    let mut pieces = vec![text(ca.file())];
    let mut expected = Vec::new();
    for (piece, cause) in [
        (format!("# {pem}"), "not alone on its line"),
        (pem.replace("-----", "—–-"), "mistyped"),
        (pem.replace('\n', " ") + "\n", "all on one line"),
        (pem.chars().flat_map(|c| [c, '\0']).chain(['\n']).collect(), "UTF-16"),
        ("-----END CERTIFICATE-----\n".into(), "no BEGIN marker"),
        (text(&key), "is not a usable certificate"),
        (pem.to_lowercase(), "mistyped"),
        (pem.replace(" CERT", "\u{a0}CERT"), "mistyped"),
        (" -----BEGIN CERTIFICATE-----\n ...\n -----END CERTIFICATE-----\n".into(), "no base64"),
        ("0\x03\x02\x01\x01\n".into(), "like DER"),
        ("-----BEGIN PGP SIGNED MESSAGE-----\n".into(), "no END marker"),
        (text(Ca::from_spec(odd).file()), "the extension 1.2.3"),
    ] {
        pieces.push(piece);
        expected.push((last_line(&pieces), cause));
    }
    files.ca = ca.write(pieces.concat());
    let list = ca.revoke(&[]).pem().unwrap();
    let second_key = text(cert_and_key(&ca.issue("second")).1);
    let appended = [
        ("--peer-cert-file", [text(&cert), list.clone()], "X509 CRL"),
        ("--peer-key-file", [text(&key), second_key], "only the first key"),
        ("--peer-crl-file", [list, pem], "is not a usable revocation list"),
    ];
    let mut secured = Secured::new(&ca, &files);
    for (flag, pieces, _) in &appended {
        secured.node.set_flag(flag, ca.write(pieces.concat()).display());
    }
    secured.node.start().await;
    for (line, cause) in &expected {
        let place = format!("--peer-trusted-ca-file {} at line {line} ", files.ca.display());
        wait_for_line(&secured.node, &[&place, cause]).await;
    }
    for (flag, pieces, cause) in &appended {
        wait_for_line(&secured.node, &[flag, &format!("line {} ", last_line(pieces)), cause]).await;
    }
    secured.assert_admits(&ca.issue("client")).await;
    secured.assert_refuses(&trusting(&ca, other.issue("client")), "unknown authority").await;
    let log = secured.node.log();
    assert_eq!(log.matches("is not used").count(), 2 * expected.len() + appended.len(), "{log}");
}

#[tokio::test]
async fn one_file_may_hold_the_key_and_the_certificate() {
    let ca = Ca::new("root");
    let mut files = ca.issue("server");
    let (cert, key) = cert_and_key(&files);
    let both = ca.write(text(key) + &text(cert));
    files.identity = Some((both.clone(), both));
    let secured = Secured::start(&ca, &files, &[]).await;
    secured.assert_admits(&ca.issue("client")).await;
    assert!(!secured.node.log().contains("not used"), "{}", secured.node.log());
}

#[tokio::test]
async fn every_list_of_a_der_file_revokes() {
    let ca = Ca::new("root");
    let specs = ["first", "second"].map(|name| CertSpec::new(name, LOOPBACK));
    let unused = CertSpec::new("unused", &[]);
    let mut lists = specs.each_ref().map(|spec| ca.revoke(&[&unused, spec]).der().to_vec());
    // An entry that is read only in part must not hide those that follow it.
    let date = b"200101000000Z";
    let dates = lists[1].windows(date.len()).enumerate().filter(|(_, it)| it == date);
    let of_first_entry = dates.map(|(at, _)| at).nth(1).unwrap();
    lists[1][of_first_entry] = b'?';
    let whole = lists.join(&b'\n');
    let lists = ca.write(&whole);
    let flags = ["client", "peer"].map(|side| format!("--{side}-crl-file={}", lists.display()));
    let mut secured = Secured::start(&ca, &ca.issue("server"), &flags).await;
    secured.assert_refuses(&ca.sign(&specs[1]), "is revoked").await;
    fs::write(&lists, &whole[..whole.len() - 1]).unwrap();
    secured.assert_refuses(&ca.sign(&specs[1]), "is revoked").await;
    wait_for_line(&secured.node, &["cut short"]).await;
}

#[tokio::test]
async fn a_damaged_block_stops_the_start_with_its_line() {
    let ca = Ca::new("root");
    let pem = text(ca.file());
    for (damaged, fault) in [
        (pem.replacen("\nM", "\n?", 1), "has a damaged PEM block"),
        (pem.replacen("\nM", "\nA", 1), "holds a certificate that is malformed"),
        (pem.replace("-----END CERTIFICATE-----\n", "") + &pem, "is cut short"),
    ] {
        let pieces = [pem.clone(), damaged];
        let mut node = Node::new(QUORATE, "solo");
        node.secure_peers(&ca.issue("peer"));
        node.set_flag("--peer-trusted-ca-file", ca.write(pieces.concat()).display());
        node.spawn();
        assert!(!node.wait_for_exit().await.success());
        wait_for_line(&node, &[&format!("at line {} {fault}", last_line(&pieces))]).await;
    }
}

#[test]
fn a_command_names_an_unused_block_too() {
    let ca = Ca::new("root");
    let bundle = ca.write(format!("# {0}{0}", text(ca.file())));
    let output = quorate_harness::command(QUORATE)
        .args(["snapshot", "save", "--dial-timeout=100ms", "--command-timeout=100ms"])
        .arg(format!("--endpoints=https://127.0.0.1:{}", quorate_harness::free_port()))
        .arg(format!("--cacert={}", bundle.display()))
        .arg(bundle.with_extension("db"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains(&format!("--cacert {} at line 1 ", bundle.display())), "{said}");
}
