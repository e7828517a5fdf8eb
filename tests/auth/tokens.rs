//! Logging in, and the life of a token.

use std::time::Duration;

use futures_util::future::join_all;
use quorate_harness::request::{create_watch, watch_prefix};
use quorate_harness::{Client, eventually_ok};
use quorate_proto::authpb::UserAddOptions;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::{Code, RpcError, error};

use crate::setup::*;

#[tokio::test]
async fn a_stream_that_outlives_its_token_keeps_its_watches_but_gets_no_more() {
    let mut cluster = members(1).flag("--auth-token-ttl=1").start().await;
    enable_auth(&mut cluster).await;
    let client = cluster[0].client();
    // On a busy machine the token may run out even before its first use.
    let watch = eventually_ok("a watch", async || {
        let ann = client.login("ann", "ann").await.unwrap();
        let mut watch = ann.open_watch(watch_prefix("team/")).await.unwrap();
        let created = watch.next().await.unwrap();
        if created.canceled { Err(created) } else { Ok(watch) }
    });
    let watch = &mut watch.await;
    tokio::time::sleep(Duration::from_millis(2100)).await;

    watch.send(create_watch(watch_prefix("team/")));
    let refused = watch.next().await.unwrap();
    assert_eq!((refused.created, refused.canceled, refused.watch_id), (true, true, -1));
    assert_eq!(refused.cancel_reason, cancel_reason(&error::INVALID_AUTH_TOKEN));

    eventually_ok("a put", async || client.login("ann", "ann").await?.put("team/a", "1").await)
        .await;
    assert_eq!(watch.next().await.unwrap().events.len(), 1);
}

#[tokio::test]
async fn a_jwt_is_old_after_any_change_and_dead_after_a_new_password() {
    let mut cluster = start_with_jwt(members(1)).await;
    let root = enable_auth(&mut cluster).await;
    add_user(&root, "carol").await;
    assert_refused(root.put("a", "1").await, &error::AUTH_OLD_REVISION);
    root.login("root", "root").await.unwrap().put("a", "1").await.unwrap();

    change_password(&root, "root", "new").await;
    assert_refused(
        root.auth().user_list(pb::AuthUserListRequest {}).await,
        &error::AUTH_OLD_REVISION,
    );
    assert_refused(root.authenticate("root", "root").await, &error::AUTH_FAILED);
}

#[tokio::test]
async fn a_new_token_or_grant_works_at_once_on_every_member() {
    let mut cluster = members(3).calm().start().await;
    let root = enable_auth(&mut cluster).await;
    let clients: Vec<_> = cluster.iter().map(|node| node.client()).collect();
    for round in 0..12 {
        let token = clients[round % 3].authenticate("ann", "ann").await.unwrap();
        let puts =
            clients.iter().map(async |it| it.with_token(&token).put("team/a", "").await.unwrap());
        join_all(puts).await;

        revoke_team_prefix(&root).await;
        let ann = clients[round % 3].with_token(&token);
        assert_refused(ann.get("team/a").await, &error::PERMISSION_DENIED);
        grant_prefix(&root, "team/").await;
        ann.put("team/a", "").await.unwrap();
    }
    // An index that the log will never reach is no reason to wait.
    let from_the_future = clients[1].with_token(&format!("guess.{}", u64::MAX));
    assert_refused(from_the_future.put("team/a", "").await, &error::INVALID_AUTH_TOKEN);
}

#[tokio::test]
async fn no_login_with_the_old_password_survives_a_change() {
    let mut cluster = members(1).start().await;
    let root = enable_auth(&mut cluster).await;
    let log_in_until_refused = async |client: Client| {
        let mut last = None;
        loop {
            match client.authenticate("ann", "ann").await {
                Ok(token) => last = Some(token),
                refused => break (assert_refused(refused, &error::AUTH_FAILED), last).1,
            }
        }
    };
    let logins = join_all((0..16).map(|_| log_in_until_refused(cluster[0].client())));
    let change = async {
        let token = token(&cluster, "ann").await;
        change_password(&root, "ann", "new").await;
        token
    };
    let (tokens, earlier) = tokio::join!(logins, change);
    for token in tokens.into_iter().flatten().chain([earlier]) {
        assert_refused(root.with_token(&token).get("team/a").await, &error::INVALID_AUTH_TOKEN);
    }
}

