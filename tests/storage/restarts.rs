use quorate_harness::request::{get, get_prefix, put};
use quorate_harness::{Node, Process, eventually};
use quorate_proto::etcdserverpb::{DefragmentRequest, PutRequest, RangeRequest};

use crate::*;

#[tokio::test]
async fn history_and_leases_survive_a_stop_a_defragment_and_a_kill() {
    for backend in BACKENDS {
        let mut node = Node::single(QUORATE, &[backend, "--wal-dir=log"]).await;
        let client = node.client();
        let lease = client.grant(600).await.unwrap();
        client.kv().put(PutRequest { lease, ..put("leased", "") }).await.unwrap();
        for value in ["teal", "red", "blue"] {
            client.put("color", value).await.unwrap();
        }
        client.compact(4).await.unwrap();
        assert!(node.stop().await.success());

        node.start().await;
        node.client().maintenance().defragment(DefragmentRequest {}).await.unwrap();
        node.client().put("color", "gold").await.unwrap();
        let hash = node.client().hash_kv(0).await.unwrap().hash;
        node.restart().await;

        let client = node.client();
        assert_eq!(client.get("leased").await.unwrap().unwrap().lease, lease);
        let at = |revision| client.range(RangeRequest { revision, ..get("color") });
        assert_eq!(at(4).await.unwrap().kvs[0].value, "red");
        assert!(at(3).await.unwrap_err().message().contains("compacted"));
        assert_eq!(client.hash_kv(0).await.unwrap().hash, hash);
        assert!(!node.data_dir.join("member/wal").exists());
    }
}

#[tokio::test]
async fn kills_amid_large_writes_lose_none_that_was_acknowledged_and_the_log_is_purged() {
    for backend in BACKENDS {
        let mut node = Node::single(QUORATE, &[backend, "--max-wals=1"]).await;
        let first_segment = node.data_dir.join("member/wal/0000000000000000-0000000000000000.wal");
        for round in 0..3 {
            let (client, prefix) = (node.client(), format!("{round}/"));
            let (acknowledged, mut count) = tokio::sync::watch::channel(0);
            let writes = async {
                for n in 1.. {
                    if client.put(format!("{prefix}{n}"), [n as u8; 40_000]).await.is_err() {
                        break;
                    }
                    acknowledged.send_replace(n);
                }
            };
            let kill = async {
                count.wait_for(|count| *count >= 20).await.unwrap();
                node.kill();
            };
            tokio::join!(writes, kill);

            node.start().await;
            let stored = node.client().range(get_prefix(&prefix)).await.unwrap();
            assert!(stored.count >= *count.borrow(), "{backend}");
        }
        eventually("the first segment to go", async || {
            node.client().put("tick", "").await.unwrap();
            !first_segment.exists()
        })
        .await;
        node.restart().await;
        assert_eq!(node.client().get("0/7").await.unwrap().unwrap().value, [7; 40_000][..]);
    }
}

#[tokio::test]
async fn a_flipped_byte_in_the_log_stops_the_start_with_the_file_and_the_way_out() {
    let mut node = Node::single(QUORATE, &[]).await;
    node.client().put("color", "Vermilion").await.unwrap();
    node.kill();
    damage(&node.data_dir.join("member/wal"), "Vermilion");
    let log = failed_start(&mut node).await;
    assert!(log.contains(".wal is damaged at byte") && log.contains("restore a snapshot"), "{log}");
}

#[tokio::test]
async fn a_flipped_byte_in_the_checkpoint_is_refused_or_repaired_from_the_log() {
    for backend in BACKENDS {
        let mut node = Node::single(QUORATE, &[backend]).await;
        node.client().put("Vermilion", "color").await.unwrap();
        node.stop().await;
        damage(&node.data_dir.join("member/checkpoints"), "Vermilion");

        node.spawn();
        let is_decided = async || !node.is_running() || node.log().contains(quorate_harness::READY);
        eventually("the start to succeed or fail", is_decided).await;
        if node.is_running() {
            assert_eq!(node.client().value("Vermilion").await.unwrap().unwrap(), "color");
        } else {
            assert_eq!(node.wait_for_exit().await.code(), Some(1));
            let log = node.log();
            assert!(
                log.contains("member/checkpoints/") && log.contains("restore a snapshot"),
                "{log}"
            );
        }
    }
}

#[tokio::test]
async fn a_second_process_and_another_engine_are_refused_by_name() {
    let mut node = Node::single(QUORATE, &["--backend=sled"]).await;
    let mut rival = Node::new(QUORATE, "rival");
    rival.data_dir = node.data_dir.clone();
    let mut second = Process::spawn(&mut rival.command());
    assert!(!second.wait_for_exit().await.success());
    assert!(second.log().contains(&format!("{} is in use", node.data_dir.display())));

    node.kill();
    node.set_flag("--backend", "redb");
    assert!(failed_start(&mut node).await.contains("was made with --backend=sled"));
}
