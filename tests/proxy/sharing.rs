//! What many clients of one proxy cost a member.

use futures_util::future::join_all;
use quorate_harness::{Client, Cluster, Node, eventually, request};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    AuthUserChangePasswordRequest, WatchProgressRequest, WatchRequest,
};

use crate::{QUORATE, WatchStream, member_behind, revisions_until, start_proxy};

const WATCHERS: &str = "etcd_debugging_mvcc_watcher_total";
const SHARING: &str = "quorate_proxy_sharing_watches";

async fn expect(node: &Node, metric: &str, value: usize) {
    let line = format!("\n{metric} {value}\n");
    eventually(&line, async || node.http().get("/metrics").await.text().contains(&line)).await;
}

async fn watch(client: Client) -> WatchStream {
    let mut watch = client.open_watch(request::watch_prefix("k")).await.unwrap();
    let reply = watch.next().await.unwrap();
    assert!(reply.created && !reply.canceled, "{reply:?}");
    watch
}

#[tokio::test]
async fn equal_watches_are_one_on_the_member_and_outlive_it() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let behind = member_behind(&proxy, &cluster).await;
    let other = (behind + 1) % cluster.len();
    cluster.move_leader_to(other).await;
    let mut watches = join_all((0..20).map(|_| watch(proxy.client()))).await;
    expect(&cluster[behind], WATCHERS, 1).await;
    expect(&proxy, SHARING, 20).await;
    expect(&proxy, "etcd_server_has_leader", 1).await;

    let (client, mut revisions) = (cluster.client(other), Vec::new());
    for round in 0..40 {
        if round == 20 {
            cluster[behind].kill();
        }
        revisions.push(client.put("k", "").await.unwrap());
    }
    for watch in &mut watches {
        assert_eq!(revisions_until(watch, revisions[39]).await, revisions);
    }
    client.put("k", "").await.unwrap();
    expect(&proxy, SHARING, 20).await;
    drop(watches);
    expect(&proxy, SHARING, 0).await;
    expect(&cluster[member_behind(&proxy, &cluster).await], WATCHERS, 0).await;
    cluster.kill();
    expect(&proxy, "etcd_server_has_leader", 0).await;
}

#[tokio::test]
async fn a_stalled_client_holds_up_nobody_and_misses_nothing() {
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let (mut quick, mut stalled) = (watch(proxy.client()).await, watch(proxy.client()).await);
    expect(&proxy, SHARING, 2).await;
    let (client, mut revisions) = (cluster.client(0), Vec::new());
    for _ in 0..24 {
        let revision = client.put("k", vec![7; 1 << 20]).await.unwrap();
        assert_eq!(revisions_until(&mut quick, revision).await, [revision]);
        revisions.push(revision);
    }
    assert_eq!(revisions_until(&mut stalled, revisions[23]).await, revisions);
    let sent = "etcd_debugging_mvcc_events_total";
    let metrics = cluster[0].http().get("/metrics").await.text();
    let sent = metrics.lines().find_map(|line| line.strip_prefix(sent)).unwrap().trim();
    assert!(sent.parse::<usize>().unwrap() > 24, "the stalled client never had its own watch");
}

#[tokio::test]
async fn an_idle_shared_watch_gets_its_progress_after_a_compaction() {
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let (mut asking, _other) = (watch(proxy.client()).await, watch(proxy.client()).await);
    expect(&proxy, SHARING, 2).await;
    let (client, mut latest) = (cluster.client(0), 0);
    for _ in 0..5 {
        latest = client.put("elsewhere", "").await.unwrap();
    }
    client.compact(latest).await.unwrap();
    let progress = RequestUnion::ProgressRequest(WatchProgressRequest {});
    asking.send(WatchRequest { request_union: Some(progress) });
    let reply = asking.next().await.unwrap();
    assert_eq!((reply.watch_id, reply.header.unwrap().revision), (-1, latest));
    let next = client.put("k", "").await.unwrap();
    assert_eq!(revisions_until(&mut asking, next).await, [next]);
}

#[tokio::test]
async fn a_users_logins_share_and_end_with_their_password() {
    let cluster = Cluster::of(QUORATE).size(1).flag("--bcrypt-cost=4").start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    proxy.client().enable_auth("old").await.unwrap();
    let login = async || proxy.client().login("root", "old").await.unwrap();
    let mut watches = [watch(login().await).await, watch(login().await).await];
    expect(&proxy, SHARING, 2).await;
    let mut stranger = proxy.client().open_watch(request::watch_prefix("k")).await.unwrap();
    assert!(stranger.next().await.unwrap().canceled);

    let (name, password) = ("root".into(), "new".into());
    let change = AuthUserChangePasswordRequest { name, password, ..Default::default() };
    login().await.auth().user_change_password(change).await.unwrap();
    for watch in &mut watches {
        let reply = watch.next().await.unwrap();
        assert!(reply.canceled && !reply.created && !reply.cancel_reason.is_empty(), "{reply:?}");
        assert_eq!(reply.watch_id, 0);
    }
}

#[tokio::test]
async fn a_members_limit_on_streams_holds_up_no_call() {
    let cluster = Cluster::of(QUORATE).size(1).flag("--max-concurrent-streams=8").start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let mut watches = join_all((0..40).map(|_| watch(proxy.client()))).await;
    let puts = join_all((0..40).map(async |_| proxy.client().put("k", "").await.unwrap())).await;
    for watch in &mut watches {
        assert_eq!(revisions_until(watch, *puts.iter().max().unwrap()).await.len(), 40);
    }
    assert!(!proxy.log().contains("a member has failed"));
}
