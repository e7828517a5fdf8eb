//! What runs on the raft thread, shown by stopping one thread or the other.

use std::sync::mpsc::{Sender, channel};

use super::*;

/// Blocks the runtime's thread until the result is dropped.
fn stall(runtime: &Handle) -> Sender<()> {
    let ((release, released), (stalling, stalled)) = (channel(), channel());
    runtime.spawn(async move {
        stalling.send(()).unwrap();
        let _ = released.recv();
    });
    stalled.recv().unwrap();
    release
}

/// Members 1 and 2, with streams both ways.
async fn pair_on(raft: &Workers, chores: &Workers) -> [End; 2] {
    let ends = [1, 2].map(|id| {
        let _entered = chores.next().enter();
        End::start_with(CLUSTER, id, raft.next().clone())
    });
    ends.iter().for_each(|end| end.transport.set_members(&ends.each_ref().map(End::info), &[]));
    let hears = |end: &End| end.transport.active_since(3 - end.id).is_some();
    eventually("streams", async || ends.iter().all(hears)).await;
    ends
}

#[tokio::test]
async fn open_streams_need_no_thread_but_rafts() {
    let (raft, chores) = (Workers::start_for_raft().unwrap(), Workers::start(1).unwrap());
    let [one, mut two] = pair_on(&raft, &chores).await;
    one.transport.send(append(1, 1));
    two.messages(1).await;

    let _stalled = stall(chores.next());
    // More than the sockets hold, so that both ends must wait for them.
    let large = append(2, 16 << 20);
    one.transport.send(large.clone());
    assert!(two.messages(1).await == [large]);
}

#[tokio::test]
async fn other_routes_do_not_need_the_raft_thread() {
    let (raft, chores) = (Workers::start_for_raft().unwrap(), Workers::start(1).unwrap());
    let [one, two] = pair_on(&raft, &chores).await;

    let _stalled = stall(raft.next());
    let peers = one.transport.client();
    assert_eq!(in_time("a renewal", peers.renew_lease(&two.url, 7)).await.unwrap(), 60);
    assert_eq!(in_time("the members", peers.members(&two.url)).await.unwrap().0, CLUSTER);
}
