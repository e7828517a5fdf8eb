use quorate_harness::{Cluster, Node};
use serde_json::{Value, json};

use crate::*;

fn inspect(node: &Node, target: &str) -> Value {
    let output = quorate(node.dir(), &["inspect", "--write-out=json", target]);
    let report: Value =
        serde_json::from_str(output.as_ref().unwrap_or_else(|output| output)).unwrap();
    assert_eq!(report["integrity"]["ok"], output.is_ok());
    report
}

#[tokio::test]
async fn it_tells_what_takes_the_space_and_changes_nothing() {
    for backend in BACKENDS {
        let mut node = Node::single(QUORATE, &[backend]).await;
        let (client, id) = (node.client(), format!("{:x}", node.id().await));
        client.put("/registry/secrets/default/tls", [b'x'; 5000]).await.unwrap();
        for _ in 0..3 {
            client.put("/registry/leases/node-1", "Vermilion").await.unwrap();
        }
        save(&node, "backup.db").unwrap();
        assert!(quorate(node.dir(), &["inspect", "data"]).unwrap_err().contains("in use"));
        node.kill();

        let before = contents(&node.data_dir);
        for target in ["data", "backup.db"] {
            let data = &inspect(&node, target)["data"];
            assert_eq!([&data["revision"], &data["keys"]], [5, 2]);
            assert_eq!([&data["members"][0]["id"], &data["members"][0]["name"]], [&*id, "solo"]);
            assert_eq!(data["prefixesByBytes"][0]["prefix"], "/registry/secrets/");
            assert_eq!(data["prefixesByBytes"][0]["historyBytes"], 0);
            let busiest = &data["prefixesByRevisions"][0];
            assert_eq!(
                json!([busiest["prefix"], busiest["keys"], busiest["revisions"]]),
                json!(["/registry/leases/", 1, 3])
            );
        }
        let tables = quorate(node.dir(), &["inspect", "data"]).unwrap();
        assert!(tables.contains(&id) && tables.contains("/registry/secrets/"), "{tables}");
        assert!(contents(&node.data_dir) == before);

        damage(&node.data_dir.join("member/wal"), "Vermilion");
        let problem = &inspect(&node, "data")["integrity"]["problem"];
        assert!(problem.as_str().unwrap().contains(".wal is damaged at byte"), "{problem}");
    }
}

#[tokio::test]
async fn it_lists_a_key_of_any_length() {
    let mut node = Node::single(QUORATE, &[]).await;
    let key = "k".repeat(70_000);
    node.client().put(&key, "").await.unwrap();
    node.kill();
    assert!(quorate(node.dir(), &["inspect", "data"]).unwrap().contains(&key));
}

#[tokio::test]
async fn it_tells_which_survivor_is_freshest() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let (leader, stale) = (cluster.leader().await, cluster.follower().await);
    cluster[stale].kill();
    let revision = cluster[leader].client().put("color", "teal").await.unwrap();
    cluster.kill();

    let [fresh, stale] = [leader, stale].map(|index| inspect(&cluster[index], "data"));
    let position = |report: &Value| {
        ["lastTerm", "lastIndex"].map(|name| report["log"][name].as_u64().unwrap())
    };
    assert!(position(&fresh) > position(&stale));
    assert_eq!([&fresh["data"]["revision"], &stale["data"]["revision"]], [revision, revision - 1]);
    assert_eq!(fresh["clusterId"], stale["clusterId"]);
}
