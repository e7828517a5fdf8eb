//! Leases through followers, failovers and restarts.

use std::time::{Duration, Instant};

use quorate_harness::request::{put, watch_prefix};
use quorate_harness::{Client, Cluster, Status, eventually, eventually_ok};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{
    LeaseLeasesRequest, LeaseRevokeRequest, LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
    PutRequest, WatchCreateRequest,
};

use crate::{QUORATE, assert_refused, on_both_backends};

async fn lease_with_keys(client: &Client, ttl: i64, keys: &[&str]) -> i64 {
    let lease = client.grant(ttl).await.unwrap();
    for key in keys {
        client.kv().put(PutRequest { lease, ..put(key, "v") }).await.unwrap();
    }
    lease
}

async fn time_to_live(client: &Client, id: i64) -> Result<LeaseTimeToLiveResponse, Status> {
    let request = LeaseTimeToLiveRequest { id, keys: true };
    Ok(client.lease().lease_time_to_live(request).await?.into_inner())
}

async fn renew(client: &Client, id: i64) -> Result<i64, Status> {
    Ok(client.open_keep_alive(id).await?.next().await?.ttl)
}

async fn is_gone(client: &Client, key: &str) -> bool {
    matches!(client.get(key).await, Ok(None))
}

#[tokio::test]
async fn expiry_deletes_all_keys_in_one_revision_and_never_early() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let client = cluster[cluster.follower().await].client();
    let before_the_grant = Instant::now();
    let lease = lease_with_keys(&client, 7, &["k/b", "k/a"]).await;
    let from_now = WatchCreateRequest { start_revision: 4, ..watch_prefix("k/") };
    let mut watch = client.open_watch(from_now).await.unwrap();
    assert!(watch.next().await.unwrap().created);

    let deleted = watch.next().await.unwrap().events.into_iter().map(|event| event.kv.unwrap());
    assert!(before_the_grant.elapsed() >= Duration::from_secs(7));
    let deleted: Vec<_> = deleted.map(|kv| (kv.key, kv.mod_revision, kv.version)).collect();
    assert_eq!(deleted, [("k/a".into(), 4, 0), ("k/b".into(), 4, 0)]);
    assert_eq!(time_to_live(&client, lease).await.unwrap().ttl, -1);
    assert_eq!(renew(&client, lease).await.unwrap(), 0);
    let revoked = client.lease().lease_revoke(LeaseRevokeRequest { id: lease }).await;
    assert_refused(revoked, error::LEASE_NOT_FOUND);
    assert_eq!(cluster.assert_converges().await, 4);
}

#[tokio::test]
async fn a_follower_keeps_a_lease_alive_across_a_failover() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let leader = cluster.leader().await;
    let client = cluster[(leader + 1) % 3].client();
    // Were it not renewed, the kept lease would be the first to expire.
    let kept = lease_with_keys(&client, 7, &["kept"]).await;
    lease_with_keys(&client, 8, &["abandoned"]).await;
    assert_eq!(renew(&client, kept).await.unwrap(), 7);

    cluster[leader].kill();
    eventually("the abandoned lease to expire", async || {
        assert_ne!(renew(&client, kept).await.ok(), Some(0), "the kept lease expired");
        is_gone(&client, "abandoned").await
    })
    .await;
    let left = time_to_live(&client, kept).await.unwrap();
    assert_eq!((left.granted_ttl, left.keys), (7, vec!["kept".into()]));
}

on_both_backends!(leases_survive_a_restart_and_still_expire);
async fn leases_survive_a_restart_and_still_expire(backend: &str) {
    let mut cluster = Cluster::of(QUORATE).flags([backend, "--snapshot-count=2"]).start().await;
    let long = lease_with_keys(&cluster[0].client(), 1000, &["long"]).await;
    lease_with_keys(&cluster[1].client(), 6, &["short"]).await;
    cluster.kill();
    cluster.start().await;

    for client in cluster.iter().map(|node| node.client()) {
        eventually("the short lease to expire", async || is_gone(&client, "short").await).await;
        let left =
            eventually_ok("a time to live", async || time_to_live(&client, long).await).await;
        assert!((1..=1002).contains(&left.ttl), "{left:?}");
        assert_eq!((left.granted_ttl, left.keys), (1000, vec!["long".into()]));
        let listed = client.lease().lease_leases(LeaseLeasesRequest {}).await.unwrap().into_inner();
        assert_eq!(listed.leases.iter().map(|lease| lease.id).collect::<Vec<_>>(), [long]);
    }
    cluster[2].client().lease().lease_revoke(LeaseRevokeRequest { id: long }).await.unwrap();
    assert!(is_gone(&cluster[0].client(), "long").await);
    cluster.assert_converges().await;
}
