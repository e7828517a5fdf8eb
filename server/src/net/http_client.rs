//! HTTP/1.1 over a dialer, with idle connections kept for reuse.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{HOST, HeaderValue};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::{Alpn, Body, DialError, Dialer, Url};

const MAX_IDLE_CONNECTIONS: usize = 128;
const MAX_IDLE_TIME: Duration = Duration::from_secs(90);

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// The request was certainly not sent.
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the request to {url} failed: {cause}")]
    Broken { url: Url, cause: String },
}

#[derive(Clone)]
pub(crate) struct HttpClient {
    dialer: Dialer,
    idle: Arc<Mutex<Vec<Idle>>>,
}

struct Idle {
    url: Url,
    since: Instant,
    connection: SendRequest<Body>,
}

impl HttpClient {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self { dialer, idle: Arc::default() }
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Sends `request`, whose URI is a path, and returns with the response's headers. Only dialing
    /// has a timeout.
    pub(crate) async fn request(
        &self,
        url: &Url,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, HttpError> {
        let broken =
            |error| HttpError::Broken { url: url.clone(), cause: self.dialer.explain(&error) };
        if let Ok(host) = HeaderValue::try_from(url.authority()) {
            request.headers_mut().entry(HOST).or_insert(host);
        }
        while let Some(mut connection) = self.take_idle(url) {
            match connection.try_send_request(request).await {
                Ok(response) => {
                    self.keep_when_done(url, connection);
                    return Ok(response);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) => request = unsent,
                    None => return Err(broken(error.into_error())),
                },
            }
        }
        let stream = TokioIo::new(self.dialer.dial(url, Alpn::None).await?);
        let (mut connection, driver) = http1::handshake(stream).await.map_err(broken)?;
        // Queued before the driver runs, so that whatever ends the connection is reported to us.
        let response = connection.send_request(request);
        tokio::spawn(driver);
        let response = response.await.map_err(broken)?;
        self.keep_when_done(url, connection);
        Ok(response)
    }

    fn take_idle(&self, url: &Url) -> Option<SendRequest<Body>> {
        let mut idle = self.idle.lock();
        idle.retain(|idle| !idle.connection.is_closed() && idle.since.elapsed() < MAX_IDLE_TIME);
        let newest = idle.iter().rposition(|idle| idle.url == *url)?;
        Some(idle.remove(newest).connection)
    }

    fn keep_when_done(&self, url: &Url, mut connection: SendRequest<Body>) {
        let (idle, url) = (Arc::downgrade(&self.idle), url.clone());
        tokio::spawn(async move {
            let (Ok(()), Some(idle)) = (connection.ready().await, idle.upgrade()) else { return };
            let mut idle = idle.lock();
            if idle.len() == MAX_IDLE_CONNECTIONS {
                idle.remove(0);
            }
            idle.push(Idle { url, since: Instant::now(), connection });
        });
    }
}
