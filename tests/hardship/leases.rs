//! A lease that is renewed on time lives, and one that is abandoned does not.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quorate_harness::request::{self, Op};
use quorate_harness::{Client, Cluster, Node, eventually, eventually_ok};
use quorate_proto::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::{
    AuthUserAddRequest, AuthUserGrantRoleRequest, Compare, LeaseKeepAliveRequest, PutRequest,
    RangeRequest, TxnRequest,
};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::{members, read};

const TTL: i64 = 3;

const TRUST_LOOPBACK: &str = "--trusted-proxies=127.0.0.0/8";

async fn lease_with_key(client: &Client, ttl: i64, key: &str) -> i64 {
    let lease = client.grant(ttl).await.unwrap();
    client.kv().put(PutRequest { lease, ..request::put(key, "held") }).await.unwrap();
    lease
}

async fn renew(client: &Client, id: i64) -> i64 {
    let once = async || client.open_keep_alive(id).await?.next().await;
    eventually_ok("a renewal", once).await.ttl
}

/// Enough txns to keep apply busy for twice the TTL. Each compares all keys many times.
async fn heavy_txns(client: &Client) -> Vec<TxnRequest> {
    for batch in 0..100 {
        let puts = (0..100).map(|key| request::put(format!("key/{batch}/{key}"), "").op());
        client.txn(request::txn(puts)).await.unwrap();
    }
    let all_exist = Compare {
        key: request::bytes("key/"),
        range_end: request::prefix_end("key/"),
        result: CompareResult::Greater.into(),
        target: CompareTarget::Version.into(),
        target_union: Some(TargetUnion::Version(0)),
    };
    let txn = TxnRequest {
        compare: vec![all_exist; 128],
        ..request::txn([request::put("heavy", "").op()])
    };
    let began = Instant::now();
    client.txn(txn.clone()).await.unwrap();
    vec![txn; (2.0 * TTL as f64 / began.elapsed().as_secs_f64()) as usize + 2]
}

/// Status would wait for apply.
async fn commit_index(node: &Node) -> usize {
    let page = node.http().get("/metrics").await.text();
    let name = "etcd_server_proposals_committed_total ";
    page.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap()
}

/// A client has one heavy txn under way at a time, so a backlog takes as many users as txns.
async fn users_for(txns: &[TxnRequest], client: &Client) -> Vec<Client> {
    let mut users = Vec::new();
    for name in (0..txns.len()).map(|number| format!("heavy-{number}")) {
        let user =
            AuthUserAddRequest { name: name.clone(), password: "pw".into(), ..Default::default() };
        client.auth().user_add(user).await.unwrap();
        let grant = AuthUserGrantRoleRequest { user: name.clone(), role: "root".into() };
        client.auth().user_grant_role(grant).await.unwrap();
        users.push(client.login(&name, "pw").await.unwrap());
    }
    users
}

/// The same without auth, for a member that has `TRUST_LOOPBACK`.
fn clients_for(txns: &[TxnRequest], client: &Client) -> Vec<Client> {
    let named = |number| client.with_metadata("quorate-client", &format!("1 heavy-{number}"));
    (0..txns.len()).map(named).collect()
}

/// Returns once they are committed, with a task that ends when `cluster[member]` has applied them.
async fn occupy_apply(
    cluster: &Cluster,
    member: usize,
    senders: Vec<Client>,
    txns: Vec<TxnRequest>,
) -> JoinHandle<()> {
    let client = cluster.client(member);
    let last = client.status().await.unwrap().raft_index as usize + txns.len();
    let applied = tokio::spawn(async move {
        // They may time out, and are applied all the same.
        join_all(senders.iter().zip(txns).map(|(sender, txn)| sender.txn(txn))).await;
        while client.get("heavy").await.is_err() {}
    });
    eventually("the txns to be committed", async || commit_index(&cluster[member]).await >= last)
        .await;
    applied
}

#[tokio::test]
async fn renewals_are_answered_while_apply_is_busy_even_behind_one_for_a_lease_that_is_gone() {
    let cluster = members().flag(TRUST_LOOPBACK).start().await;
    let follower = cluster.follower().await;
    let client = cluster.client(follower);
    let txns = heavy_txns(&client).await;
    let kept = lease_with_key(&client, TTL, "kept").await;
    lease_with_key(&client, TTL, "abandoned").await;
    let mut stream = client.open_keep_alive(kept).await.unwrap();
    assert_eq!(stream.next().await.unwrap().ttl, TTL);

    let applied = occupy_apply(&cluster, follower, clients_for(&txns, &client), txns).await;
    // Only apply can tell that there is no such lease.
    stream.send(LeaseKeepAliveRequest { id: 7 });
    stream.send(LeaseKeepAliveRequest { id: kept });
    let first = stream.next().await.unwrap();
    assert_eq!((first.id, first.ttl), (kept, TTL));
    while !applied.is_finished() {
        assert_eq!(renew(&client, kept).await, TTL);
        sleep(Duration::from_millis(500)).await;
    }
    eventually("the abandoned lease to expire", async || {
        assert_eq!(renew(&client, kept).await, TTL);
        read(&client, "abandoned").await.is_none()
    })
    .await;
    assert_eq!(read(&client, "kept").await.unwrap(), "held");
}

