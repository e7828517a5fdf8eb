use http::{Request, Response};
use hyper::body::Incoming;

use super::{Body, DialError, Dialer, Url};

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    /// The request was certainly not sent.
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the request to {url} failed: {cause}")]
    Broken { url: Url, cause: String },
}

#[derive(Clone)]
pub(crate) struct HttpClient;

impl HttpClient {
    pub(crate) fn new(_dialer: Dialer) -> Self {
        Self
    }

    /// Sends `request`, whose URI is a path, and returns with the response's headers. Only dialing
    /// has a timeout.
    pub(crate) async fn request(
        &self,
        _url: &Url,
        _request: Request<Body>,
    ) -> Result<Response<Incoming>, HttpError> {
        todo!()
    }
}
