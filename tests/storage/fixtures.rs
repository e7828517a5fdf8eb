//! Directories and backups that releases wrote, with each file gzipped. Never regenerate one: add
//! another when the format rises.
//!
//! Each member was stopped cleanly after a lease with a key, three puts to `color` and a compaction
//! at revision 4. It was then started again, backed up after a put to `last`, and killed. From
//! format 2 on it also has 600 pods, some compressed with a dictionary and some without.

use std::io::Read;

use flate2::read::GzDecoder;
use quorate_harness::request::{get, get_prefix};
use quorate_proto::etcdserverpb::RangeRequest;

use crate::*;

/// Each format, and how many pods its fixtures hold.
const FORMATS: [(u32, usize); 2] = [(1, 0), (2, 600)];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/storage/fixtures").join(name)
}

fn unzip(gzipped: &[u8], to: &Path) {
    let mut bytes = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::write(to, bytes).unwrap();
}

async fn assert_whole(node: &Node, pods: usize) {
    let client = node.client();
    assert_eq!(client.value("last").await.unwrap().unwrap(), "write");
    assert_ne!(client.get("leased").await.unwrap().unwrap().lease, 0);
    let at = |revision| client.range(RangeRequest { revision, ..get("color") });
    assert_eq!(at(4).await.unwrap().kvs[0].value, "red");
    assert!(at(3).await.unwrap_err().message().contains("compacted"));
    let found = client.range(get_prefix("pod/")).await.unwrap().kvs;
    assert_eq!(found.len(), pods);
    for (n, pod) in found.iter().enumerate() {
        assert_eq!(pod.value, format!("pod {n} runs on node {}; ", n % 7).repeat(100));
    }
    assert_eq!(client.put("next", "").await.unwrap(), 7);
}

#[tokio::test]
async fn directories_of_every_format_and_engine_open() {
    for (format, pods) in FORMATS {
        for engine in ["redb", "sled"] {
            let fixture = fixture(&format!("format-{format}-{engine}"));
            let mut node = Node::new(QUORATE, "default");
            for (path, gzipped) in contents(&fixture) {
                let path = node.data_dir.join(path.strip_prefix(&fixture).unwrap());
                unzip(&gzipped, &path.with_extension(""));
            }
            node.start().await;
            assert_eq!(node.id().await, 0x8e9e05c52164694d, "{fixture:?}");
            assert_whole(&node, pods).await;
        }
    }
}

#[tokio::test]
async fn backups_of_every_format_restore() {
    for (format, pods) in FORMATS {
        let mut node = Node::new(QUORATE, "default");
        let gzipped = fs::read(fixture(&format!("format-{format}-backup.db.gz"))).unwrap();
        unzip(&gzipped, &node.dir().join("backup.db"));
        let data_dir = format!("--data-dir={}", node.data_dir.display());
        quorate(node.dir(), &["snapshot", "restore", "backup.db", &data_dir]).unwrap();
        node.start().await;
        assert_whole(&node, pods).await;
    }
}
