//! The kinds of address at which members find each other.

use std::net::TcpListener;

use quorate_harness::{Cluster, DnsServer, Node, eventually};

use crate::{QUORATE, advertise_as, port_of};

/// Two members, so that nothing is committed unless both take part.
async fn start_pair(mut adjust: impl FnMut(&mut Node)) -> Cluster {
    let mut cluster = Cluster::of(QUORATE).size(2).build();
    cluster.iter_mut().for_each(&mut adjust);
    let members = cluster.initial_cluster();
    cluster.iter_mut().for_each(|node| node.set_flag("--initial-cluster", &members));
    cluster.start().await;
    cluster
}

async fn assert_replicates(cluster: &mut Cluster) {
    let client = cluster.client(cluster.follower().await);
    let revision = client.put("color", "teal").await.unwrap();
    assert_eq!(cluster.assert_converges().await, revision);
    let members = client.members().await.unwrap();
    for node in cluster.iter() {
        let listed = members.iter().find(|member| member.name == node.name).unwrap();
        assert_eq!(listed.peer_ur_ls, [node.peer_url.as_str()]);
    }
}

#[tokio::test]
async fn peers_meet_on_unix_sockets() {
    let on_socket = |node: &mut Node| {
        node.peer_url = format!("unix://{}", node.dir().join("peer.sock").display());
    };
    let mut cluster = start_pair(on_socket).await;
    assert_replicates(&mut cluster).await;
    cluster[1].restart().await;
    assert_replicates(&mut cluster).await;
}

#[tokio::test]
async fn peers_meet_on_the_ipv6_loopback() {
    let on_ipv6 = |node: &mut Node| node.peer_url = node.peer_url.replace("127.0.0.1", "[::1]");
    assert_replicates(&mut start_pair(on_ipv6).await).await;
}

#[tokio::test]
async fn a_peers_name_is_looked_up_again_when_it_has_moved() {
    let dns = DnsServer::start();
    let by_name = |node: &mut Node| {
        let host = format!("{}.test", node.name);
        dns.add_address(&host, "127.0.0.1");
        advertise_as(node, &host);
        node.env.push(dns.env());
    };
    let mut cluster = start_pair(by_name).await;
    cluster[1].kill();
    let moved = format!("127.0.0.2:{}", port_of(&cluster[1].peer_url));
    // The moved member's own calls could carry all traffic, so first see the other one call.
    let stand_in = TcpListener::bind(&moved).unwrap();
    stand_in.set_nonblocking(true).unwrap();
    dns.remove("m1.test");
    dns.add_address("m1.test", "127.0.0.2");
    eventually("a call at the new address", async || stand_in.accept().is_ok()).await;
    drop(stand_in);

    cluster[1].set_flag("--listen-peer-urls", format!("http://{moved}"));
    cluster[1].start().await;
    assert_replicates(&mut cluster).await;
}
