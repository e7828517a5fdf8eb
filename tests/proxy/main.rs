//! A proxy process in front of member processes.

mod failover;
mod finding;
mod forwarding;
mod identity;
mod sharing;
mod stand_in;
mod subcommands;

use quorate_harness::{Cluster, Duplex, Http, Node, eventually_ok};
use quorate_proto::etcdserverpb::{WatchRequest, WatchResponse};

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

type WatchStream = Duplex<WatchRequest, WatchResponse>;

async fn start_proxy(cluster: &Cluster, flags: &[&str]) -> Node {
    let mut proxy = cluster.proxy(QUORATE);
    proxy.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
    proxy.start().await;
    wait_until_it_forwards(&proxy).await;
    proxy
}

async fn wait_until_it_forwards(proxy: &Node) {
    eventually_ok("the proxy to forward", async || proxy.client().get("any").await).await;
}

/// The index of the member that the proxy forwards to.
async fn member_behind(proxy: &Node, cluster: &Cluster) -> usize {
    let (id, members) = (proxy.id().await, proxy.client().members().await.unwrap());
    let name = &members.iter().find(|member| member.id == id).unwrap().name;
    cluster.iter().position(|node| node.name == *name).unwrap()
}

async fn revisions_until(watch: &mut WatchStream, last: i64) -> Vec<i64> {
    let mut revisions = Vec::new();
    while revisions.last() != Some(&last) {
        let reply = watch.next().await.unwrap();
        assert!(reply.watch_id == 0 && !reply.created && !reply.canceled, "{reply:?}");
        revisions.extend(reply.events.into_iter().map(|event| event.kv.unwrap().mod_revision));
    }
    revisions
}

fn forms(node: &Node) -> Http {
    node.http().with_header("content-type", "application/x-www-form-urlencoded")
}
