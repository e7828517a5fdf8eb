//! What tonic's generated clients call one member through: HTTP/2 over our own dialer and TLS.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http::uri::Authority;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quorate_proto::etcdserverpb::AuthenticateRequest;
use quorate_proto::etcdserverpb::auth_client::AuthClient;
use quorate_proto::{Code, RpcError, error};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, oneshot};
use tokio_util::io::InspectReader;
use tonic::Status;
use tonic::body::Body;

use super::dialer::DialError;
use super::{Alpn, Dialer, Stream, Url, name_tls_port};

/// Dials on the first call, and again after the connection is lost. Clones share the connection.
#[derive(Clone)]
pub(crate) struct Channel {
    link: Arc<Link>,
    token: Option<HeaderValue>,
}

struct Link {
    dialer: Dialer,
    url: Url,
    dial_timeout: Duration,
    flag: &'static str,
    connection: Mutex<Option<SendRequest<Body>>>,
    certificate_expiry: parking_lot::Mutex<Option<i64>>,
}

impl Channel {
    /// `dial_timeout`, which `flag` sets, bounds each step: reaching an address, the TLS handshake,
    /// and the server's first frame. A frozen server's kernel still takes the first.
    pub(crate) fn new(
        dialer: &Dialer,
        url: Url,
        dial_timeout: Duration,
        flag: &'static str,
    ) -> Self {
        let dialer = dialer.clone().with_timeout(dial_timeout);
        let (connection, certificate_expiry) = Default::default();
        let link = Link { dialer, url, dial_timeout, flag, connection, certificate_expiry };
        Self { link: Arc::new(link), token: None }
    }

    pub(crate) fn url(&self) -> &Url {
        &self.link.url
    }

    /// In Unix seconds, of the certificate that the server presented when it was last dialled.
    pub(crate) fn certificate_expiry(&self) -> Option<i64> {
        *self.link.certificate_expiry.lock()
    }

    pub(crate) fn token(&self) -> Option<&HeaderValue> {
        self.token.as_ref()
    }

    pub(crate) fn with_token(&self, token: Option<HeaderValue>) -> Self {
        Self { link: self.link.clone(), token }
    }

    /// The same connection, as that user. It has no token if auth is off.
    pub(crate) async fn log_in(&self, name: String, password: String) -> Result<Self, RpcError> {
        let mut auth = AuthClient::new(self.with_token(None));
        match reply(auth.authenticate(AuthenticateRequest { name, password }).await) {
            Ok(reply) => match reply.token.try_into() {
                Ok(token) => Ok(self.with_token(Some(token))),
                Err(_) => Err(RpcError::new(Code::Internal, "the token is not fit for a header")),
            },
            Err(refusal) if refusal == error::AUTH_NOT_ENABLED => Ok(self.with_token(None)),
            Err(refusal) => Err(refusal),
        }
    }

    /// Finds out whether the server is there, without a call.
    pub(crate) async fn connect(&self) -> Result<(), RpcError> {
        self.link.sender().await.map(drop).map_err(rpc_error)
    }

    /// A plain GET, for a port that speaks only HTTP/2.
    pub(crate) async fn get_headers(&self, path: &'static str) -> Result<Response<()>, Status> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = Uri::from_static(path);
        Ok(self.link.exchange(request).await?.map(drop))
    }

    async fn send(
        self,
        mut request: Request<Body>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, Status>>, Status> {
        let Self { link, token } = self;
        if let Some(token) = token {
            request.headers_mut().insert("token", token);
        }
        let response = link.exchange(request).await?;
        if response.status() != StatusCode::OK {
            let (url, status) = (&link.url, response.status());
            return Err(Status::unavailable(format!(
                "{url} answered a gRPC call with HTTP {status}"
            )));
        }
        Ok(response.map(|body| body.map_err(move |error| link.broken(&error)).boxed_unsync()))
    }
}

impl Link {
    async fn exchange(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Status> {
        let uri = Uri::builder()
            .scheme(if self.url.is_tls() { "https" } else { "http" })
            .authority(self.url.authority().parse().unwrap_or(Authority::from_static("localhost")))
            .path_and_query(request.uri().path());
        *request.uri_mut() = uri.build().expect("all three parts are valid");
        self.sender().await?.send_request(request).await.map_err(|error| self.broken(&error))
    }

    async fn sender(&self) -> Result<SendRequest<Body>, Status> {
        let mut connection = self.connection.lock().await;
        if let Some(open) = connection.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(open.clone());
        }
        Ok(connection.insert(self.dial().await?).clone())
    }

