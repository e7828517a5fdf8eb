//! Values that are on disk only: reading them, getting their space back, and their damage.

use quorate_harness::request::{self, Op, bytes, get, get_prefix};
use quorate_harness::{Client, Cluster, eventually, eventually_ok};
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::{self as pb};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::*;

const SMALL_CACHE: &str = "--cache-bytes=1MiB";
const KEYS: u64 = 300;

fn key(number: u64) -> String {
    format!("k/{number:03}")
}

/// It does not compress, so its label can be found in a file.
fn value(number: u64) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(number);
    label(number).bytes().chain((0..20_000).map(|_| random.random())).collect()
}

fn label(number: u64) -> String {
    format!("value number {number:03}")
}

async fn fill(client: &Client) {
    for number in 0..KEYS {
        client.put(key(number), value(number)).await.unwrap();
    }
}

async fn read_page(client: &Client, numbers: std::ops::Range<u64>) -> Result<(), tonic::Status> {
    let request =
        pb::RangeRequest { range_end: bytes(key(numbers.end)), ..get(key(numbers.start)) };
    let found = client.range(request).await?.kvs;
    assert!(found.into_iter().map(|it| it.value).eq(numbers.map(value)));
    Ok(())
}

fn segments(node: &Node) -> PathBuf {
    node.data_dir.join("member/values")
}

fn segment_bytes(node: &Node) -> u64 {
    let files = fs::read_dir(segments(node)).unwrap().flatten();
    files.flat_map(|file| file.metadata()).map(|it| it.len()).sum()
}

async fn metric(node: &Node, name: &str) -> f64 {
    let text = node.http().get("/metrics").await.text();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap()
}

fn if_value_is(number: u64, then: pb::PutRequest) -> pb::TxnRequest {
    let compare = pb::Compare {
        key: bytes(key(number)),
        target: CompareTarget::Value.into(),
        target_union: Some(TargetUnion::Value(value(number).into())),
        ..Default::default()
    };
    pb::TxnRequest { compare: vec![compare], ..request::txn([then.op()]) }
}

#[tokio::test]
async fn every_kind_of_request_finds_values_that_are_on_disk() {
    for backend in BACKENDS {
        let mut node = Node::single(QUORATE, &[backend, SMALL_CACHE]).await;
        fill(&node.client()).await;
        node.stop().await;
        node.start().await;
        let client = node.client();

        assert!(client.txn(if_value_is(1, request::put("won", ""))).await.unwrap().succeeded);
        let kept = pb::PutRequest { ignore_value: true, prev_kv: true, ..request::put(key(2), "") };
        assert_eq!(
            client.kv().put(kept).await.unwrap().into_inner().prev_kv.unwrap().value,
            value(2)
        );
        let sorted = pb::RangeRequest {
            sort_target: SortTarget::Value.into(),
            sort_order: SortOrder::Descend.into(),
            limit: 2,
            ..get_prefix("k/")
        };
        let found = client.range(sorted).await.unwrap().kvs;
        assert!(found.into_iter().map(|it| it.value).eq([299, 298].map(value)));
        for first in [0, 100, 200] {
            read_page(&client, first..first + 100).await.unwrap();
        }
        let from_start =
            pb::WatchCreateRequest { start_revision: 2, ..request::watch_prefix("k/") };
        let (mut watch, mut seen) = (client.open_watch(from_start).await.unwrap(), Vec::new());
        while seen.len() <= KEYS as usize {
            seen.extend(watch.next().await.unwrap().events.into_iter().flat_map(|it| it.kv));
        }
        assert!(seen.into_iter().map(|it| it.value).eq((0..KEYS).chain([2]).map(value)));
        assert!(metric(&node, "quorate_values_read_total").await > 400.0);
        assert!(metric(&node, "quorate_value_cache_bytes").await <= f64::from(1 << 20));
    }
}

