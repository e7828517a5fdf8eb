//! The Lock and Election services.

use bytes::Bytes;
use quorate_harness::request::{bytes, get_prefix};
use quorate_harness::{Client, eventually, eventually_ok, in_time};
use quorate_proto::etcdserverpb::LeaseRevokeRequest;
use quorate_proto::v3electionpb::{self as election, LeaderKey};
use quorate_proto::v3lockpb::{LockRequest, UnlockRequest};
use quorate_proto::{Code, RpcError};
use tokio::task::JoinHandle;
use tonic::Status;

use crate::setup::*;

const NAME: &str = "team/job";

fn lock(client: &Client, lease: i64) -> JoinHandle<Result<Bytes, Status>> {
    let mut service = client.lock();
    let request = LockRequest { name: bytes(NAME), lease };
    tokio::spawn(async move { Ok(service.lock(request).await?.into_inner().key) })
}

fn campaign(client: &Client, lease: i64, value: &str) -> JoinHandle<Result<LeaderKey, Status>> {
    let mut service = client.election();
    let request = election::CampaignRequest { name: bytes(NAME), lease, value: bytes(value) };
    tokio::spawn(async move { Ok(service.campaign(request).await?.into_inner().leader.unwrap()) })
}

async fn ended<T>(call: JoinHandle<T>) -> T {
    in_time("a turn", call).await.unwrap()
}

async fn unlock(client: &Client, key: Bytes) {
    eventually_ok("an unlock", async || {
        client.lock().unlock(UnlockRequest { key: key.clone() }).await
    })
    .await;
}

async fn line_is(client: &Client, length: i64) {
    eventually(&format!("a line of {length}"), async || {
        client.range(get_prefix(NAME)).await.is_ok_and(|line| line.count == length)
    })
    .await;
}

async fn leases<const N: usize>(client: &Client) -> [i64; N] {
    let mut leases = [0; N];
    for lease in &mut leases {
        *lease = client.grant(600).await.unwrap();
    }
    leases
}

fn refusal(text: &'static str) -> RpcError {
    RpcError::new(Code::Unknown, text)
}

#[tokio::test]
async fn waiters_get_the_lock_in_order_through_compaction_and_a_dead_leader() {
    let mut cluster = members(3).start().await;
    let (leader, client) = (cluster.leader().await, cluster.client(cluster.follower().await));
    // Neither the order of the leases nor that of the keys may decide.
    let [third, second, first] = leases(&client).await;
    let held = ended(lock(&client, first)).await.unwrap();
    assert_eq!(held, format!("{NAME}/{first:x}"));
    let next = lock(&client, second);
    line_is(&client, 2).await;
    let last = lock(&client, third);
    line_is(&client, 3).await;

    client.compact(client.put("other", "").await.unwrap()).await.unwrap();
    cluster[leader].kill();
    line_is(&client, 3).await;
    assert!(!next.is_finished());
    unlock(&client, held).await;
    let held = ended(next).await.unwrap();
    line_is(&client, 2).await;
    assert!(!last.is_finished());
    unlock(&client, held).await;
    assert_eq!(ended(last).await.unwrap(), format!("{NAME}/{third:x}"));
}

#[tokio::test]
async fn a_waiter_that_hangs_up_or_loses_its_lease_leaves_the_line() {
    let mut cluster = members(1).start().await;
    let ann = enable_auth(&mut cluster).await.login("ann", "ann").await.unwrap();
    let [holder, impatient, expiring, patient] = leases(&ann).await;
    let held = ended(lock(&ann, holder)).await.unwrap();
    assert_eq!(ended(lock(&ann, holder)).await.unwrap(), held);

    let (hangs_up, expires) = (campaign(&ann, impatient, ""), lock(&ann, expiring));
    line_is(&ann, 3).await;
    let waits = lock(&ann, patient);
    line_is(&ann, 4).await;
    hangs_up.abort();
    line_is(&ann, 3).await;
    ann.lease().lease_revoke(LeaseRevokeRequest { id: expiring }).await.unwrap();
    assert_refused(ended(expires).await, &refusal("mutex: session is expired"));
    assert_refused(
        ended(lock(&ann, expiring)).await,
        &refusal("etcdserver: requested lease not found"),
    );

    assert!(!waits.is_finished());
    ann.lease().lease_revoke(LeaseRevokeRequest { id: holder }).await.unwrap();
    ended(waits).await.unwrap();
}

