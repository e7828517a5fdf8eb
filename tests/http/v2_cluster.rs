//! `/v2/members`, `/v2/machines` and `/v2/stats`.

use quorate_harness::{Cluster, free_port};
use serde_json::json;

use crate::QUORATE;

#[tokio::test]
async fn members_are_listed_counted_and_changed() {
    let cluster = Cluster::of(QUORATE).flag("--strict-reconfig-check=false").calm().start().await;
    let (leader, follower) = (&cluster[cluster.leader().await], &cluster[cluster.follower().await]);
    let [leader_id, follower_id] =
        [leader.id().await, follower.id().await].map(|id| format!("{id:x}"));
    leader.client().put("a", "1").await.unwrap();
    follower.client().get("a").await.unwrap();
    let http = follower.http();

    let described = json!({"id": leader_id, "name": leader.name, "peerURLs": [leader.peer_url], "clientURLs": [leader.client_url]});
    assert_eq!(http.get("/v2/members/leader").await.json(), described);
    assert!(
        http.get("/v2/members").await.json()["members"].as_array().unwrap().contains(&described)
    );
    let mut urls: Vec<_> = cluster.iter().map(|node| node.client_url.clone()).collect();
    urls.sort();
    assert_eq!(http.get("/v2/machines").await.text(), urls.join(", "));

    let own = http.get("/v2/stats/self").await.json();
    assert!(own["name"] == follower.name && own["state"] == "StateFollower", "{own}");
    assert!(
        own["leaderInfo"]["leader"] == leader_id && own["recvAppendRequestCnt"].as_u64() > Some(0),
        "{own}"
    );
    assert_eq!(http.get("/v2/stats/leader").await.status, 403);
    let led = leader.http().get("/v2/stats/leader").await.json();
    assert!(led["followers"][&follower_id]["counts"]["success"].as_u64() > Some(0), "{led}");

    let with_url = |url: &str| json!({"peerURLs": [url]}).to_string();
    let unused_url = || format!("http://127.0.0.1:{}", free_port());
    assert_eq!(http.post("/v2/members", with_url(&unused_url())).await.status, 415);
    let http = http.with_header("content-type", "application/json");
    for (body, status) in [
        ("{".into(), 400),
        ("{}".into(), 400),
        (with_url("nowhere"), 400),
        (with_url(&leader.peer_url), 409),
    ] {
        assert_eq!(http.post("/v2/members", body).await.status, status);
    }
    let added = http.post("/v2/members", with_url(&unused_url())).await;
    assert_eq!(added.status, 201);
    let path = format!("/v2/members/{}", added.json()["id"].as_str().unwrap());
    let moved = unused_url();
    assert_eq!(http.send("PUT", &path, with_url(&moved)).await.status, 204);
    assert!(http.get("/v2/members").await.text().contains(&moved));
    assert_eq!(http.send("DELETE", &path, "").await.status, 204);
    assert_eq!(http.send("DELETE", &path, "").await.status, 404);
}
