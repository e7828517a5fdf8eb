//! The commands beside a voter that has a leader, but is far behind it.

use quorate_harness::{Cluster, command, eventually, eventually_ok, free_port};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use crate::{QUORATE, run};

/// Less than the snapshot that the lagging member needs.
const LINK_BYTES: u64 = 200_000;

/// Each connection stalls once it has carried `LINK_BYTES` to `address`.
async fn relay(listener: TcpListener, address: String) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let Ok(mut member) = TcpStream::connect(&address).await else { continue };
        tokio::spawn(async move {
            let ((requests, mut to_caller), (mut replies, mut to_member)) =
                (caller.split(), member.split());
            let mut requests = requests.take(LINK_BYTES);
            tokio::select! {
                Ok(..LINK_BYTES) = tokio::io::copy(&mut requests, &mut to_member) => {}
                _ = tokio::io::copy(&mut replies, &mut to_caller) => {}
            }
        });
    }
}

async fn with_m2_behind() -> Cluster {
    let flags = ["--snapshot-count=10", "--snapshot-catchup-entries=5"];
    let mut cluster = Cluster::of(QUORATE).flags(flags).build();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = format!("http://{}", listener.local_addr().unwrap());
    let own = std::mem::replace(&mut cluster[2].peer_url, relayed);
    cluster[2].set_flag("--listen-peer-urls", &own);
    let listed = cluster.initial_cluster();
    cluster.iter_mut().for_each(|node| node.set_flag("--initial-cluster", &listed));
    tokio::spawn(relay(listener, own.replace("http://", "")));
    cluster.start().await;

    cluster.move_leader_to(1).await;
    cluster[2].pause();
    // A new leader sends a follower no more entries until it answers, so none wait in a buffer.
    cluster.move_leader_to(0).await;
    // A leader keeps its log for a follower that it still hears.
    cluster[0].wait_for_log("lost the stream from a peer").await;
    let writer = cluster.client(0);
    for _ in 0..40 {
        eventually_ok("a put", async || writer.put("large", vec![7; 20_000]).await).await;
    }
    cluster[2].resume();
    let has_leader = async || cluster.client(2).status().await.is_ok_and(|it| it.leader != 0);
    eventually("m2 to hear its leader", has_leader).await;
    cluster
}

#[tokio::test(flavor = "multi_thread")]
async fn a_voter_that_is_behind_gives_no_backup_and_blocks_the_migration() {
    let cluster = with_m2_behind().await;
    let quorate = |line: String| {
        let args = line.split(' ').chain(["--dial-timeout=60s"]);
        run(command(QUORATE).current_dir(cluster[0].dir()).args(args))
    };
    let (current, behind) = (&cluster[0].client_url, &cluster[2].client_url);

    let down = format!("127.0.0.1:{}", free_port());
    let refused =
        quorate(format!("snapshot save --endpoints={behind},{down} --keepalive-timeout=2s b.db"));
    assert!(refused.stderr.contains("has not shown that it is up to date"), "{refused:?}");
    assert!(refused.code == Some(1) && !cluster[0].dir().join("b.db").exists());
    let saved = quorate(format!("snapshot save --endpoints={behind},{current} b.db"));
    assert_eq!((saved.code, saved.stderr), (Some(0), format!("Taken from {current}\n")));

    let migrate =
        |verb| quorate(format!("migrate {verb} --endpoints={current} --command-timeout=3s"));
    let (check, verify) = (migrate("check --to=etcd --no-spare"), migrate("verify"));
    assert!(check.stdout.contains("entries behind, so writes may stop"), "{check:?}");
    assert!(check.code == Some(1) && !check.stdout.contains("member remove"), "{check:?}");
    assert!(verify.stdout.contains("Not all members have caught up"), "{verify:?}");
    assert_eq!(verify.code, Some(1));
}