#[tokio::test]
async fn a_lock_that_is_granted_on_a_retry_is_not_undone_by_the_abandoned_call() {
    let cluster = members(1).start().await;
    let client = cluster.client(0);
    let [lease] = leases(&client).await;
    for yields in 0..40 {
        let abandoned = lock(&client, lease);
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        abandoned.abort();
        let key = ended(lock(&client, lease)).await.unwrap();
        client.put("other", "").await.unwrap();
        assert!(client.get(&key).await.unwrap().is_some());
        unlock(&client, key).await;
    }
}

#[tokio::test]
async fn an_observer_sees_each_leader_and_proclamation() {
    let cluster = members(1).start().await;
    let (client, name) = (cluster.client(0), election::LeaderRequest { name: bytes(NAME) });
    let mut service = client.election();
    assert_refused(service.leader(name.clone()).await, &refusal("election: no leader"));
    let missing = refusal("\"leader\" field must be provided");
    assert_refused(service.resign(election::ResignRequest { leader: None }).await, &missing);

    let [one, two] = leases(&client).await;
    let first = ended(campaign(&client, one, "one")).await.unwrap();
    let mut observed = service.observe(name.clone()).await.unwrap().into_inner();
    let mut next =
        async || in_time("news", observed.message()).await.unwrap().unwrap().kv.unwrap().value;
    assert_eq!(next().await, "one");
    let waiting = campaign(&client, two, "two");
    line_is(&client, 2).await;

    let proclaim = election::ProclaimRequest { leader: Some(first.clone()), value: bytes("uno") };
    service.proclaim(proclaim.clone()).await.unwrap();
    assert_eq!(next().await, "uno");
    service.resign(election::ResignRequest { leader: Some(first) }).await.unwrap();
    assert_eq!(next().await, "two");
    assert_refused(service.proclaim(proclaim).await, &refusal("election: not leader"));

    let second = ended(waiting).await.unwrap();
    assert_eq!(service.leader(name).await.unwrap().into_inner().kv.unwrap().key, second.key);
    service.resign(election::ResignRequest { leader: Some(second) }).await.unwrap();
    // Without a lease, a campaign gets one of its own.
    assert_ne!(ended(campaign(&client, 0, "three")).await.unwrap().lease, 0);
    assert_eq!(next().await, "three");
}

#[tokio::test]
async fn campaigns_and_observers_go_on_through_a_handover_and_a_dead_leader() {
    let mut cluster = members(3).start().await;
    // The calls are on the member that leads first, and that is the one which survives.
    let (client, successor) = (cluster.client(cluster.leader().await), cluster.follower().await);
    let [one, two, three] = leases(&client).await;
    let first = ended(campaign(&client, one, "one")).await.unwrap();
    let name = election::LeaderRequest { name: bytes(NAME) };
    let mut observed = client.election().observe(name).await.unwrap().into_inner();
    let mut next =
        async || in_time("news", observed.message()).await.unwrap().unwrap().kv.unwrap().value;
    assert_eq!(next().await, "one");
    let second = campaign(&client, two, "two");
    line_is(&client, 2).await;
    let third = campaign(&client, three, "three");
    line_is(&client, 3).await;
    let resign = async |leader| {
        client.election().resign(election::ResignRequest { leader: Some(leader) }).await.unwrap();
    };

    cluster.move_leader_to(successor).await;
    line_is(&client, 3).await;
    assert!(!second.is_finished());
    resign(first).await;
    let second = ended(second).await.unwrap();
    assert_eq!((second.lease, next().await), (two, bytes("two")));

    cluster[successor].kill();
    line_is(&client, 2).await;
    assert!(!third.is_finished());
    let proclaim = election::ProclaimRequest { leader: Some(second.clone()), value: bytes("dos") };
    client.election().proclaim(proclaim).await.unwrap();
    assert_eq!(next().await, "dos");
    resign(second).await;
    assert_eq!((ended(third).await.unwrap().lease, next().await), (three, bytes("three")));
}