#[tokio::test]
async fn logins_that_never_finish_hold_up_nothing_else() {
    let mut cluster = members(1).start().await;
    let root = enable_auth(&mut cluster).await;
    // At this cost one check takes hours.
    let hash = format!("$2a$30${}", ".".repeat(53));
    let change = pb::AuthUserChangePasswordRequest {
        name: "bob".into(),
        hashed_password: base64::Engine::encode(&base64::prelude::BASE64_STANDARD, hash),
        ..Default::default()
    };
    root.auth().user_change_password(change).await.unwrap();
    let work = async {
        for _ in 0..20 {
            root.put("a", "1").await.unwrap();
            root.get("a").await.unwrap();
        }
    };
    tokio::select! {
        biased;
        ended = futures_util::future::select_all((0..64).map(|_| Box::pin(root.authenticate("bob", "bob")))) => {
            panic!("a login ended: {:?}", ended.0)
        }
        () = work => {}
    }
}

#[tokio::test]
async fn logins_are_refused_as_etcd_refuses_them() {
    let mut cluster = members(1).start().await;
    assert_refused(cluster[0].client().authenticate("ann", "ann").await, &error::AUTH_NOT_ENABLED);
    cluster[0].client().with_token("ignored while auth is off").put("a", "1").await.unwrap();
    let root = enable_auth(&mut cluster).await;
    assert_refused(root.authenticate("nobody", "ann").await, &error::AUTH_FAILED);

    let options = Some(UserAddOptions { no_password: true });
    let user = pb::AuthUserAddRequest { name: "robot".into(), options, ..Default::default() };
    root.auth().user_add(user).await.unwrap();
    let text = "auth: authentication failed, password was given for no password user";
    assert_refused(root.authenticate("robot", "").await, &RpcError::new(Code::Unknown, text));

    let user =
        pb::AuthUserAddRequest { name: "x".into(), password: "p".repeat(73), ..Default::default() };
    let too_long = RpcError::new(Code::Unknown, "bcrypt: password length exceeds 72 bytes");
    assert_refused(root.auth().user_add(user).await, &too_long);

    let bearer = format!("Bearer {}", token(&cluster, "ann").await);
    cluster[0].client().with_metadata("authorization", &bearer).put("team/a", "1").await.unwrap();
}

#[tokio::test]
async fn the_log_names_a_denial_and_no_file_holds_a_password() {
    let mut cluster = members(1).start().await;
    let root = enable_auth(&mut cluster).await;
    change_password(&root, "bob", "open sesame").await;
    let token = root.authenticate("bob", "open sesame").await.unwrap();
    let denied =
        root.with_token(&token).range(quorate_harness::request::get_prefix("team\n/")).await;
    assert_refused(denied, &error::PERMISSION_DENIED);

    let line = cluster[0].process().wait_for_log("request denied").await;
    for part in ["bob", "Range", "team\\", "n/", "n0"] {
        assert!(line.contains(part), "{part} is not in {line}");
    }
    let log = cluster[0].log();
    assert!(!log.contains("sesame") && !log.contains(&token[..16]), "{log}");
    for segment in std::fs::read_dir(cluster[0].data_dir.join("member/wal")).unwrap() {
        let mut start = Vec::new();
        let file = std::fs::File::open(segment.unwrap().path()).unwrap();
        std::io::copy(&mut std::io::Read::take(file, 1 << 18), &mut start).unwrap();
        assert!(!start.windows(6).any(|window| window == b"sesame"));
    }
}
