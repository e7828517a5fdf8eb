//! gRPC on the h2 crate, as an application would write it: no batching and no reuse of buffers.

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Request, Uri};
use quorate_harness::Target;
use quorate_proto::{Method, Shape};

use crate::http2::{MESSAGE_HEADER_BYTES, RECEIVE_WINDOW, put_framed};

pub(crate) type Failure = Box<dyn std::error::Error>;

/// Clones share the connection.
#[derive(Clone)]
pub(crate) struct Connection {
    sender: SendRequest<Bytes>,
    origin: Uri,
    token: Option<HeaderValue>,
}

/// A call whose first request has been sent.
pub(crate) struct Call {
    requests: SendStream<Bytes>,
    response: ResponseFuture,
}

/// A call that the server has begun to answer.
pub(crate) struct Replies {
    body: RecvStream,
    received: BytesMut,
}

impl Connection {
    pub(crate) async fn open(target: &Target, token: Option<&str>) -> Self {
        let io = target.connect("h2").await.expect("a connection");
        let handshake = h2::client::Builder::new()
            .initial_window_size(RECEIVE_WINDOW)
            .initial_connection_window_size(RECEIVE_WINDOW)
            .handshake(io);
        let (sender, connection) = handshake.await.expect("an HTTP/2 handshake");
        tokio::spawn(connection);
        let token = token.map(|token| token.parse().unwrap());
        Self { sender, origin: target.url.parse().unwrap(), token }
    }

    /// A unary call with the message that `encode` appends.
    pub(crate) async fn call(
        &self,
        method: Method,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Bytes, Failure> {
        let mut replies = self.start(method, encode).await?.replies().await?;
        let reply = replies.next().await?.ok_or("no reply")?;
        match replies.next().await? {
            None => Ok(reply),
            Some(_) => Err("a second reply".into()),
        }
    }

    pub(crate) async fn start(
        &self,
        method: Method,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Call, Failure> {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = Some(method.path().parse()?);
        let mut request = Request::post(Uri::from_parts(uri)?)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if let Some(token) = &self.token {
            request = request.header("token", token);
        }
        let mut sender = self.sender.clone().ready().await?;
        let (response, mut requests) = sender.send_request(request.body(())?, false)?;
        requests.send_data(framed(encode), method.shape() != Shape::TwoWay)?;
        Ok(Call { requests, response })
    }
}

impl Call {
    /// A further request on a stream.
    pub(crate) fn send(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<(), Failure> {
        Ok(self.requests.send_data(framed(encode), false)?)
    }

    pub(crate) async fn replies(self) -> Result<Replies, Failure> {
        let (head, body) = self.response.await?.into_parts();
        // A call that fails at once has its status here, and no trailers.
        if head.headers.contains_key("grpc-status") {
            check_status(&head.headers)?;
        }
        Ok(Replies { body, received: BytesMut::new() })
    }
}

impl Replies {
    /// `None` once the call has ended well.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            if let Some(message) = self.take_message() {
                return Ok(Some(message));
            }
            let Some(chunk) = self.body.data().await.transpose()? else { break };
            self.body.flow_control().release_capacity(chunk.len())?;
            self.received.extend_from_slice(&chunk);
        }
        check_status(&self.body.trailers().await?.ok_or("no trailers")?)?;
        if self.received.is_empty() { Ok(None) } else { Err("a reply is cut short".into()) }
    }

    fn take_message(&mut self) -> Option<Bytes> {
        let length = self.received.get(1..MESSAGE_HEADER_BYTES)?.get_u32() as usize;
        let end = MESSAGE_HEADER_BYTES + length;
        if self.received.len() < end {
            self.received.reserve(end - self.received.len());
            return None;
        }
        Some(self.received.split_to(end).freeze().slice(MESSAGE_HEADER_BYTES..))
    }
}

fn framed(encode: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut message = Vec::new();
    put_framed(&mut message, encode);
    message.into()
}

fn check_status(headers: &HeaderMap) -> Result<(), Failure> {
    match headers.get("grpc-status") {
        Some(status) if status == "0" => Ok(()),
        status => Err(format!("status {status:?}: {:?}", headers.get("grpc-message")).into()),
    }
}
