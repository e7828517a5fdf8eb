//! The web page of `quorate console`: its files, and an HTTP server for one operator's browser.
//!
//! Every path begins with the token. Below it, `api/<question>` goes to the caller's `Answers`,
//! and the rest are the page's files. This room knows nothing of the cluster.

mod assets;
mod guard;
mod reply;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Request, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use guard::Guard;
pub(crate) use guard::loopback_address;

/// Further ones wait in the kernel's queue. A browser opens six.
const MOST_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failed accept, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What the page may ask. No answer may change anything.
pub(crate) trait Answers {
    async fn answer(&self, question: &str, query: Query<'_>) -> Result<Answer, Failure>;
}

pub(crate) enum Answer {
    Json(serde_json::Value),
    Bytes(Bytes),
}

/// The page shows the text.
#[derive(Debug)]
pub(crate) enum Failure {
    UnknownQuestion,
    BadQuestion(String),
    Cluster(String),
}

#[derive(Clone, Copy)]
pub(crate) struct Query<'a>(&'a str);

impl Query<'_> {
    /// Empty if it is absent.
    pub(crate) fn text(self, name: &str) -> String {
        let found = form_urlencoded::parse(self.0.as_bytes()).find(|(it, _)| it == name);
        found.map(|(_, value)| value.into_owned()).unwrap_or_default()
    }

    /// Zero if it is absent.
    pub(crate) fn number(self, name: &str) -> Result<i64, Failure> {
        match self.text(name).as_str() {
            "" => Ok(0),
            text => text.parse().map_err(|_| {
                Failure::BadQuestion(format!("{name} must be a whole number, not {text:?}"))
            }),
        }
    }
}

pub(crate) struct Console {
    listener: TcpListener,
    guard: Guard,
}

impl Console {
    /// `address` is from `loopback_address`.
    pub(crate) async fn bind(address: SocketAddr) -> io::Result<Self> {
        Ok(Self { listener: TcpListener::bind(address).await?, guard: Guard::new() })
    }

    /// Whoever has it can read all that the operator can.
    pub(crate) fn url(&self) -> io::Result<String> {
        Ok(format!("http://{}/{}/", self.listener.local_addr()?, self.guard.token()))
    }

    /// Dropping the future closes every connection.
    pub(crate) async fn serve(&self, answers: &impl Answers) -> Infallible {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                    match accepted {
                        Ok((stream, _)) => connections.push(self.converse(stream, answers)),
                        Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                    }
                }
                Some(()) = connections.next() => {}
            }
        }
    }

    async fn converse(&self, stream: TcpStream, answers: &impl Answers) {
        _ = stream.set_nodelay(true);
        let service = service_fn(|request: Request<_>| async move {
            Ok::<_, Infallible>(self.respond(request.map(drop), answers).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn respond(&self, request: Request<()>, answers: &impl Answers) -> reply::Reply {
        let path = match self.guard.admit(&request) {
            Ok(path) => path,
            Err(refusal) => return reply::refusal(refusal.status, refusal.advice),
        };
        if let Some(question) = path.strip_prefix("/api/") {
            let query = Query(request.uri().query().unwrap_or_default());
            return reply::answer(answers.answer(question, query).await);
        }
        if path.is_empty() {
            // The page's links are relative, so they need the last slash.
            return reply::redirect(&format!("/{}/", self.guard.token()));
        }
        match assets::find(path) {
            Some((content_type, text)) => reply::file(content_type, text),
            None => reply::refusal(StatusCode::NOT_FOUND, "The console has no such page."),
        }
    }
}
