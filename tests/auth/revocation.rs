//! What is taken away is gone on every member: for open streams, after restarts and snapshots.

use quorate_harness::request::{self, watch_prefix};
use quorate_harness::{Client, Cluster, Duplex};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::{RpcError, error};

use crate::setup::*;

type Watch = Duplex<pb::WatchRequest, pb::WatchResponse>;

async fn watch_team(client: &Client) -> Watch {
    let mut watch = client.open_watch(watch_prefix("team/")).await.unwrap();
    let created = watch.next().await.unwrap();
    assert!(created.created && !created.canceled, "{created:?}");
    watch
}

async fn assert_cancelled(watch: &mut Watch, error: &RpcError) {
    let reply = watch.next().await.unwrap();
    assert_eq!((reply.canceled, reply.watch_id, reply.events.len()), (true, 0, 0), "{reply:?}");
    assert_eq!(reply.cancel_reason, cancel_reason(error));
}

/// Lets `ann` work on every member, makes a change, and expects her to be shut out with `error`.
async fn assert_shuts_out(cluster: &Cluster, change: impl Future<Output = ()>, error: RpcError) {
    let (root, token) = (cluster.client(0), token(cluster, "ann").await);
    let mut sessions = Vec::new();
    for ann in cluster.iter().map(|node| node.client().with_token(&token)) {
        ann.get("team/a").await.unwrap();
        sessions.push((watch_team(&ann).await, ann));
    }
    // A change that does not concern her leaves her watches alone.
    change_password(&root, "bob", "bob").await;
    root.put("team/a", "shared").await.unwrap();
    for (watch, _) in &mut sessions {
        assert_eq!(watch.next().await.unwrap().events.len(), 1);
    }

    change.await;
    root.put("team/a", "private").await.unwrap();
    for (watch, ann) in &mut sessions {
        assert_refused(ann.get("team/a").await, &error);
        assert_refused(ann.put("team/a", "").await, &error);
        assert_cancelled(watch, &error).await;
    }
}

#[tokio::test]
async fn a_revoked_permission_changed_password_or_deleted_user_ends_all_access() {
    let mut cluster = members(3).calm().start().await;
    let root = enable_auth(&mut cluster).await;
    assert_shuts_out(&cluster, revoke_team_prefix(&root), error::PERMISSION_DENIED).await;
    grant_prefix(&root, "team/").await;
    assert_shuts_out(&cluster, change_password(&root, "ann", "ann"), error::INVALID_AUTH_TOKEN)
        .await;
    assert_shuts_out(&cluster, delete_user(&root, "ann"), error::INVALID_AUTH_TOKEN).await;
}

#[tokio::test]
async fn an_open_keep_alive_stream_loses_a_revoked_permission() {
    let mut cluster = members(1).start().await;
    let root = enable_auth(&mut cluster).await;
    let ann = root.login("ann", "ann").await.unwrap();
    let lease = ann.grant(600).await.unwrap();
    ann.kv().put(pb::PutRequest { lease, ..request::put("team/a", "") }).await.unwrap();
    let mut renewals = ann.open_keep_alive(lease).await.unwrap();
    assert_eq!(renewals.next().await.unwrap().ttl, 600);
    revoke_team_prefix(&root).await;
    renewals.send(pb::LeaseKeepAliveRequest { id: lease });
    assert_refused(renewals.next().await, &error::PERMISSION_DENIED);
}

#[tokio::test]
async fn a_lease_with_keys_still_expires() {
    let mut cluster = members(1).start().await;
    let root = enable_auth(&mut cluster).await;
    let mut watch = watch_team(&root).await;
    quorate_harness::eventually_ok("a leased key", async || {
        let lease = root.grant(1).await?;
        root.kv().put(pb::PutRequest { lease, ..request::put("team/a", "") }).await
    })
    .await;
    let mut events = 0;
    while events < 2 {
        events += watch.next().await.unwrap().events.len();
    }
    assert_eq!(root.get("team/a").await.unwrap(), None);
}

#[tokio::test]
async fn switching_auth_on_ends_anonymous_watches_and_off_ends_tokens() {
    let mut cluster = members(1).start().await;
    let anonymous = cluster[0].client();
    let mut watch = watch_team(&anonymous).await;
    let root = enable_auth(&mut cluster).await;
    assert_cancelled(&mut watch, &error::USER_EMPTY).await;

    let mut watch = watch_team(&root).await;
    root.auth().auth_disable(pb::AuthDisableRequest {}).await.unwrap();
    anonymous.put("team/a", "1").await.unwrap();
    assert_eq!(watch.next().await.unwrap().events.len(), 1);
    anonymous.auth().auth_enable(pb::AuthEnableRequest {}).await.unwrap();
    assert_cancelled(&mut watch, &error::USER_EMPTY).await;
    assert_refused(root.get("a").await, &error::INVALID_AUTH_TOKEN);
}

async fn assert_enforces_the_setup(client: &Client) {
    assert_refused(client.get("team/a").await, &error::USER_EMPTY);
    let ann = client.login("ann", "ann").await.unwrap();
    ann.put("team/a", "1").await.unwrap();
    assert_refused(ann.put("other", "1").await, &error::PERMISSION_DENIED);
}

#[tokio::test]
async fn users_and_roles_survive_a_crash_and_a_clean_stop() {
    let mut cluster = members(1).start().await;
    let root = enable_auth(&mut cluster).await;
    let status =
        async || root.auth().auth_status(pb::AuthStatusRequest {}).await.unwrap().into_inner();
    let revision = status().await.auth_revision;
    cluster[0].restart().await;
    assert_enforces_the_setup(&cluster[0].client()).await;
    cluster[0].stop().await;
    cluster[0].start().await;
    let client = cluster[0].client();
    assert_enforces_the_setup(&client).await;
    let status = client.auth().auth_status(pb::AuthStatusRequest {}).await.unwrap().into_inner();
    assert_eq!((status.enabled, status.auth_revision), (true, revision));
}

#[tokio::test]
async fn a_change_that_arrives_in_a_snapshot_ends_tokens_and_watches() {
    let flags = ["--snapshot-count=10", "--snapshot-catchup-entries=5"];
    let mut cluster = members(3).flags(flags).start().await;
    enable_auth(&mut cluster).await;
    let behind = cluster.follower().await;
    let leader = (behind + 1) % cluster.len();
    let root = cluster.client(leader);
    let ann = cluster[behind].client().login("ann", "ann").await.unwrap();
    let mut watch = watch_team(&ann).await;

    cluster[behind].pause();
    // A new leader sends a follower no more entries until it answers, so none wait in a buffer.
    cluster.move_leader_to(leader).await;
    change_password(&root, "ann", "ann").await;
    // The leader keeps its log for a follower that it still hears.
    cluster[leader].wait_for_log("lost the stream from a peer").await;
    for _ in 0..40 {
        root.put("team/a", "private").await.unwrap();
    }
    cluster[behind].resume();

    assert_cancelled(&mut watch, &error::INVALID_AUTH_TOKEN).await;
    cluster[behind].process().wait_for_log("installing a snapshot").await;
    assert_refused(ann.get("team/a").await, &error::INVALID_AUTH_TOKEN);
    assert_enforces_the_setup(&cluster[behind].client()).await;
}
