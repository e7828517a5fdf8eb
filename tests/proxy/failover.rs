//! What clients see when the member behind the proxy dies.

use quorate_harness::{Cluster, Node, eventually, eventually_ok, request};
use quorate_proto::Code;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    LeaseKeepAliveRequest, MoveLeaderRequest, WatchCreateRequest, WatchProgressRequest,
    WatchRequest,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::{QUORATE, forms, member_behind, revisions_until, start_proxy};

/// Makes another member the leader, so that the loss of this one costs no election.
async fn follower_behind(proxy: &Node, cluster: &Cluster) -> (usize, usize) {
    let behind = member_behind(proxy, cluster).await;
    let other = (behind + 1) % cluster.len();
    let request = MoveLeaderRequest { target_id: cluster[other].id().await };
    // Through the proxy, which has to find the leader for this call.
    eventually_ok("a new leader", async || proxy.client().maintenance().move_leader(request).await)
        .await;
    (behind, other)
}

#[tokio::test]
async fn reads_watches_and_keep_alives_outlive_a_member() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let (behind, other) = follower_behind(&proxy, &cluster).await;
    let (client, direct) = (proxy.client(), cluster[other].client());
    let lease = client.grant(600).await.unwrap();
    let mut renewals = client.open_keep_alive(lease).await.unwrap();
    assert_eq!(renewals.next().await.unwrap().ttl, 600);
    let mut busy = client.open_watch(request::watch_prefix("k")).await.unwrap();
    let first = busy.next().await.unwrap().header.unwrap().revision + 1;

    let mut last = 0;
    for round in 0..60 {
        if round == 30 {
            cluster[behind].kill();
        }
        last = direct.put("k", "").await.unwrap();
    }
    assert_eq!(client.get("k").await.unwrap().unwrap().mod_revision, last);
    assert_eq!(revisions_until(&mut busy, last).await, Vec::from_iter(first..=last));
    renewals.send(LeaseKeepAliveRequest { id: lease });
    assert_eq!(renewals.next().await.unwrap().ttl, 600);
    drop(renewals.requests);
    assert_eq!(renewals.replies.message().await.unwrap(), None);

    // Again, with a watch that has caught up.
    cluster[behind].start().await;
    let mut idle = client.open_watch(request::watch_prefix("k")).await.unwrap();
    let serving = idle.next().await.unwrap().header.unwrap().member_id;
    for node in cluster.iter_mut() {
        if node.id().await == serving {
            node.kill();
        }
    }
    let progress = RequestUnion::ProgressRequest(WatchProgressRequest {});
    idle.send(WatchRequest { request_union: Some(progress) });
    let reply = idle.next().await.unwrap();
    assert_eq!((reply.watch_id, reply.header.unwrap().revision, reply.events.len()), (-1, last, 0));
}

#[tokio::test]
async fn a_member_that_hangs_is_left_too() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let (behind, other) = follower_behind(&proxy, &cluster).await;
    let create = WatchCreateRequest { fragment: true, ..request::watch_prefix("k") };
    let mut watch = proxy.client().open_watch(create).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    cluster[behind].pause();
    let revision = cluster[other].client().put("k", "").await.unwrap();
    let (client, http) = (proxy.client(), proxy.http());
    let (read, listing) = tokio::join!(client.get("k"), http.get("/v2/keys/"));
    assert_eq!((read.unwrap().unwrap().mod_revision, listing.status.as_u16()), (revision, 200));
    assert_eq!(revisions_until(&mut watch, revision).await, [revision]);
}

#[tokio::test]
async fn bodies_arrive_whole_and_a_hang_up_fails_no_member() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let mut proxy = start_proxy(&cluster, &[]).await;
    let (behind, other) = follower_behind(&proxy, &cluster).await;
    cluster[behind].kill();
    proxy.wait_for_log(&cluster[behind].client_url).await;
    let survivor = proxy.id().await;
    let failures = |log: String| {
        let failed = log.lines().filter(|line| line.contains("a member has failed"));
        failed.filter(|line| !line.contains(&cluster[behind].client_url)).count()
    };
    let failures_before = failures(proxy.log());

    for client in 0..10 {
        let start = match client % 3 {
            0 => "PUT /v2/keys/half HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\nvalue=ha",
            1 => "POST /v3/kv/put HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{\"key\":",
            _ => "GET /v2/keys/idle?wait=true HTTP/1.1\r\nHost: x\r\n\r\n",
        };
        let mut socket = TcpStream::connect(proxy.target().authority()).await.unwrap();
        socket.write_all(start.as_bytes()).await.unwrap();
        let (path, value) = (format!("/v2/keys/k{client}"), "v".repeat(100_000));
        assert_eq!(forms(&proxy).send("PUT", &path, format!("value={value}")).await.status, 201);
        drop(socket);
        let stored = cluster[other].http().get(&format!("{path}?quorum=true")).await;
        assert_eq!(stored.json()["node"]["value"], value);
    }
    assert_eq!(proxy.http().get("/v2/keys/half").await.status, 404);
    assert_eq!((proxy.id().await, failures(proxy.log())), (survivor, failures_before));
}

#[tokio::test]
async fn with_no_member_left_the_client_is_told_why() {
    let mut cluster = Cluster::of(QUORATE).size(1).start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let mut watch = proxy.client().open_watch(request::watch_prefix("k")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    cluster.kill();
    let url = cluster[0].client_url.clone();
    for refusal in [watch.next().await.unwrap_err(), proxy.client().put("k", "").await.unwrap_err()]
    {
        assert_eq!(refusal.code(), Code::Unavailable);
        assert!(refusal.message().contains(&url), "{refusal}");
    }
    for (verb, path) in [("GET", "/v2/keys/k"), ("POST", "/v3/watch"), ("GET", "/health")] {
        let reply = proxy.http().send(verb, path, "").await;
        assert!(reply.status == 503 && reply.text().contains("refused"), "{reply:?}");
    }
    cluster.start().await;
    eventually("a put", async || proxy.client().put("k", "").await.is_ok()).await;
}

#[tokio::test]
async fn a_stream_that_requires_a_leader_ends_without_one() {
    let mut cluster = Cluster::of(QUORATE).size(2).flag("--election-timeout=500").start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let client = proxy.client().with_metadata("hasleader", "true");
    let mut watch = client.open_watch(request::watch_prefix("k")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    cluster[0].kill();
    assert_eq!(watch.next().await.unwrap_err().message(), "etcdserver: no leader");
    assert_eq!(client.put("k", "").await.unwrap_err().message(), "etcdserver: no leader");
}
