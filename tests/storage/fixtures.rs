//! Directories that earlier releases wrote, with each file gzipped. Never regenerate one: add
//! another when the format rises.
//!
//! Each was stopped cleanly after a lease with a key, three puts to `color` and a compaction at
//! revision 4. It was then started again, and killed right after a put to `last`.

use std::io::Read;

use flate2::read::GzDecoder;
use quorate_harness::request::get;
use quorate_proto::etcdserverpb::RangeRequest;

use crate::*;

#[tokio::test]
async fn directories_of_every_format_and_engine_open() {
    for name in ["format-1-redb", "format-1-sled"] {
        let fixture =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/storage/fixtures").join(name);
        let mut node = Node::new(QUORATE, "default");
        for (path, gzipped) in contents(&fixture) {
            let path = node.data_dir.join(path.strip_prefix(&fixture).unwrap()).with_extension("");
            let mut bytes = Vec::new();
            GzDecoder::new(&gzipped[..]).read_to_end(&mut bytes).unwrap();
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        node.start().await;

        let client = node.client();
        assert_eq!(node.id().await, 0x8e9e05c52164694d, "{name}");
        assert_eq!(client.value("last").await.unwrap().unwrap(), "write");
        assert_ne!(client.get("leased").await.unwrap().unwrap().lease, 0);
        let at = |revision| client.range(RangeRequest { revision, ..get("color") });
        assert_eq!(at(4).await.unwrap().kvs[0].value, "red");
        assert!(at(3).await.unwrap_err().message().contains("compacted"));
        assert_eq!(client.put("next", "").await.unwrap(), 7);
    }
}
