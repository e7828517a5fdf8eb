//! What SIGTERM does to the calls that a leader has already taken.

use futures_util::future::join_all;
use quorate_harness::{Cluster, Signal, eventually, in_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{QUORATE, metric};

#[tokio::test]
async fn writes_that_the_leader_has_not_committed_outlast_its_handover() {
    // The leader must not lose its place just because the others are paused.
    let mut cluster = Cluster::of(QUORATE).flag("--election-timeout=20000").start().await;
    let leader = cluster.leader().await;
    let (client, followers) = (cluster.client(leader), [(leader + 1) % 3, (leader + 2) % 3]);
    followers.iter().for_each(|&follower| cluster[follower].pause());
    let stop = async {
        let pending = async || metric(&cluster[leader], "etcd_server_proposals_pending").await;
        eventually("the writes to be under way", async || pending().await >= 8).await;
        cluster[leader].process().signal(Signal::TERM);
        cluster[leader].wait_for_log("handing over leadership").await;
        followers.iter().for_each(|&follower| cluster[follower].resume());
    };
    let (written, ()) = tokio::join!(join_all((1..=8).map(|key| client.put([key], "value"))), stop);
    assert!(cluster[leader].wait_for_exit().await.success());
    for (key, revision) in (1..=8).zip(written) {
        let stored = cluster.client(followers[0]).get([key]).await.unwrap().unwrap();
        assert_eq!(stored.mod_revision, revision.unwrap());
    }
}

#[tokio::test]
async fn a_write_that_is_still_arriving_is_served_after_the_port_has_closed() {
    const BODY: &str = r#"{"key":"YQ==","value":"Yg=="}"#;
    const GO_ON: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
    let mut cluster = Cluster::of(QUORATE).start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let address = cluster[leader].target().authority().to_owned();
    let mut call = TcpStream::connect(&address).await.unwrap();
    let head = format!(
        "POST /v3/kv/put HTTP/1.1\r\nhost: {address}\r\nexpect: 100-continue\r\n\
         content-length: {}\r\n\r\n",
        BODY.len()
    );
    call.write_all(head.as_bytes()).await.unwrap();
    let mut answer = [0; GO_ON.len()];
    in_time("the call to be taken", call.read_exact(&mut answer)).await.unwrap();
    assert_eq!(answer, GO_ON);

    cluster[leader].process().signal(Signal::TERM);
    eventually("the port to close", async || TcpStream::connect(&address).await.is_err()).await;
    call.write_all(BODY.as_bytes()).await.unwrap();
    let mut reply = String::new();
    in_time("the reply", call.read_to_string(&mut reply)).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert!(cluster[leader].wait_for_exit().await.success());
    assert_eq!(cluster.client(follower).value("a").await.unwrap().unwrap(), "b");
}
