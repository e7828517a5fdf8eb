use std::time::Duration;

use quorate_harness::{Cluster, READY, eventually, request};
use quorate_proto::etcdserverpb::{LeaseLeasesRequest, PutRequest, RangeRequest};

use crate::{QUORATE, SHORT_LOG, put_many};

#[tokio::test]
async fn a_member_behind_the_log_gets_keys_history_and_leases_on_either_engine() {
    for backend in ["--backend=redb", "--backend=sled"] {
        let mut cluster = Cluster::of(QUORATE).flags(SHORT_LOG).flag(backend).start().await;
        let (leader, behind) = (cluster.leader().await, cluster.follower().await);
        cluster[behind].kill();
        let client = cluster[leader].client();
        let first = client.put("color", "teal").await.unwrap();
        let lease = client.grant(600).await.unwrap();
        client.kv().put(PutRequest { lease, ..request::put("color", "red") }).await.unwrap();
        client.compact(first).await.unwrap();
        put_many(&client, 40, 10).await;

        cluster[behind].start().await;
        assert!(cluster[behind].log().contains("installing a snapshot"));
        cluster[behind].restart().await;
        let client = cluster[behind].client();
        let past = RangeRequest { revision: first, serializable: true, ..request::get("color") };
        assert_eq!(client.range(past).await.unwrap().kvs[0].value, "teal");
        let leases = client.lease().lease_leases(LeaseLeasesRequest {}).await.unwrap();
        assert_eq!(leases.into_inner().leases[0].id, lease);
        cluster.assert_converges().await;
    }
}

#[tokio::test]
async fn a_joiner_starts_from_a_snapshot() {
    let mut cluster = Cluster::of(QUORATE).size(1).flags(SHORT_LOG).start().await;
    put_many(&cluster[0].client(), 40, 10).await;
    let (_, joiner) = cluster.add_member(QUORATE, false).await;
    cluster[joiner].start().await;
    assert!(cluster[joiner].log().contains("installing a snapshot"));
    assert_eq!(cluster[joiner].client().members().await.unwrap().len(), 2);
    cluster.assert_converges().await;
}

#[tokio::test]
async fn the_log_is_cut_by_bytes_too() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let (leader, behind) = (cluster.leader().await, cluster.follower().await);
    cluster[behind].kill();
    put_many(&cluster[leader].client(), 30, 1 << 20).await;
    cluster[behind].start().await;
    assert!(cluster[behind].log().contains("installing a snapshot"));
    cluster.assert_converges().await;
}

#[tokio::test]
async fn a_follower_that_falls_far_behind_catches_up_from_the_wal() {
    // The leader waits an election timeout for a silent follower, and would keep one segment.
    let flags = ["--election-timeout=50000", "--max-wals=1"];
    let mut cluster = Cluster::of(QUORATE).flags(SHORT_LOG).flags(flags).start().await;
    let (leader, behind) = (cluster.leader().await, cluster.follower().await);
    let segments = cluster[leader].data_dir.join("member/wal");
    let count_segments = || {
        let paths = std::fs::read_dir(&segments).unwrap().map(|it| it.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "wal")).count()
    };
    cluster[behind].pause();
    // More than the stream's queue, the sockets and the log in memory hold together.
    put_many(&cluster[leader].client(), 100, 1 << 20).await;
    assert!(count_segments() > 3);

    cluster[behind].resume();
    cluster.assert_converges().await;
    assert!(cluster[leader].log().contains("sending entries from the WAL"));
    assert!(!cluster[leader].log().contains("sending a snapshot"));
    eventually("the leader lets its old segments go", async || {
        put_many(&cluster[leader].client(), 1, 1).await;
        count_segments() == 1
    })
    .await;
}

#[tokio::test]
async fn a_member_killed_while_it_takes_a_snapshot_starts_again() {
    let mut cluster = Cluster::of(QUORATE).flags(SHORT_LOG).calm().start().await;
    let (leader, behind) = (cluster.leader().await, cluster.follower().await);
    let client = cluster[leader].client();
    for delay_ms in [0, 2, 5, 10, 20, 40, 80] {
        let sent = |cluster: &Cluster| cluster[leader].log().matches("sending a snapshot").count();
        let before = sent(&cluster);
        // The leader may keep its log for a member that it has only just heard.
        while sent(&cluster) == before {
            cluster[behind].kill();
            put_many(&client, 25, 20_000).await;
            cluster[behind].spawn();
            eventually("a snapshot on its way, or a start without one", async || {
                sent(&cluster) > before || cluster[behind].log().contains(READY)
            })
            .await;
        }
        tokio::time::sleep(Duration::from_millis(delay_ms)).await;
    }
    cluster[behind].restart().await;
    cluster.assert_converges().await;
}
