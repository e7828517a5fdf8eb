//! v2 watches and expiry.

use quorate_harness::request::get_prefix;
use quorate_harness::{Cluster, Node};
use serde_json::Value;

use crate::{Keys, QUORATE};

fn brief(event: &Value) -> String {
    format!("{} {}", event["action"].as_str().unwrap(), event["node"]["key"].as_str().unwrap())
}

#[tokio::test]
async fn every_member_tells_the_same_events_live_and_after_a_restart() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let keys = Keys::of(&cluster[0]);
    let mut live = Keys::of(&cluster[1]).watch("/w?recursive=true&stream=true&").await;
    assert_eq!(live.headers["x-etcd-index"], "1");
    let requests = [
        (true, "PUT /w/a/b?value=1&ttl=900"),
        (false, "PUT /w/a/b?refresh=true&ttl=900"),
        (false, "PUT /w/_hidden/c"),
        (false, "PUT /w-other"),
        (true, "PUT /w/a/b?value=2&prevExist=true"),
        (true, "PUT /w/a/b?value=3&prevValue=2&ttl=900"),
        (true, "DELETE /w/a/b"),
        (true, "POST /w/a?value=4"),
        (true, "PUT /w/c?prevExist=false&value=5"),
        (true, "DELETE /w/c?prevValue=5"),
        (true, "PUT /w/e?dir=true"),
        (true, "DELETE /w/a?recursive=true"),
        (true, "DELETE /w?recursive=true"),
        (true, "PUT /w"),
    ];
    let mut events = Vec::new();
    for (is_news, request) in requests {
        let reply = keys.ok(request).await;
        if is_news {
            assert_eq!(live.next().await, reply, "{request}");
            events.push(reply);
        }
    }
    cluster[2].restart().await;
    let (late, mut index) = (Keys::of(&cluster[2]), 1);
    for event in events {
        let mut once = late.watch(&format!("/w?recursive=true&waitIndex={index}&")).await;
        assert_eq!(once.next().await, event);
        assert_eq!(once.try_next().await, None);
        index = event["node"]["modifiedIndex"].as_i64().unwrap() + 1;
    }
}

#[tokio::test]
async fn a_plain_watch_hears_of_its_key_and_of_a_directory_that_takes_it_along() {
    let node = Node::single(QUORATE, &[]).await;
    let keys = Keys::of(&node);
    let mut of_dir = keys.watch("/a/b?").await;
    let mut of_key = keys.watch("/a/b/_c?stream=true&").await;
    let mut from_later = keys.watch("/a/b/_c?waitIndex=3&").await;
    let set = keys.ok("PUT /a/b/_c").await;
    let deletion = keys.ok("DELETE /a?recursive=true").await;
    assert_eq!(of_key.next().await, set);
    for watch in [&mut of_dir, &mut of_key, &mut from_later] {
        assert_eq!(watch.next().await, deletion);
    }
}

#[tokio::test]
async fn a_watch_from_compacted_history_gets_error_401() {
    let node = Node::single(QUORATE, &[]).await;
    let keys = Keys::of(&node);
    for value in 2..=6 {
        keys.ok(&format!("PUT /a?value={value}")).await;
    }
    node.client().compact(4).await.unwrap();
    for index in [1, 4] {
        let expected = format!("400 401 the requested history has been cleared [5/{index}]");
        assert_eq!(keys.refused(&format!("GET /a?wait=true&waitIndex={index}")).await, expected);
    }
    assert_eq!(keys.send("GET /a?wait=true&waitIndex=2").await.json()["index"], 6);
    assert_eq!(keys.ok("GET /a?wait=true&waitIndex=5").await["prevNode"]["value"], "4");
}

#[tokio::test]
async fn expiry_deletes_a_directory_whole_even_after_its_leader_has_died() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let keys = Keys::of(&cluster[follower]);
    let mut all = keys.watch("/?recursive=true&stream=true&").await;
    for request in ["PUT /kept?dir=true&ttl=900", "PUT /d/e/f?ttl=900", "PUT /brief?value=v&ttl=0"]
    {
        keys.ok(request).await;
        all.next().await;
    }
    let expiry = all.next().await;
    assert_eq!((&*brief(&expiry), &expiry["prevNode"]["value"]), ("expire /brief", &"v".into()));

    let mut of_child = keys.watch("/d/e/f?").await;
    Keys::of(&cluster[leader]).ok("PUT /d?prevExist=true&ttl=2").await;
    cluster[leader].kill();
    assert_eq!(brief(&all.next().await), "update /d");
    let expiry = all.next().await;
    assert_eq!((&*brief(&expiry), &expiry["node"]["dir"]), ("expire /d", &true.into()));
    assert_eq!(of_child.next().await, expiry);
    let left = cluster.client(follower).range(get_prefix("__v2__/")).await.unwrap().kvs;
    assert!(left.len() == 3 && left.iter().all(|kv| kv.key.ends_with(b"/kept/")), "{left:?}");
}
