//! The name servers of one resolv.conf, asked in turn.
//!
//! hickory's own pool gives all servers one timeout together, and gives up at a refusal. So to
//! hickory's resolver, these are a single connection.

use std::collections::HashSet;
use std::future::{Ready, ready};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use hickory_resolver::config::ConnectionConfig;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::DnsHandle;
use hickory_resolver::proto::op::{DnsRequest, DnsResponse, Query, ResponseCode};
use hickory_resolver::proto::rr::RecordType;
use hickory_resolver::{ConnectionProvider, PoolContext};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::conf::Conf;
use super::exchange::exchange;

/// How long a server that was last found silent keeps the next one waiting.
const HEAD_START: Duration = Duration::from_millis(100);
const TOO_LATE: &str = "did not answer in time";
/// For each server. Past it, they are all forgotten.
const MAX_DROPPED_QUESTIONS: usize = 4096;

#[derive(Clone)]
pub(super) struct NameServers {
    shared: Arc<Shared>,
    /// Asks even a server that was found silent in its turn.
    keeps_order: bool,
}

struct Shared {
    conf: Conf,
    /// One for each of `conf.servers`.
    health: Vec<Mutex<Health>>,
    turn: AtomicUsize,
    /// How often a server was not waited for in its turn.
    shortcuts: AtomicUsize,
    runtime: TokioRuntimeProvider,
}

/// Callers have limits shorter than a server's timeout. If each lookup had to wait that out, none
/// would ever get past a dead server.
#[derive(Default)]
struct Health {
    is_silent: bool,
    last_heard: Option<Instant>,
    last_head_start: Option<Instant>,
    /// The questions that it did not answer when it was last asked them.
    dropped: HashSet<Vec<Query>>,
}

impl NameServers {
    pub(super) fn new(conf: Conf) -> Self {
        let health = conf.servers.iter().map(|_| Mutex::default()).collect();
        let (turn, shortcuts, runtime) = Default::default();
        Self {
            shared: Arc::new(Shared { conf, health, turn, shortcuts, runtime }),
            keeps_order: false,
        }
    }

    pub(super) fn in_strict_order(&self) -> Self {
        Self { keeps_order: true, ..self.clone() }
    }

    pub(super) fn shortcuts(&self) -> usize {
        self.shared.shortcuts.load(Relaxed)
    }

    pub(super) fn conf(&self) -> &Conf {
        &self.shared.conf
    }

    /// The first answer that says what the name has, or that it has nothing.
    async fn ask(self, request: DnsRequest) -> Result<DnsResponse, NetError> {
        let Shared { conf, health, turn, shortcuts, .. } = &*self.shared;
        if conf.servers.is_empty() {
            return Err("no name server is configured".into());
        }
        let mut order: Vec<_> = (0..conf.servers.len()).collect();
        if conf.options.rotate {
            // An AAAA question follows each A question, and would leave that the same turn always.
            let is_second = request.queries.iter().all(|it| it.query_type == RecordType::AAAA);
            order.rotate_left(turn.fetch_add((!is_second).into(), Relaxed) % conf.servers.len());
        }
        let mut failures = vec![String::new(); order.len()];
        // Decided once, so that this lookup's own attempts each have the whole timeout.
        let has_dropped = |it: &Mutex<Health>| it.lock().dropped.contains(&request.queries);
        let is_hurried: Vec<_> =
            health.iter().map(|it| !self.keeps_order && has_dropped(it)).collect();
        for _ in 0..conf.options.attempts {
            let (silent, live): (Vec<_>, Vec<_>) = order
                .iter()
                .partition(|&&server| !self.keeps_order && health[server].lock().is_silent);
            for (place, &server) in order.iter().enumerate() {
                let outcome = if live.contains(&server) {
                    self.ask_in_turn(server, &request, is_hurried[server]).await
                } else if !live.is_empty() && self.is_due_a_head_start(server) {
                    let early = tokio::time::timeout(HEAD_START, self.ask_one(server, &request));
                    early.await.unwrap_or_else(|_| Err(String::new()))
                } else {
                    continue;
                };
                match outcome {
                    Ok(response) => {
                        let skipped_one = order[..place].iter().any(|it| silent.contains(it));
                        shortcuts.fetch_add(skipped_one.into(), Relaxed);
                        return Ok(response);
                    }
                    Err(failure) => failures[server] = failure,
                }
            }
            for server in silent {
                match self.ask_in_turn(server, &request, is_hurried[server]).await {
                    Ok(response) => return Ok(response),
                    Err(failure) => failures[server] = failure,
                }
            }
        }
        let each = conf.servers.iter().zip(failures).map(|(at, why)| format!("{at} {why}"));
        Err(format!("no name server helped: {}", each.collect::<Vec<_>>().join(", ")).into())
    }