    async fn dial(&self) -> Result<SendRequest<Body>, Status> {
        let stream = self.open().await?;
        *self.certificate_expiry.lock() = stream.certificate_expiry();
        let failure = match self.in_time(Self::greet(stream)).await? {
            Ok(sender) => return Ok(sender),
            Err(failure) => failure,
        };
        if let Some(advice) = name_tls_port(&self.dialer, &self.url).await {
            return Err(Status::unavailable(format!(
                "{advice}, with its CA, and with a certificate and key if it asks for them"
            )));
        }
        Err(match (self.tls_refusal().await, failure) {
            (Some(refusal), _) => self.broken(&refusal),
            (None, Some(error)) => self.broken(&error),
            (None, None) => Status::unavailable(format!("{} hung up; is it gRPC?", self.url)),
        })
    }

    async fn open(&self) -> Result<Stream, Status> {
        let failed = |error: DialError| match error.is_timeout() {
            true => Status::unavailable(format!("{error}; see {}", self.flag)),
            false => Status::unavailable(error.to_string()),
        };
        let stream = self.dialer.open(&self.url).await.map_err(failed)?;
        self.in_time(self.dialer.secure(stream, &self.url, Alpn::H2)).await?.map_err(failed)
    }

    /// In TLS 1.3 a server refuses a certificate after the handshake, and a write that fails hides
    /// its alert. So this connects again, and only reads.
    async fn tls_refusal(&self) -> Option<io::Error> {
        if !self.url.is_tls() {
            return None;
        }
        let mut stream = self.open().await.ok()?;
        let error = self.in_time(stream.read_u8()).await.ok()?.err()?;
        (error.kind() == io::ErrorKind::InvalidData).then_some(error)
    }

    /// Ends when the server has spoken HTTP/2. One that hangs up may give no error.
    async fn greet(stream: Stream) -> Result<SendRequest<Body>, Option<hyper::Error>> {
        let (greet, greeted) = oneshot::channel();
        let mut greet = Some(greet);
        let stream = InspectReader::new(stream, move |bytes: &[u8]| {
            // HTTP/2 opens with a short frame, whose length starts with a zero.
            if let Some(greet) = greet.take().filter(|_| bytes.first() == Some(&0)) {
                _ = greet.send(());
            }
        });
        let (sender, mut driver) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::select! {
            Ok(()) = greeted => {
                tokio::spawn(driver);
                Ok(sender)
            }
            ended = &mut driver => Err(ended.err()),
        }
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, Status> {
        let Self { url, dial_timeout: limit, flag, .. } = self;
        let silent =
            |_| Status::unavailable(format!("{url} did not answer in {limit:?}; see {flag}"));
        tokio::time::timeout(*limit, step).await.map_err(silent)
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Status {
        let cause = self.dialer.explain(error);
        Status::unavailable(format!("the connection to {} failed: {cause}", self.url))
    }
}

impl tower_service::Service<Request<Body>> for Channel {
    type Response = Response<UnsyncBoxBody<Bytes, Status>>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().send(request).boxed()
    }
}

/// The outcome of a generated client's call, with an error that compares with etcd's.
pub(crate) fn reply<T>(outcome: Result<tonic::Response<T>, Status>) -> Result<T, RpcError> {
    outcome.map(tonic::Response::into_inner).map_err(rpc_error)
}

pub(crate) fn rpc_error(status: Status) -> RpcError {
    RpcError::new(status.code(), status.message().to_owned())
}
