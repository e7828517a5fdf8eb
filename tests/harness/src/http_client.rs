//! A small HTTP/1.1 client: one connection for each request.

use std::error::Error;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;

use crate::{Target, in_time};

type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Http {
    target: Target,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct HttpReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Http {
    pub fn new(target: Target) -> Self {
        Self { target, headers: Vec::new() }
    }

    /// A client that adds this header to every request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    pub async fn get(&self, path: &str) -> HttpReply {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: impl Into<Bytes>) -> HttpReply {
        self.send("POST", path, body).await
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> HttpReply {
        let reply = in_time(path, self.try_send(method, path, body)).await;
        reply.unwrap_or_else(|error| panic!("{method} {}{path}: {error:?}", self.target.url))
    }

    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<HttpReply, BoxError> {
        let (head, body) = self.open(method, path, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok(HttpReply { status: head.status, headers: head.headers, body })
    }

    /// Returns as soon as the reply's headers are in, for bodies that stream.
    pub async fn open(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Response<Incoming>, BoxError> {
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let mut request = request.body(Full::new(body.into()))?;
        request.headers_mut().entry("host").or_insert(self.target.authority().parse()?);
        let stream = TokioIo::new(self.target.connect("http/1.1").await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }
}

impl HttpReply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}