#[tokio::test]
async fn space_returns_after_a_compaction_without_a_defragment() {
    for backend in BACKENDS {
        let mut node = Node::single(QUORATE, &[backend, SMALL_CACHE]).await;
        let client = node.client();
        fill(&client).await;
        eventually("the values on disk", async || segment_bytes(&node) > KEYS * 20_000).await;
        let mut revision = 0;
        for number in (0..KEYS).filter(|number| number % 5 > 0) {
            revision = client.put(key(number), "").await.unwrap();
        }
        client.compact(revision).await.unwrap();
        eventually("the space", async || segment_bytes(&node) < KEYS / 5 * 30_000).await;
        node.restart().await;
        for number in (0..KEYS).step_by(5) {
            read_page(&node.client(), number..number + 1).await.unwrap();
        }
    }
}

#[tokio::test]
async fn damage_is_mended_from_a_peer_by_a_read_by_apply_and_by_the_scrub() {
    let mut cluster =
        Cluster::of(QUORATE).calm().flags([SMALL_CACHE, "--scrub-interval=0"]).start().await;
    let (leader, victim) = (cluster.leader().await, cluster.follower().await);
    fill(&cluster.client(leader)).await;
    cluster.assert_converges().await;
    let id = cluster[victim].id().await;
    cluster[victim].stop().await;
    [10, 150, 290].iter().for_each(|&number| damage(&segments(&cluster[victim]), &label(number)));
    cluster.client(leader).txn(if_value_is(150, request::put("won", "yes"))).await.unwrap();
    cluster[victim].start().await;
    let client = cluster.client(victim);
    assert_eq!(client.value("won").await.unwrap().unwrap(), "yes");
    read_page(&client, 0..100).await.unwrap();
    assert!(metric(&cluster[victim], "quorate_values_mended_total").await >= 2.0);

    cluster[victim].stop().await;
    fs::remove_file(segments(&cluster[victim]).join("2.segment")).unwrap();
    cluster[victim].set_flag("--scrub-interval", "1s");
    cluster[victim].start().await;
    cluster[victim].wait_for_log("files of values are missing or cut short").await;
    eventually("two scrubs", async || {
        metric(&cluster[victim], "quorate_scrubs_total").await >= 2.0
    })
    .await;
    assert_eq!(cluster[victim].id().await, id);
    cluster[victim].stop().await;
    quorate(&cluster[victim].data_dir, &["inspect", "."]).unwrap();
}

