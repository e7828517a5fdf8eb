//! One client beside another: fair shares, and the operator's limits.

mod bursts;
mod identity;
mod limits;
mod reads;
mod writes;

use std::path::PathBuf;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use quorate_harness::request::{self, Op};
use quorate_harness::{Client, Node, Status};
use quorate_proto::{Method, error};

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

/// With this, a test can be any client through `as_client`.
const TRUST_LOOPBACK: &str = "--trusted-proxies=127.0.0.0/8";
const CLIENT_HEADER: &str = "quorate-client";

fn as_client(node: &Node, name: &str) -> Client {
    node.client().with_metadata(CLIENT_HEADER, &format!("1 {name}"))
}

fn is_too_many<T>(result: &Result<T, Status>) -> bool {
    let wanted = error::TOO_MANY_REQUESTS;
    result.as_ref().is_err_and(|it| it.code() == wanted.code && it.message() == wanted.message)
}

/// Keys from `prefix` and 000000 up.
async fn fill(client: &Client, prefix: &str, keys: usize, value_bytes: usize) {
    let (value, in_each) = (vec![b'v'; value_bytes], (1_000_000 / (value_bytes + 1)).clamp(1, 100));
    let put = |number| request::put(format!("{prefix}{number:06}"), &value).op();
    let txn = |first: usize| client.txn(request::txn((first..keys.min(first + in_each)).map(put)));
    let txns = stream::iter((0..keys).step_by(in_each)).map(txn).buffer_unordered(8);
    txns.for_each(async |result| drop(result.unwrap())).await;
}

/// The sum of the series whose lines hold all of `parts`.
async fn metric(node: &Node, parts: &[&str]) -> f64 {
    let page = node.http().get("/metrics").await.text();
    let lines = page
        .lines()
        .filter(|it| !it.starts_with('#') && parts.iter().all(|part| it.contains(part)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn with_limits(mut node: Node, limits: &str) -> (Node, PathBuf) {
    let file = node.dir().join("limits.yml");
    std::fs::write(&file, limits).unwrap();
    node.flags.push(format!("--client-limits-file={}", file.display()));
    (node, file)
}

/// A gRPC connection that takes no more of a reply than the test has read.
struct Narrow(SendRequest<Bytes>);

impl Narrow {
    async fn to(node: &Node) -> Self {
        Self::with_window(node, 64 << 10).await
    }

    async fn with_window(node: &Node, stream_bytes: u32) -> Self {
        let socket = node.target().connect("h2").await.unwrap();
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(stream_bytes)
            .initial_connection_window_size(1 << 30)
            .data_frame_budget(usize::MAX);
        let (sender, connection) = builder.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    fn open(
        &self,
        method: Method,
        headers: &[(&str, &str)],
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let mut request = http::Request::post(format!("http://test{}", method.path()));
        for (name, value) in [("content-type", "application/grpc")].iter().chain(headers) {
            request = request.header(*name, *value);
        }
        self.0.clone().send_request(request.body(()).unwrap(), false).unwrap()
    }

    fn call(
        &self,
        method: Method,
        headers: &[(&str, &str)],
        request: &impl Message,
    ) -> ResponseFuture {
        let (response, mut requests) = self.open(method, headers);
        requests.send_data(framed(request), true).unwrap();
        response
    }
}

fn framed(message: &impl Message) -> Bytes {
    let len = u32::try_from(message.encoded_len()).unwrap().to_be_bytes();
    [&[0], &len[..], &message.encode_to_vec()].concat().into()
}
