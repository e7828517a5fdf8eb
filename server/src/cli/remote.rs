//! Reaching a cluster as a client, with etcdctl's flags.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorate_proto::{Code, RpcError};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::config::{ConfigError, Flag, Group, Kind, Values};
use crate::net::{BoxError, Channel, ClientTls, Dialer, Resolver, Url};

/// For `--dial-timeout=0`.
const DEFAULT_DIAL_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a member that has connected may keep the others from being asked.
const HEAD_START: Duration = Duration::from_secs(2);

#[rustfmt::skip]
pub(super) const SECURITY: Group = Group {
    title: "Security",
    flags: &[
        Flag::new("key", Kind::Path, "", "The key of --cert."),
        Flag::new("cacert", Kind::Path, "", "The CAs to verify the server with, instead of the system's."),
        Flag::new("cert", Kind::Path, "", "The certificate to present."),
        Flag::new("insecure-skip-tls-verify", Kind::Bool, "", "Accept any server certificate."),
        Flag::new("insecure-transport", Kind::Bool, "true", "If false, an endpoint without a scheme uses TLS."),
        Flag::new("user", Kind::Secret, "", "The user to log in as, or user:password."),
        Flag::new("password", Kind::Secret, "", "That user's password."),
        Flag::new("auth-jwt-token", Kind::Secret, "", "A token to use instead of logging in."),
    ],
};

/// For a command whose `--key` is a key of the store.
pub(super) const SECURITY_BUT_KEY: Group =
    Group { flags: SECURITY.flags.split_at(1).1, ..SECURITY };

#[derive(Clone)]
pub(super) struct Remote {
    pub dialer: Dialer,
    pub endpoints: Vec<Url>,
    /// When the admin service last said that the caller is not root.
    pub admin_denial: Arc<parking_lot::Mutex<Option<Instant>>>,
    dial_timeout: Duration,
    kept: Option<Arc<parking_lot::Mutex<HashMap<Url, Channel>>>>,
}

impl Remote {
    /// From `--endpoints`, `--dial-timeout` and the `SECURITY` flags.
    pub(super) fn new(values: &Values) -> Result<Self, BoxError> {
        let (tls, has_tls_flags) = values.endpoint_tls();
        let wants_tls = has_tls_flags || !values.bool("insecure-transport");
        let endpoints = values.endpoints(wants_tls).map_err(ConfigError::Usage)?;
        if endpoints.is_empty() {
            let origin = values.origin("endpoints");
            return Err(ConfigError::Usage(format!("{origin}: name at least one member")).into());
        }
        Ok(Self {
            dialer: Dialer::new(Resolver::system(), ClientTls::load(&tls)?),
            endpoints,
            dial_timeout: values.optional_duration("dial-timeout").unwrap_or(DEFAULT_DIAL_TIMEOUT),
            admin_denial: Arc::default(),
            kept: None,
        })
    }

    /// Its channels to one URL share a connection, until that URL is forgotten.
    pub(super) fn keeping_connections(self) -> Self {
        Self { kept: Some(Arc::default()), ..self }
    }

    pub(super) fn forget(&self, url: &Url) {
        self.kept.iter().for_each(|kept| drop(kept.lock().remove(url)));
    }

    pub(super) fn channel(&self, url: &Url) -> Channel {
        let new = || Channel::new(&self.dialer, url.clone(), self.dial_timeout, "--dial-timeout");
        let Some(kept) = &self.kept else { return new() };
        kept.lock().entry(url.clone()).or_insert_with(new).clone()
    }

    /// Connects to all of `urls` at once, and gives the first answer, or else every failure.
    /// They take turns at being asked, since a member counts an abandoned call as a failed one.
    pub(super) async fn first_answer<T>(
        &self,
        urls: &[Url],
        command_timeout: Option<Duration>,
        ask: impl AsyncFn(Channel) -> Result<T, BoxError>,
    ) -> Result<T, Vec<String>> {
        let turn = Mutex::new(());
        let attempt = async |url: &Url| {
            let channel = self.channel(url);
            within(command_timeout, "--command-timeout", channel.connect()).await??;
            let _turn = timeout(HEAD_START, turn.lock()).await;
            ask(channel).await
        };
        let mut attempts: FuturesUnordered<_> =
            urls.iter().map(async |url| attempt(url).await.map_err(|it| blame(url, &it))).collect();
        let mut failures = Vec::new();
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(failure) => failures.push(failure),
            }
        }
        Err(failures)
    }
}

/// The error's text, naming the URL once.
pub(super) fn blame(url: &Url, error: &dyn std::fmt::Display) -> String {
    let text = error.to_string();
    if text.contains(url.as_str()) { text } else { format!("{url}: {text}") }
}

pub(super) fn logs_in(values: &Values) -> bool {
    values.optional_text("auth-jwt-token").is_none() && values.optional_text("user").is_some()
}

/// The same connection, with the token that identifies the caller.
pub(super) async fn log_in(channel: &Channel, values: &Values) -> Result<Channel, BoxError> {
    if let Some(token) = values.optional_text("auth-jwt-token") {
        return Ok(channel.with_token(Some(token.parse()?)));
    }
    let Some(user) = values.optional_text("user") else { return Ok(channel.clone()) };
    let (name, password) = match (values.optional_text("password"), user.split_once(':')) {
        (Some(password), _) => (user, password),
        (None, Some((name, password))) => (name.into(), password.into()),
        (None, None) => return Err("--user needs --password or ETCDCTL_PASSWORD".into()),
    };
    Ok(channel.log_in(name, password).await?)
}

/// `flag` is the one that sets the limit.
pub(super) async fn within<T>(
    limit: Option<Duration>,
    flag: &str,
    work: impl Future<Output = T>,
) -> Result<T, RpcError> {
    let Some(limit) = limit else { return Ok(work.await) };
    timeout(limit, work).await.map_err(|_| {
        RpcError::new(Code::DeadlineExceeded, format!("gave up after {limit:?}; see {flag}"))
    })
}

/// Does not wait for a write or a lookup that a timeout has left behind on another thread.
pub(super) fn block_on<T>(
    command: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