    /// It gets only a head start for a question that it dropped the last time, as it will all those
    /// about a search domain whose own servers are down.
    async fn ask_in_turn(
        &self,
        server: usize,
        request: &DnsRequest,
        is_hurried: bool,
    ) -> Result<DnsResponse, String> {
        let patience = if is_hurried { HEAD_START } else { Duration::MAX };
        tokio::time::timeout(patience, self.ask_one(server, request)).await.unwrap_or_else(|_| {
            self.shared.shortcuts.fetch_add(1, Relaxed);
            Err(TOO_LATE.into())
        })
    }

    /// Once in a timeout, so that it gets its place back soon after it recovers.
    fn is_due_a_head_start(&self, server: usize) -> bool {
        let last = &mut self.shared.health[server].lock().last_head_start;
        let is_due = last.is_none_or(|last| last.elapsed() >= self.shared.conf.timeout());
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    /// Goes on without its caller, to learn whether the server answers at all.
    async fn ask_one(&self, server: usize, request: &DnsRequest) -> Result<DnsResponse, String> {
        let (shared, request, began) = (self.shared.clone(), request.clone(), Instant::now());
        let asking = tokio::spawn(async move {
            let (Shared { conf, .. }, question) = (&*shared, request.queries.clone());
            let ask =
                async { exchange(conf.servers[server].socket_address()?, request, conf).await };
            let outcome = ask.await;
            match &outcome {
                Ok(_) => shared.note_answer(server, &question),
                Err(error) if is_timeout(error) => shared.note_no_answer(server, question, began),
                Err(_) => {}
            }
            judge(outcome)
        });
        asking.await.unwrap_or_else(|_| Err("was not asked".into()))
    }
}

impl Shared {
    fn note_answer(&self, server: usize, question: &[Query]) {
        let mut health = self.health[server].lock();
        health.dropped.remove(question);
        (health.last_heard, health.last_head_start) = (Some(Instant::now()), None);
        if std::mem::take(&mut health.is_silent) {
            info!(server = %self.conf.servers[server], "a name server answers again");
        }
    }

    fn note_no_answer(&self, server: usize, question: Vec<Query>, asked: Instant) {
        let mut health = self.health[server].lock();
        if health.dropped.len() == MAX_DROPPED_QUESTIONS {
            health.dropped.clear();
        }
        // One that drops only some questions, such as those for AAAA, is not silent.
        let is_news = health.dropped.insert(question) && health.last_heard < Some(asked);
        if is_news && !std::mem::replace(&mut health.is_silent, true) {
            warn!(server = %self.conf.servers[server], "a name server does not answer");
        }
    }
}

fn is_timeout(error: &NetError) -> bool {
    matches!(error, NetError::Timeout)
        || matches!(error, NetError::Io(error) if error.kind() == std::io::ErrorKind::TimedOut)
}

/// `Err` says why another server must be asked.
fn judge(outcome: Result<DnsResponse, NetError>) -> Result<DnsResponse, String> {
    let response = outcome.map_err(|error| match error {
        _ if is_timeout(&error) => TOO_LATE.into(),
        NetError::Io(error) => format!("cannot be reached: {error}"),
        error => format!("failed: {error}"),
    })?;
    let is_lame =
        response.answers.is_empty() && !response.authoritative && !response.recursion_available;
    match response.response_code {
        _ if response.truncation => Err("cut its answer short".into()),
        ResponseCode::NoError if is_lame => Err("does not look up names for others".into()),
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(response),
        ResponseCode::Refused => Err("answered REFUSED".into()),
        ResponseCode::ServFail => Err("answered SERVFAIL".into()),
        code => Err(format!("answered with error {}", u16::from(code))),
    }
}

impl DnsHandle for NameServers {
    type Response = BoxStream<'static, Result<DnsResponse, NetError>>;
    type Runtime = TokioRuntimeProvider;

    fn send(&self, request: DnsRequest) -> Self::Response {
        stream::once(self.clone().ask(request)).boxed()
    }
}

impl ConnectionProvider for NameServers {
    type Conn = Self;
    type FutureConn = Ready<Result<Self, NetError>>;
    type RuntimeProvider = TokioRuntimeProvider;

    fn new_connection(
        &self,
        _: IpAddr,
        _: &ConnectionConfig,
        _: &PoolContext,
    ) -> Result<Self::FutureConn, NetError> {
        Ok(ready(Ok(self.clone())))
    }

    fn runtime_provider(&self) -> &TokioRuntimeProvider {
        &self.shared.runtime
    }
}
