//! gRPC calls to one URL, on messages that stay encoded.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt, future};
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_TYPE, TE};
use http::uri::{self, Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use quorate_proto::{Code, Method, RpcError};

use super::grpc_frame::{self, Decoder};
use super::h2_pool::{H2Pool, OpenStream, Slot};
use super::{Dialer, Url};
use crate::service::{Party, Room};

const MAX_REPLY_BYTES: usize = i32::MAX as usize;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The server certainly did not get the call.
    #[error("{0}")]
    NotSent(String),
    /// The connection failed, and the server may have acted on the call.
    #[error("{0}")]
    Broken(String),
    /// The server's answer.
    #[error(transparent)]
    Status(RpcError),
}

#[derive(Clone)]
pub(crate) struct GrpcClient(Arc<Channel>);

struct Channel {
    pool: H2Pool,
    authority: Authority,
}

impl GrpcClient {
    pub(crate) fn new(dialer: Dialer, url: Url) -> Self {
        let authority = url.authority().parse().unwrap_or(Authority::from_static("localhost"));
        Self(Arc::new(Channel { pool: H2Pool::new(dialer, url), authority }))
    }

    /// A large reply is not read until `party` has room for it.
    pub(crate) async fn unary(
        &self,
        method: Method,
        metadata: HeaderMap,
        request: Bytes,
        party: Option<&Party>,
    ) -> Result<(Bytes, Option<Room>), CallError> {
        let OpenStream { response, mut sender, slot } = self.open(method, metadata).await?;
        // If this fails, the response tells why.
        let _ = sender.send_data(grpc_frame::framed(&request), true);
        let mut replies = ReplyReader::start(self.clone(), response, slot).await?;
        while replies.decoder.announced().is_none() && replies.receive().await? {}
        let room = match (party, replies.decoder.announced()) {
            (Some(party), Some((_, len))) => party.room_for_whole_reply(len).await,
            _ => None,
        };
        match (replies.next().await?, replies.next().await?) {
            (Some(reply), None) => Ok((reply, room)),
            _ => Err(self.malformed("did not send exactly one reply")),
        }
    }

    /// Returns once the call is on its way. Requests are sent as long as the replies are polled,
    /// and dropping those cancels the call.
    pub(crate) async fn stream(
        &self,
        method: Method,
        metadata: HeaderMap,
        requests: BoxStream<'static, Bytes>,
    ) -> Result<BoxStream<'static, Result<Bytes, CallError>>, CallError> {
        let OpenStream { response, sender, slot } = self.open(method, metadata).await?;
        let replies = stream::once(ReplyReader::start(self.clone(), response, slot))
            .map_ok(|reader| {
                stream::try_unfold(reader, async |mut reader: ReplyReader| {
                    Ok(reader.next().await?.map(|reply| (reply, reader)))
                })
            })
            .try_flatten();
        let sending = send_all(sender, requests).then(|_| future::pending::<()>());
        Ok(replies.take_until(sending).boxed())
    }

    async fn open(&self, method: Method, metadata: HeaderMap) -> Result<OpenStream, CallError> {
        let request = || self.request(method, metadata.clone());
        self.0.pool.open(request).await.map_err(CallError::NotSent)
    }

    fn request(&self, method: Method, mut headers: HeaderMap) -> Request<()> {
        let mut uri = uri::Parts::default();
        uri.scheme =
            Some(if self.0.pool.url.is_tls() { uri::Scheme::HTTPS } else { uri::Scheme::HTTP });
        uri.authority = Some(self.0.authority.clone());
        uri.path_and_query = Some(PathAndQuery::from_static(method.path()));
        headers.insert(CONTENT_TYPE, grpc_frame::CONTENT_TYPE);
        headers.insert(TE, HeaderValue::from_static("trailers"));
        let mut request = Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = Uri::from_parts(uri).expect("all three parts are there");
        *request.headers_mut() = headers;
        request
    }

    fn malformed(&self, fault: &str) -> CallError {
        CallError::Status(RpcError::new(Code::Internal, format!("{} {fault}", self.0.pool.url)))
    }
}

/// Takes a request only when the last has left, so that a slow server holds the source back.
async fn send_all(
    mut sender: SendStream<Bytes>,
    mut requests: BoxStream<'static, Bytes>,
) -> Option<()> {
    while let Some(request) = requests.next().await {
        let mut rest = grpc_frame::framed(&request);
        while !rest.is_empty() {
            sender.reserve_capacity(rest.len());
            if sender.capacity() == 0 {
                poll_fn(|cx| sender.poll_capacity(cx)).await?.ok()?;
            }
            sender.send_data(rest.split_to(sender.capacity().min(rest.len())), false).ok()?;
        }
    }
    sender.send_data(Bytes::new(), true).ok()
}

struct ReplyReader {
    client: GrpcClient,
    body: RecvStream,
    decoder: Decoder,
    ended: bool,
    _slot: Slot,
}

impl ReplyReader {
    async fn start(
        client: GrpcClient,
        response: ResponseFuture,
        slot: Slot,
    ) -> Result<Self, CallError> {
        let response = response.await.map_err(|error| {
            // A GOAWAY fails only the streams that the server has promised not to act on.
            let refused = error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM);
            let kind =
                if refused && error.is_remote() { CallError::NotSent } else { CallError::Broken };
            kind(client.0.pool.describe(&error))
        })?;
        let status = grpc_frame::read_status(response.headers());
        let ended = status.transpose().map_err(CallError::Status)?.is_some();
        if response.status() != StatusCode::OK {
            let (url, status) = (&client.0.pool.url, response.status());
            return Err(CallError::Broken(format!(
                "{url} answered a gRPC call with HTTP {status}"
            )));
        }
        let decoder = Decoder::new(MAX_REPLY_BYTES);
        Ok(Self { client, body: response.into_body(), decoder, ended, _slot: slot })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        loop {
            match self.decoder.pop().map_err(CallError::Status)? {
                Some(message) if message.compressed => {
                    return Err(self.client.malformed("compressed a reply unasked"));
                }
                Some(message) => return Ok(Some(message.bytes)),
                None if self.receive().await? => {}
                None => return Ok(None),
            }
        }
    }

    /// False at the end of the replies. The decoder must hold no whole message.
    async fn receive(&mut self) -> Result<bool, CallError> {
        let broken = |error| CallError::Broken(self.client.0.pool.describe(&error));
        if self.ended {
            return Ok(false);
        }
        if let Some(data) = self.body.data().await.transpose().map_err(broken)? {
            self.body.flow_control().release_capacity(data.len()).map_err(broken)?;
            self.decoder.push(data);
            return Ok(true);
        }
        self.ended = true;
        let trailers = self.body.trailers().await.map_err(broken)?.unwrap_or_default();
        let status = grpc_frame::read_status(&trailers).transpose().map_err(CallError::Status)?;
        if status.is_none() || !self.decoder.is_empty() {
            return Err(self.client.malformed("cut its reply short"));
        }
        Ok(false)
    }
}
