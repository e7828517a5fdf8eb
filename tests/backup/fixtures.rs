//! Archives that releases wrote. Never regenerate one: add another when the format rises.
//!
//! A member had 600 pods when its base was taken. It then got a lease with a key, `color` as red and
//! as teal, and a compaction. From there on it encrypted to the key beside the archive, which made
//! it take a second base, and `last` was put.

use crate::*;

#[tokio::test]
async fn archives_of_every_format_restore() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/backup/fixtures/format-1");
    let archive = Archive::new();
    fs::remove_file(archive.root()).unwrap();
    symlink(&fixture, archive.root()).unwrap();
    let identity = format!("--backup-identity={}", fixture.join("test-only.key").display());
    assert_eq!(archive.json(&["backup", "verify", &identity])["timelines"][0]["hashesCompared"], 3);

    let newest = archive.restored(&[&identity]).await;
    let keys = all_keys(&newest.client()).await;
    assert_eq!(
        (keys.len(), &keys[0].value[..], &keys[1].value[..]),
        (603, &b"teal"[..], &b"write"[..])
    );
    assert_ne!(keys[2].lease, 0);
    for (n, pod) in keys[3..].iter().enumerate() {
        assert_eq!(pod.value, format!("pod {n} runs on node {}; ", n % 7).repeat(100));
    }
    let earlier = archive.restored(&["--to-revision=603"]).await;
    assert_eq!(earlier.client().value("color").await.unwrap().unwrap(), "red");
}
