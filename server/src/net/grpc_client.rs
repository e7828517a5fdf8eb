//! gRPC calls to one URL, on messages that stay encoded.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt, future};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_TYPE, TE};
use http::uri::{self, Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use parking_lot::Mutex;
use quorate_proto::{Code, Method, RpcError};

use super::grpc_frame::{self, Decoder};
use super::{Alpn, Dialer, Url};

/// All that a reader who has stalled costs, beside the message in hand.
const STREAM_WINDOW: u32 = 256 << 10;
/// The most that HTTP/2 allows, so that stalled readers do not hold up the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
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

/// Dials on the first call, and again after the connection is lost.
#[derive(Clone)]
pub(crate) struct GrpcClient(Arc<Channel>);

struct Channel {
    dialer: Dialer,
    url: Url,
    authority: Authority,
    connection: Mutex<Option<Connection>>,
}

/// Shared from the start of the dial, so that concurrent calls wait for one attempt together.
type Connection = future::Shared<future::BoxFuture<'static, Result<SendRequest<Bytes>, CallError>>>;

impl GrpcClient {
    pub(crate) fn new(dialer: Dialer, url: Url) -> Self {
        let authority = url.authority().parse().unwrap_or(Authority::from_static("localhost"));
        Self(Arc::new(Channel { dialer, url, authority, connection: Mutex::default() }))
    }

    pub(crate) async fn unary(
        &self,
        method: Method,
        metadata: HeaderMap,
        request: Bytes,
    ) -> Result<Bytes, CallError> {
        let (response, mut sender) = self.open(method, metadata).await?;
        // If this fails, the response tells why.
        let _ = sender.send_data(grpc_frame::framed(&request), true);
        let mut replies = ReplyReader::start(self.clone(), response).await?;
        match (replies.next().await?, replies.next().await?) {
            (Some(reply), None) => Ok(reply),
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
        let (response, sender) = self.open(method, metadata).await?;
        let replies = stream::once(ReplyReader::start(self.clone(), response))
            .map_ok(|reader| {
                stream::try_unfold(reader, async |mut reader: ReplyReader| {
                    Ok(reader.next().await?.map(|reply| (reply, reader)))
                })
            })
            .try_flatten();
        let sending = send_all(sender, requests).then(|_| future::pending::<()>());
        Ok(replies.take_until(sending).boxed())
    }

    async fn open(
        &self,
        method: Method,
        metadata: HeaderMap,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), CallError> {
        let mut may_redial = true;
        loop {
            let connection = self.0.connection.lock().get_or_insert_with(|| self.dial()).clone();
            let was_open = connection.peek().is_some();
            let opened = match connection.clone().await {
                Ok(mut sender) => sender
                    .send_request(self.request(method, metadata.clone()), false)
                    .map_err(|error| CallError::NotSent(self.describe(&error))),
                Err(error) => Err(error),
            };
            if opened.is_err() {
                self.0.connection.lock().take_if(|current| current.ptr_eq(&connection));
            }
            if opened.is_ok() || !was_open || !std::mem::take(&mut may_redial) {
                return opened;
            }
        }
    }

    fn dial(&self) -> Connection {
        let (dialer, url) = (self.0.dialer.clone(), self.0.url.clone());
        let not_sent = |error: &dyn std::fmt::Display| CallError::NotSent(error.to_string());
        let dial = async move {
            let stream = dialer.dial(&url, Alpn::H2).await.map_err(|error| not_sent(&error))?;
            let (sender, driver) = h2::client::Builder::new()
                .enable_push(false)
                .initial_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .handshake(stream)
                .await
                .map_err(|error| not_sent(&format_args!("cannot connect to {url}: {error}")))?;
            tokio::spawn(driver);
            Ok(sender)
        };
        // A task, so that the dial runs to its end even if the calls that wanted it are dropped.
        tokio::spawn(dial).map(move |ended| ended.map_err(|e| not_sent(&e))?).boxed().shared()
    }

    fn request(&self, method: Method, mut headers: HeaderMap) -> Request<()> {
        let mut uri = uri::Parts::default();
        uri.scheme = Some(if self.0.url.is_tls() { uri::Scheme::HTTPS } else { uri::Scheme::HTTP });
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

    fn describe(&self, error: &h2::Error) -> String {
        let cause = match error.get_io() {
            Some(error) => self.0.dialer.explain(error),
            None => error.to_string(),
        };
        format!("the connection to {} failed: {cause}", self.0.url)
    }

    fn malformed(&self, fault: &str) -> CallError {
        CallError::Status(RpcError::new(Code::Internal, format!("{} {fault}", self.0.url)))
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
}

impl ReplyReader {
    async fn start(client: GrpcClient, response: ResponseFuture) -> Result<Self, CallError> {
        let response = response.await.map_err(|error| {
            // A GOAWAY fails only the streams that the server has promised not to act on.
            let refused = error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM);
            let kind =
                if refused && error.is_remote() { CallError::NotSent } else { CallError::Broken };
            kind(client.describe(&error))
        })?;
        let status = grpc_frame::read_status(response.headers());
        let ended = status.transpose().map_err(CallError::Status)?.is_some();
        if response.status() != StatusCode::OK {
            let (url, status) = (&client.0.url, response.status());
            return Err(CallError::Broken(format!(
                "{url} answered a gRPC call with HTTP {status}"
            )));
        }
        let decoder = Decoder::new(MAX_REPLY_BYTES);
        Ok(Self { client, body: response.into_body(), decoder, ended })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, CallError> {
        let broken = |error| CallError::Broken(self.client.describe(&error));
        while !self.ended {
            match self.decoder.pop().map_err(CallError::Status)? {
                Some(message) if message.compressed => {
                    return Err(self.client.malformed("compressed a reply unasked"));
                }
                Some(message) => return Ok(Some(message.bytes)),
                None => {}
            }
            if let Some(data) = self.body.data().await.transpose().map_err(broken)? {
                self.body.flow_control().release_capacity(data.len()).map_err(broken)?;
                self.decoder.push(data);
                continue;
            }
            self.ended = true;
            let trailers = self.body.trailers().await.map_err(broken)?.unwrap_or_default();
            let status =
                grpc_frame::read_status(&trailers).transpose().map_err(CallError::Status)?;
            if status.is_none() || !self.decoder.is_empty() {
                return Err(self.client.malformed("cut its reply short"));
            }
        }
        Ok(None)
    }
}
