//! No admin call, and no single member, costs a healthy majority its service.

use futures_util::future::join_all;
use quorate_harness::{Client, Cluster, Status, eventually, eventually_ok, free_port};
use quorate_proto::error;
use quorate_proto::etcdserverpb::downgrade_request::DowngradeAction;
use quorate_proto::etcdserverpb::{
    AuthUserAddRequest, AuthUserChangePasswordRequest, DowngradeRequest, MemberAddRequest,
    MemberRemoveRequest,
};

use crate::{failed_start, members, read, store};

async fn add(client: &Client, url: String) -> Result<(), Status> {
    let request = MemberAddRequest { peer_ur_ls: vec![url], is_learner: false };
    client.cluster().member_add(request).await.map(drop)
}

fn unused_url() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

/// Until then, a member refuses nearly every change.
async fn wait_until_steady(cluster: &Cluster) {
    for client in cluster.iter().map(|node| node.client()) {
        eventually("steady connections", async || {
            let refusal = add(&client, cluster[0].peer_url.clone()).await.unwrap_err();
            refusal.message() == error::PEER_URL_EXISTS.message
        })
        .await;
    }
}

#[tokio::test]
async fn additions_that_arrive_together_are_judged_one_after_another() {
    let try_through = async |callers: [usize; 6]| {
        let cluster = members().start().await;
        wait_until_steady(&cluster).await;
        let clients = callers.map(|member| cluster.client(member));
        join_all(clients.iter().map(|client| client.status())).await;
        let outcomes = join_all(clients.iter().map(|client| add(client, unused_url()))).await;

        let refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        let refusals: Vec<_> = refusals.map(Status::message).collect();
        assert_eq!(refusals, [&*error::MEMBER_NOT_ENOUGH_STARTED.message; 4]);
        store(&clients[0], "color", "teal").await;
        assert_eq!(clients[0].members().await.unwrap().len(), 5);
    };
    tokio::join!(try_through([0; 6]), try_through([0, 1, 2, 0, 1, 2]));
}

#[tokio::test]
async fn removals_that_arrive_together_leave_a_working_majority() {
    let mut cluster = members().size(5).start().await;
    cluster.move_leader_to(0).await;
    wait_until_steady(&cluster).await;
    let ids = join_all(cluster.iter().map(|node| node.id())).await;
    cluster[4].kill();
    for member in 0..4 {
        cluster[member].wait_for_log("lost the stream from a peer").await;
    }
    let remove = async |(caller, target): (usize, usize)| {
        let request = MemberRemoveRequest { id: ids[target] };
        cluster.client(caller).cluster().member_remove(request).await
    };
    join_all([(0, 1), (1, 2), (2, 3)].map(remove)).await;

    store(&cluster.client(0), "color", "teal").await;
    assert!((3..5).contains(&cluster.client(0).members().await.unwrap().len()));
}

#[tokio::test]
async fn the_leader_lets_through_a_change_from_a_member_whose_check_is_off() {
    let mut cluster = members().build();
    cluster[1].set_flag("--strict-reconfig-check", false);
    cluster.start().await;
    cluster.move_leader_to(0).await;
    wait_until_steady(&cluster).await;
    cluster[2].kill();
    cluster[0].wait_for_log("lost the stream from a peer").await;
    let refusal = add(&cluster.client(0), unused_url()).await.unwrap_err();
    assert_eq!(refusal.message(), error::UNHEALTHY.message);
    add(&cluster.client(1), unused_url()).await.unwrap();
}

#[tokio::test]
async fn a_leftover_force_new_cluster_is_refused_even_on_the_last_leader() {
    let mut cluster = members().start().await;
    store(&cluster.client(0), "color", "teal").await;
    let leader = cluster.leader().await;
    cluster[leader].kill();
    cluster[leader].set_flag("--force-new-cluster", true);
    let log = failed_start(&mut cluster[leader]).await;
    assert!(log.contains("--force-new-cluster is refused") && log.contains("remove the flag"));

    cluster[leader].set_flag("--force-new-cluster", false);
    cluster[leader].start().await;
    assert_eq!(cluster.client(leader).members().await.unwrap().len(), 3);
    assert!(cluster.iter_mut().all(|node| node.is_running()));
    cluster.assert_converges().await;
}

