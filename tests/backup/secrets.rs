//! Encryption.

use age::secrecy::ExposeSecret;

use crate::*;

/// Writes the private key to a file of that name, and gives the flag with the public one.
fn new_key(archive: &Archive, file: &str) -> String {
    let key = age::pq::Identity::generate();
    let text = format!("# a comment\r\n{}\r\n", key.to_string().expose_secret());
    fs::write(archive.0.path().join(file), text).unwrap();
    format!("--backup-recipient={}", key.to_public())
}

#[tokio::test]
async fn only_the_private_key_opens_an_archive_and_a_new_one_gets_a_new_base() {
    let archive = Archive::new();
    let [old, new] = ["old.key", "new.key"].map(|file| new_key(&archive, file));
    let mut node = archive.member(&[&old]).await;
    archive.wait_for(node.client().put("password", "swordfish").await.unwrap()).await;
    for path in files(&archive.root()) {
        assert!(fs::read(&path).unwrap().starts_with(b"age-encryption.org/v1\n"), "{path:?}");
    }
    let verify = |flags: &[&str]| archive.run(&[&["backup", "verify"], flags].concat());
    assert_says(verify(&[]), "the archive is encrypted");
    assert_says(verify(&["--backup-identity=new.key"]), "no key in --backup-identity opens");
    assert_says(verify(&["--backup-identity=absent.key"]), "cannot use absent.key");
    verify(&["--backup-identity=old.key"]).unwrap();

    *node.flags.last_mut().unwrap() = new;
    node.restart().await;
    node.wait_for_log("archived a base").await;
    let restored = archive.restored(&["--backup-identity=new.key"]).await;
    assert_eq!(restored.client().value("password").await.unwrap().unwrap(), "swordfish");
    verify(&["--backup-identity=new.key,old.key"]).unwrap();
}

#[test]
fn a_secret_in_the_wrong_flag_is_refused_and_not_repeated() {
    let (archive, key) = (Archive::new(), age::pq::Identity::generate().to_string());
    let key = key.expose_secret();
    for (outcome, words) in [
        (archive.run(&["--backup-recipient", key]), "this is a private key"),
        (archive.run(&["backup", "list", "--backup-identity", key]), "not the key itself"),
        (
            quorate(archive.0.path(), &["--backup-url", &format!("s3://id:{key}@bucket")]),
            "no credentials",
        ),
    ] {
        assert!(!outcome.clone().unwrap_err().contains(key));
        assert_says(outcome, words);
    }
}

#[tokio::test]
async fn a_member_without_the_key_adds_nothing_to_an_encrypted_archive() {
    let archive = Archive::new();
    let mut node = archive.member(&[&new_key(&archive, "key")]).await;
    node.stop().await;
    let objects = files(&archive.root());
    node.flags.pop();
    node.start().await;
    assert!(node.wait_for_log("backup failed").await.contains("has no --backup-recipient"));
    node.stop().await;
    assert_eq!(files(&archive.root()), objects);
}

#[tokio::test]
async fn a_member_that_was_there_first_stops_uploading_once_another_encrypts() {
    let archive = Archive::new();
    let mut cluster = quorate_harness::Cluster::of(QUORATE).size(3).build();
    cluster[0].flags.extend([archive.url_flag(), "--backup-retention=4s".into()]);
    cluster.start().await;
    cluster[0].wait_for_log("archived a base").await;
    cluster[1].flags.extend(archive.member_flags().into_iter().chain([new_key(&archive, "key")]));
    cluster[1].restart().await;
    cluster[1].wait_for_log("backing up").await;
    cluster.client(1).put("a", "b").await.unwrap();
    cluster[1].wait_for_log("archived a base").await;
    cluster[1].stop().await;
    eventually("the first member to refuse", async || {
        let _may_meet_an_election = cluster.client(0).put("a", "b").await;
        cluster[0].log().contains("has no --backup-recipient")
    })
    .await;
}
