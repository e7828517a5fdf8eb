//! Many small messages at once.

use futures_util::future::join_all;
use h2::RecvStream;
use quorate_harness::in_time;
use quorate_proto::etcdserverpb::{LeaseKeepAliveRequest, WatchCreateRequest};

use super::*;

const STREAMS: usize = 10;
const EACH: usize = 20_000;

async fn read_messages(mut body: RecvStream, mut count: usize) -> RecvStream {
    let mut unread = Vec::new();
    while count > 0 {
        let data = in_time("a reply", body.data()).await.unwrap().unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        unread.extend_from_slice(&data);
        while let Some(&[_, a, b, c, d]) = unread.first_chunk()
            && let end = 5 + u32::from_be_bytes([a, b, c, d]) as usize
            && end <= unread.len()
        {
            unread.drain(..end);
            count -= 1;
        }
    }
    body
}

/// Each message is a frame, and no reply is read until all have been queued.
async fn burst(node: &Node, method: Method, message: impl Fn(usize) -> Bytes) -> Vec<RecvStream> {
    let connection = Narrow::to(node).await;
    let streams = Vec::from_iter((0..STREAMS).map(|stream| {
        let (response, mut requests) = connection.open(method, &[]);
        (0..EACH).for_each(|it| requests.send_data(message(stream * EACH + it), false).unwrap());
        (response, requests)
    }));
    let (responses, _open): (Vec<_>, Vec<_>) = streams.into_iter().unzip();
    let responses = join_all(responses).await;
    let beside = connection.call(Method::Put, &[], &request::put("beside", "the burst"));
    let _ended = read_messages(in_time("a put", beside).await.unwrap().into_body(), 1).await;
    join_all(responses.into_iter().map(|it| read_messages(it.unwrap().into_body(), EACH))).await
}

#[tokio::test]
async fn every_watch_of_a_burst_is_created() {
    let node = Node::single(QUORATE, &[]).await;
    let create = |number| {
        let key = request::bytes(format!("k{number}"));
        framed(&request::create_watch(WatchCreateRequest { key, ..Default::default() }))
    };
    let _open = burst(&node, Method::Watch, create).await;
    assert_eq!(metric(&node, &["mvcc_watcher_total"]).await, (STREAMS * EACH) as f64);
}

#[tokio::test]
async fn every_renewal_of_a_burst_is_answered() {
    let node = Node::single(QUORATE, &[]).await;
    let id = node.client().grant(600).await.unwrap();
    burst(&node, Method::LeaseKeepAlive, |_| framed(&LeaseKeepAliveRequest { id })).await;
    assert_eq!(metric(&node, &["lease_renewed_total"]).await, (STREAMS * EACH) as f64);
}