#[tokio::test]
async fn a_leftover_force_new_cluster_is_refused_when_all_restart_together() {
    let mut cluster = members().calm().start().await;
    cluster.kill();
    cluster[0].set_flag("--force-new-cluster", true);
    cluster[0].spawn().wait_for_log("--force-new-cluster first waits").await;
    for member in 1..3 {
        cluster[member].spawn();
    }
    assert_eq!(cluster[0].wait_for_exit().await.code(), Some(1));
    assert!(cluster[0].log().contains("--force-new-cluster is refused"));
}

#[tokio::test]
async fn a_minority_that_was_dropped_by_force_stops_and_revives_nothing() {
    let mut cluster = members().start().await;
    cluster[2].kill();
    cluster[0].kill();
    cluster[0].set_flag("--force-new-cluster", true);
    cluster[0].start().await;
    assert!(cluster[1].wait_for_exit().await.success());

    cluster[0].kill();
    cluster[2].spawn();
    let note = cluster[1].data_dir.join("member/notes/dropped");
    assert!(failed_start(&mut cluster[1]).await.contains(note.to_str().unwrap()));
    std::fs::remove_file(note).unwrap();
    cluster[1].start().await;
    assert_eq!(cluster.client(1).members().await.unwrap().len(), 3);
}

#[tokio::test]
async fn members_that_were_dropped_by_force_while_they_were_down_go_on_without_that_one() {
    let mut cluster = members().start().await;
    store(&cluster.client(0), "color", "teal").await;
    let dropped = [cluster[1].id().await, cluster[2].id().await];
    cluster.kill();
    cluster[0].set_flag("--force-new-cluster", true);
    cluster[0].start().await;
    for id in dropped {
        let is_about_it = |line: &str| line.contains(&format!("{id:x}"));
        let log = cluster[0].log();
        assert!(log.lines().filter(|it| it.contains("--force-new-cluster drops")).any(is_about_it));
    }
    store(&cluster.client(0), "color", "forced").await;

    cluster.start().await;
    cluster[1].wait_for_log("founded separately").await;
    store(&cluster.client(2), "shape", "round").await;
    assert_eq!(read(&cluster.client(1), "color").await.unwrap(), "teal");
    assert_eq!(read(&cluster.client(0), "shape").await, None);
}

#[tokio::test]
async fn two_of_three_founders_serve_users_and_downgrades() {
    let mut cluster = members().flag("--bcrypt-cost=4").build();
    for member in 0..2 {
        cluster[member].spawn();
    }
    cluster[0].wait_until_ready().await;
    let client = cluster.client(0);
    let (name, password) = (String::from("ann"), String::from("first-secret"));
    let ann = AuthUserAddRequest { name: name.clone(), password, ..Default::default() };
    client.auth().user_add(ann).await.unwrap();
    let change = AuthUserChangePasswordRequest {
        name,
        password: "second-secret".into(),
        ..Default::default()
    };
    client.auth().user_change_password(change).await.unwrap();
    let downgrade =
        DowngradeRequest { action: DowngradeAction::Enable.into(), version: "3.6".into() };
    client.maintenance().downgrade(downgrade).await.unwrap();

    cluster.start().await;
    let late = cluster.client(2);
    let users = eventually_ok("the users", async || {
        late.auth().user_list(quorate_proto::etcdserverpb::AuthUserListRequest {}).await
    })
    .await;
    assert_eq!(users.get_ref().users, ["ann"]);
    eventually("the downgrade", async || late.status().await.unwrap().version.starts_with("3.6."))
        .await;
    for segment in std::fs::read_dir(cluster[0].data_dir.join("member/wal")).unwrap() {
        let bytes = std::fs::read(segment.unwrap().path()).unwrap_or_default();
        assert!(!bytes.windows(7).any(|text| text == b"-secret"), "a password is in the log");
    }
}

#[tokio::test]
async fn a_removed_member_that_was_released_does_not_wait_for_the_others_again() {
    let mut cluster = members().size(2).flag("--strict-reconfig-check=false").start().await;
    let request = MemberRemoveRequest { id: cluster[1].id().await };
    cluster.move_leader_to(1).await;
    cluster.client(1).cluster().member_remove(request).await.unwrap();
    assert_eq!(cluster[1].wait_for_exit().await.code(), Some(0));
    store(&cluster.client(0), "color", "teal").await;

    cluster[0].kill();
    cluster[1].spawn();
    assert_eq!(cluster[1].wait_for_exit().await.code(), Some(0));
}