#[tokio::test]
async fn no_number_of_leases_that_are_gone_ends_or_blocks_a_stream() {
    let cluster = members().flag(TRUST_LOOPBACK).size(1).start().await;
    let client = cluster.client(0);
    let txns = heavy_txns(&client).await;
    let kept = lease_with_key(&client, TTL, "kept").await;
    let mut stream = client.open_keep_alive(kept).await.unwrap();
    stream.next().await.unwrap();

    // For longer than a request may take.
    let txns = [txns.clone(), txns].concat();
    let applied = occupy_apply(&cluster, 0, clients_for(&txns, &client), txns).await;
    let mut unanswered = 0;
    while !applied.is_finished() {
        for _ in 0..50 {
            stream.send(LeaseKeepAliveRequest { id: 7 });
            unanswered += 1;
            sleep(Duration::from_millis(5)).await;
        }
        stream.send(LeaseKeepAliveRequest { id: kept });
        let renewed = loop {
            match stream.next().await.unwrap() {
                gone if gone.id == 7 => unanswered -= 1,
                renewed => break renewed,
            }
        };
        assert_eq!(renewed.ttl, TTL);
    }
    for _ in 0..unanswered {
        let gone = stream.next().await.unwrap();
        assert_eq!((gone.id, gone.ttl), (7, 0));
    }
}

#[tokio::test]
async fn a_new_leader_renews_before_it_has_applied_its_backlog_with_auth_on() {
    let mut cluster = members().flag("--bcrypt-cost=4").start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    cluster[follower].client().enable_auth("pw").await.unwrap();
    cluster.use_token(&cluster[follower].client().authenticate("root", "pw").await.unwrap());
    let client = cluster.client(follower);
    let txns = heavy_txns(&client).await;
    let users = users_for(&txns, &client).await;
    // Each is to be behind by the backlog alone.
    cluster.assert_converges().await;
    let kept = lease_with_key(&client, TTL, "kept").await;

    let backlog = txns.len();
    let applied = occupy_apply(&cluster, follower, users, txns).await;
    cluster[leader].kill();
    assert_eq!(renew(&client, kept).await, TTL);
    let stale = RangeRequest { serializable: true, ..request::get("heavy") };
    for survivor in (0..3).filter(|&member| member != leader) {
        let version = cluster.client(survivor).range(stale.clone()).await.unwrap().kvs[0].version;
        assert!(version <= backlog as i64, "the renewal waited for apply");
    }
    applied.abort();
}

#[tokio::test]
async fn a_leader_without_a_quorum_logs_no_expiry_to_commit_later() {
    let mut cluster = members().calm().start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let client = cluster.client(leader);
    let lease = lease_with_key(&client, 8, "kept").await;
    // It then runs out in the 5 to 10 s for which the leader goes on alone.
    sleep(Duration::from_millis(3500)).await;
    (0..3).filter(|&other| other != leader).for_each(|other| cluster[other].kill());
    eventually("it to step down", async || client.status().await.unwrap().leader == 0).await;

    cluster[follower].start().await;
    assert_eq!(renew(&client, lease).await, 8);
    assert_eq!(read(&client, "kept").await.unwrap(), "held");
}

#[tokio::test]
async fn a_renewal_that_waited_out_a_pause_counts() {
    let mut cluster = members().size(1).start().await;
    let client = cluster.client(0);
    let kept = lease_with_key(&client, TTL, "kept").await;
    let mut stream = client.open_keep_alive(kept).await.unwrap();
    stream.next().await.unwrap();

    cluster[0].pause();
    sleep(Duration::from_secs(1)).await;
    stream.send(LeaseKeepAliveRequest { id: kept });
    sleep(Duration::from_secs(TTL as u64)).await;
    cluster[0].resume();
    assert_eq!(stream.next().await.unwrap().ttl, TTL);
    eventually("it to expire once abandoned", async || read(&client, "kept").await.is_none()).await;
}
