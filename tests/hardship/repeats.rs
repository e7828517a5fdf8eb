//! Each call takes effect once, and its result goes to its own caller.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use quorate_harness::request::{self, Op, bytes};
use quorate_harness::{Client, Cluster, eventually_ok};
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::v3electionpb::{CampaignRequest, ProclaimRequest};
use quorate_proto::v3lockpb::{LockRequest, UnlockRequest};

use crate::{members, read, store};

#[tokio::test]
async fn a_lock_and_a_proclamation_that_a_paused_leader_holds_do_not_come_back() {
    let mut cluster = members().start().await;
    let (leader, client) = (cluster.leader().await, cluster.client(cluster.follower().await));
    let lease = client.grant(600).await.unwrap();
    let campaign = CampaignRequest { name: bytes("office"), lease, value: bytes("v0") };
    let elected = client.election().campaign(campaign).await.unwrap().into_inner().leader;
    let lock = async || client.lock().lock(LockRequest { name: bytes("door"), lease }).await;
    let proclaim = async |value| {
        let request = ProclaimRequest { leader: elected.clone(), value: bytes(value) };
        client.election().proclaim(request).await
    };

    cluster[leader].pause();
    let (locked, proclaimed) = tokio::join!(lock(), proclaim("v1"));
    let first_errors = [locked.err(), proclaimed.err()];
    let key = eventually_ok("the lock", lock).await.into_inner().key;
    eventually_ok("v1", async || proclaim("v1").await).await;
    client.lock().unlock(UnlockRequest { key: key.clone() }).await.unwrap();
    proclaim("v2").await.unwrap();
    cluster[leader].resume();
    // Whatever it passes on goes before this.
    store(&cluster.client(leader), "awake", "").await;

    assert_eq!(client.get(key).await.unwrap(), None);
    assert_eq!(read(&client, &format!("office/{lease:x}")).await.unwrap(), "v2");
    for error in first_errors {
        assert!(error.expect("the server repeated it").message().contains("request timed out"));
    }
}

/// A token under which the first two members' IDs end in the same 16 bits.
fn token_for_twins(cluster: &Cluster) -> String {
    let low_bits = |member: usize, token: &str| {
        let named = format!("{}{token}", cluster[member].peer_url);
        digest(&SHA1_FOR_LEGACY_USE_ONLY, named.as_bytes()).as_ref()[6..8].to_vec()
    };
    let mut tokens = (0..).map(|number: u32| number.to_string());
    tokens.find(|token| low_bits(0, token) == low_bits(1, token)).unwrap()
}

/// A lease that the member names shows its request counter.
async fn counter(client: &Client) -> i64 {
    client.grant(600).await.unwrap() & ((1 << 48) - 1)
}

#[tokio::test]
async fn members_whose_ids_end_alike_never_take_each_others_results() {
    let mut cluster = members().size(2).build();
    let token = token_for_twins(&cluster);
    cluster.iter_mut().for_each(|node| node.set_flag("--initial-cluster-token", &token));
    cluster.start().await;
    assert_eq!(cluster[0].id().await as u16, cluster[1].id().await as u16);
    let clients = [cluster.client(0), cluster.client(1)];

    // Counters that start at the time of day are near enough to be brought together.
    let gap = counter(&clients[0]).await - counter(&clients[1]).await;
    let behind = &clients[usize::from(gap > 0)];
    let steps = if gap.abs() < 1_000_000 { gap.abs() } else { 0 };
    stream::iter(0..steps)
        .for_each_concurrent(256, async |_| _ = behind.put("step", "").await)
        .await;

    let write_and_read = async |caller: usize| {
        let key = format!("caller-{caller}");
        let txn = request::txn([request::put(&key, "").op(), request::get(&key).op()]);
        let done = clients[caller % 2].txn(txn).await.unwrap();
        let Some(Response::ResponseRange(found)) = &done.responses[1].response else { panic!() };
        assert_eq!(found.kvs[0].key, key);
    };
    join_all((0..400).map(write_and_read)).await;

    let prefix = async |member: usize| clients[member].grant(600).await.unwrap() >> 48;
    assert_ne!(prefix(0).await, prefix(1).await, "their counters could still meet");
}
