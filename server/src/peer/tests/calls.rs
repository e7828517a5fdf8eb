use quorate_proto::RpcError;

use super::*;

#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, PeerError>) -> RpcError {
    match result {
        Err(PeerError::Refused(error)) => error,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[tokio::test]
async fn each_route_carries_its_answer() {
    let (end, client) = (End::start(1), PeerClient::new(dialer()));
    let url = &end.url;
    assert_eq!(client.members(url).await.unwrap(), (CLUSTER, end.host.members().await));
    assert_eq!(client.version(url).await.unwrap(), end.host.versions().await.unwrap());
    assert_eq!(client.renew_lease(url, 7).await.unwrap(), 60);
    let lease = client.lease_time_to_live(url, LeaseTimeToLiveRequest { id: 7, keys: true });
    let lease = lease.await.unwrap();
    assert_eq!((lease.ttl, lease.header.is_some()), (60, true));
    assert_eq!(client.hash_kv(url, CLUSTER, 5).await.unwrap(), end.host.hash_kv(5).await.unwrap());
    assert_eq!(client.promote(url, 3, Some("root.1")).await.unwrap()[0].id, 3);
    assert_eq!(client.get(url, "/downgrade/enabled").await.unwrap().body(), "true");
    assert_eq!(client.extension(url, "echo", "hi".into()).await.unwrap().unwrap(), "hi");
    assert_eq!(client.extension(url, "other", "hi".into()).await.unwrap(), None);
}

#[tokio::test]
async fn refusals_come_out_as_they_went_in() {
    let (end, client) = (End::start(1), PeerClient::new(dialer()));
    let url = &end.url;
    assert_eq!(refusal(client.renew_lease(url, 9).await), error::LEASE_NOT_FOUND);
    assert_eq!(refusal(client.hash_kv(url, CLUSTER, 4).await), error::COMPACTED);
    assert_eq!(refusal(client.hash_kv(url, CLUSTER, 6).await), error::FUTURE_REVISION);
    assert_eq!(refusal(client.hash_kv(url, CLUSTER + 1, 5).await), error::CLUSTER_ID_MISMATCH);
    for (id, token) in [(1, Some("t")), (2, Some("t")), (3, Some("t")), (4, Some("t")), (3, None)] {
        let expected = end.host.promote(id, token.map(Into::into)).await.unwrap_err();
        assert_eq!(refusal(client.promote(url, id, token).await), expected);
    }

    let Err(PeerError::NotTaken(cause)) = client.renew_lease(url, 8).await else {
        panic!("another member may lead, so this is worth a retry");
    };
    assert!(cause.contains(url.as_str()) && cause.contains("not leader"), "{cause}");
}