#[tokio::test]
async fn with_no_good_copy_only_what_needs_the_value_fails() {
    let mut node = Node::single(QUORATE, &[SMALL_CACHE]).await;
    fill(&node.client()).await;
    node.stop().await;
    damage(&segments(&node), &label(50));
    assert!(quorate(&node.data_dir, &["inspect", "."]).unwrap_err().contains("k/050"));
    node.start().await;
    let client = node.client();

    let says_what_to_do = |text: &str| {
        assert!(
            ["\"k/050\"", ".segment", "then compact"].iter().all(|it| text.contains(it)),
            "{text}"
        );
    };
    says_what_to_do(client.get(key(50)).await.unwrap_err().message());
    says_what_to_do(read_page(&client, 0..100).await.unwrap_err().message());
    says_what_to_do(
        client.txn(if_value_is(50, request::put("won", ""))).await.unwrap_err().message(),
    );
    let mut of_all = if_value_is(0, request::put("won", ""));
    of_all.compare[0].range_end = bytes("l");
    of_all.compare[0].target_union = Some(TargetUnion::Value(bytes("a")));
    of_all.compare[0].set_result(pb::compare::CompareResult::Greater);
    says_what_to_do(client.txn(of_all.clone()).await.unwrap_err().message());
    let unreached = pb::TxnRequest {
        compare: [if_value_is(400, request::put("", "")).compare, of_all.compare.clone()].concat(),
        ..of_all.clone()
    };
    says_what_to_do(client.txn(unreached).await.unwrap_err().message());
    // That it differs is known without it.
    of_all.compare[0].set_result(pb::compare::CompareResult::NotEqual);
    assert!(client.txn(of_all).await.unwrap().succeeded);
    let voter =
        pb::MemberAddRequest { peer_ur_ls: vec!["http://127.0.0.1:1".into()], is_learner: false };
    says_what_to_do(client.cluster().member_add(voter).await.unwrap_err().message());
    says_what_to_do(&save(&node, "backup.db").unwrap_err());
    read_page(&client, 51..150).await.unwrap();
    let keys_only = pb::RangeRequest { keys_only: true, ..get_prefix("k/") };
    assert_eq!(client.range(keys_only).await.unwrap().kvs.len(), KEYS as usize);

    let mut watch = client.open_watch(request::watch_prefix("other")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    let doomed = pb::WatchCreateRequest { start_revision: 2, ..request::watch_prefix(key(50)) };
    watch.send(request::create_watch(doomed));
    assert!(watch.next().await.unwrap().created);
    says_what_to_do(&watch.next().await.unwrap().cancel_reason);
    client.put("other", "").await.unwrap();
    assert_eq!(watch.next().await.unwrap().events.len(), 1);

    client.compact(client.put(key(50), value(50)).await.unwrap()).await.unwrap();
    read_page(&client, 0..100).await.unwrap();
    save(&node, "backup.db").unwrap();
}

#[tokio::test]
async fn a_member_that_cannot_apply_serves_what_it_has_and_goes_on_once_it_has_a_copy() {
    let mut cluster = Cluster::of(QUORATE).calm().flag(SMALL_CACHE).start().await;
    fill(&cluster.client(0)).await;
    cluster.assert_converges().await;
    cluster.move_leader_to(2).await;
    cluster[0].stop().await;
    cluster.client(2).txn(if_value_is(7, request::put("won", "yes"))).await.unwrap();
    // The two members that run next have both lost the value, and only the second has applied that.
    eventually_ok("the txn", async || cluster.client(1).value("won").await).await;
    cluster[2].kill();
    cluster[1].stop().await;
    for member in [0, 1] {
        damage(&segments(&cluster[member]), &label(7));
        cluster[member].spawn();
    }
    cluster[0].wait_for_log("serves only serializable reads").await;
    let client = cluster.client(0);
    let stale = || client.range(pb::RangeRequest { serializable: true, ..get(key(8)) });
    assert_eq!(eventually_ok("a read", async || stale().await).await.kvs[0].value, value(8));
    assert!(client.status().await.unwrap().errors.concat().contains("damaged value"));
    assert_eq!(metric(&cluster[0], "quorate_apply_blocked").await, 1.0);
    assert_eq!(cluster[0].http().get("/livez").await.status, 200);
    assert!(client.put("refused", "").await.unwrap_err().message().contains("use another member"));
    let watch = client.open_watch(request::watch_prefix("k/")).await;
    assert_eq!(watch.err().unwrap().code(), tonic::Code::Unavailable);

    cluster[2].start().await;
    let won = eventually_ok("the txn", async || client.value("won").await).await;
    assert_eq!(won.unwrap(), "yes");
    assert_eq!(client.value("refused").await.unwrap(), None);
    client.put("taken", "").await.unwrap();
}

#[tokio::test]
async fn a_leader_that_cannot_apply_makes_way_and_ends_its_watches() {
    let mut cluster = Cluster::of(QUORATE).calm().flag(SMALL_CACHE).start().await;
    fill(&cluster.client(0)).await;
    cluster.assert_converges().await;
    for member in [0, 1, 2] {
        cluster[member].stop().await;
        damage(&segments(&cluster[member]), &label(7));
        cluster[member].start().await;
    }
    cluster.move_leader_to(0).await;
    let client = cluster.client(0);
    let mut watch = client.open_watch(request::watch_prefix("other")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    // When this is proposed, the key before the damaged one decides it. By its turn that has gone.
    let mut txn = if_value_is(6, request::put("won", ""));
    txn.compare[0].range_end = bytes(key(8));
    txn.compare[0].set_result(pb::compare::CompareResult::Greater);
    [1, 2].into_iter().for_each(|member| cluster[member].pause());
    let mut calls = Vec::new();
    for txn in [request::txn([request::delete(key(6)).op()]), txn] {
        let client = client.clone();
        calls.push(tokio::spawn(async move { client.txn(txn).await }));
        let pending = async || metric(&cluster[0], "etcd_server_proposals_pending").await;
        eventually("the proposal", async || pending().await >= calls.len() as f64).await;
    }
    [1, 2].into_iter().for_each(|member| cluster[member].resume());
    let compared = calls.pop().unwrap().await.unwrap();
    assert!(compared.unwrap_err().message().contains("timed out"));
    cluster[0].wait_for_log("handing over leadership").await;
    assert!(watch.next().await.unwrap_err().message().contains("use another member"));
}

#[tokio::test]
async fn a_new_member_gets_the_segments_even_from_a_leader_that_must_mend_them_first() {
    let flags =
        [SMALL_CACHE, "--snapshot-count=10", "--snapshot-catchup-entries=10", "--scrub-interval=0"];
    let mut cluster = Cluster::of(QUORATE).calm().flags(flags).start().await;
    fill(&cluster.client(0)).await;
    cluster.assert_converges().await;
    cluster[0].stop().await;
    damage(&segments(&cluster[0]), &label(200));
    cluster[0].start().await;
    cluster.move_leader_to(0).await;
    cluster.client(0).put("after", "the restart").await.unwrap();
    let (_, new) = cluster.add_member(QUORATE, true).await;
    cluster[new].start().await;

    let log = cluster[0].log();
    let attempts: Vec<_> = log.lines().filter(|line| line.contains("sending a snapshot")).collect();
    assert!(attempts.iter().all(|line| line.contains("segments")), "{attempts:?}");
    assert!(!attempts.last().unwrap().contains("resumed-bytes\":0"), "{attempts:?}");
    assert!(log.contains("mended damaged values"));
    cluster[new].restart().await;
    let damaged = pb::RangeRequest { serializable: true, ..get(key(200)) };
    assert_eq!(cluster.client(new).range(damaged).await.unwrap().kvs[0].value, value(200));
    assert_eq!(metric(&cluster[new], "quorate_values_mended_total").await, 0.0);
}

#[tokio::test]
async fn a_lost_value_in_a_later_fragment_cancels_only_its_watcher() {
    let mut node = Node::single(QUORATE, &[SMALL_CACHE]).await;
    fill(&node.client()).await;
    let all = pb::DeleteRangeRequest { range_end: bytes("l"), ..request::delete("k") };
    let start_revision =
        node.client().txn(request::txn([all.op()])).await.unwrap().header.unwrap().revision;
    node.stop().await;
    damage(&segments(&node), &label(290));
    node.start().await;
    let client = node.client();
    client
        .range(pb::RangeRequest { revision: start_revision - 1, ..get(key(290)) })
        .await
        .unwrap_err();

    let mut watch = client.open_watch(request::watch_prefix("other")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    watch.send(request::create_watch(pb::WatchCreateRequest {
        start_revision,
        prev_kv: true,
        fragment: true,
        ..request::watch_prefix("k/")
    }));
    assert!(watch.next().await.unwrap().created);
    assert!(watch.next().await.unwrap().cancel_reason.contains("k/290"));
    client.put("other", "").await.unwrap();
    assert_eq!(watch.next().await.unwrap().events.len(), 1);
}

#[tokio::test]
async fn an_engine_that_fell_back_past_a_collection_is_refused_and_no_segment_is_touched() {
    let mut node = Node::single(QUORATE, &[SMALL_CACHE]).await;
    fill(&node.client()).await;
    node.stop().await;
    let engine = node.data_dir.join("member/checkpoints/1.redb");
    let earlier = fs::read(&engine).unwrap();
    node.start().await;
    let mut revision = 0;
    for number in (0..KEYS).filter(|number| number % 5 > 0) {
        revision = node.client().put(key(number), "").await.unwrap();
    }
    node.client().compact(revision).await.unwrap();
    eventually("the space", async || segment_bytes(&node) < KEYS / 5 * 30_000).await;
    node.stop().await;

    fs::write(&engine, earlier).unwrap();
    let before = contents(&segments(&node));
    assert!(failed_start(&mut node).await.contains("lost its last commits"));
    assert!(quorate(&node.data_dir, &["inspect", "."]).unwrap_err().contains("last commits"));
    assert!(contents(&segments(&node)) == before);
}
