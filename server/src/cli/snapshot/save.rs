//! `quorate snapshot save`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use quorate_proto::RpcError;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::{SnapshotRequest, SnapshotResponse};
use tonic::Streaming;

use super::output::{Output, is_stdout};
use crate::cli::endpoint::Endpoint;
use crate::cli::remote::{self, Remote, within};
use crate::cli::{display, print, say, sole_path};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind, Values};
use crate::disk::snapshot::BackupHash;
use crate::net::{self, BoxError, Channel, Url};
use crate::process::StopSignals;

const SILENCE_FLAG: &str = "--keepalive-timeout";

pub(in crate::cli) static COMMAND: Command = Command {
    name: "snapshot save",
    operands: "<file or ->",
    summary: "Save a backup of a running quorate or etcd member. The file appears only once it is \
        whole and its hash is verified. ETCDCTL_* variables work as they do for etcdctl.",
    examples: &[
        ("From the local member", "quorate snapshot save backup.db"),
        (
            "From any member, to standard output",
            "quorate snapshot save --endpoints m1:2379,m2:2379,m3:2379 - | gzip > backup.db.gz",
        ),
        (
            "Over mutual TLS",
            "quorate snapshot save --endpoints https://m1:2379 --cacert ca.pem --cert me.pem --key me.key backup.db",
        ),
    ],
    groups: &[
        Group {
            title: "Connection",
            flags: &[
                Flag::new(
                    "endpoints",
                    Kind::List,
                    "127.0.0.1:2379",
                    "Members or proxies. Of several, the first that shows it is up to date is used.",
                ),
                Flag::new(
                    "dial-timeout",
                    Kind::Duration,
                    "2s",
                    "How long each step of connecting may take: TCP, TLS and the first answer.",
                ),
                Flag::new(
                    "command-timeout",
                    Kind::Duration,
                    "",
                    "How long the whole save may take. Zero is no limit.",
                ),
                Flag::new(
                    "keepalive-timeout",
                    Kind::Duration,
                    "60s",
                    "How long the server may stay silent. Zero is no limit.",
                ),
                Flag::new(
                    "keepalive-time",
                    Kind::Duration,
                    "",
                    "Accepted as etcdctl's, and not used.",
                ),
            ],
        },
        remote::SECURITY,
    ],
};

pub(in crate::cli) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    arguments.values.read_environment("ETCDCTL", environment)?;
    let (path, values) = (sole_path(&arguments, &COMMAND)?, &arguments.values);
    remote::block_on(async {
        let limit = values.optional_duration("command-timeout");
        let mut signals = StopSignals::new()?;
        // Returning, instead of dying, is what removes the partial file.
        tokio::select! {
            saved = within(limit, "--command-timeout", save(values, path)) => saved??,
            _ = signals.next() => return Err("interrupted".into()),
        }
        if is_stdout(path) {
            return Ok(ExitCode::SUCCESS);
        }
        print(&format!("Snapshot saved at {}\n", path.display()))
    })
}

async fn save(values: &Values, path: &Path) -> Result<(), BoxError> {
    let remote = Remote::new(values)?;
    // A member that lags or is cut off has old data. Named alone, it may be the last one left.
    let has_choice = remote.endpoints.len() > 1;
    let (mut untried, mut failures) = (remote.endpoints.clone(), Vec::new());
    while !untried.is_empty() {
        let mut output = Output::open(path)?;
        let begin = async |channel| {
            let mut endpoint = Endpoint::new(channel, &remote, values, SILENCE_FLAG);
            match has_choice {
                true => log_in_if_current(&mut endpoint, values).await?,
                false => endpoint.log_in(values).await?,
            }
            Transfer::begin(endpoint.channel, values).await
        };
        let mut transfer = match remote.first_answer(&untried, None, begin).await {
            Ok(transfer) => transfer,
            Err(refusals) => {
                failures.extend(refusals);
                break;
            }
        };
        match transfer.copy_to(&mut output).await? {
            Ok(()) => {
                output.finish().await?;
                if has_choice {
                    say(&format!("Taken from {}", transfer.url));
                }
                return Ok(());
            }
            Err(broken) => failures.push(remote::blame(&transfer.url, &broken)),
        }
        // What has gone to standard output cannot be taken back.
        untried.retain(|url| *url != transfer.url && !is_stdout(path));
    }
    Err(format!("cannot save a snapshot: {}", failures.join("; ")).into())
}

async fn log_in_if_current(endpoint: &mut Endpoint, values: &Values) -> Result<(), BoxError> {
    if endpoint.log_in_to_voter(values).await?.leader == 0 {
        return Err("it has no leader; name it alone to save what it has".into());
    }
    let caught_up = endpoint.catch_up().await;
    caught_up.map_err(|error| format!("it has not shown that it is up to date: {error}").into())
}

/// A snapshot that a member has begun to send.
struct Transfer {
    url: Url,
    first: Option<SnapshotResponse>,
    rest: Streaming<SnapshotResponse>,
    silence: Option<Duration>,
}

impl Transfer {
    async fn begin(channel: Channel, values: &Values) -> Result<Self, BoxError> {
        let (url, silence) = (channel.url().clone(), values.optional_duration("keepalive-timeout"));
        let mut client = MaintenanceClient::new(channel);
        let rest =
            net::reply(within(silence, SILENCE_FLAG, client.snapshot(SnapshotRequest {})).await?)?;
        let mut transfer = Self { url, first: None, rest, silence };
        transfer.first = transfer.next().await?;
        Ok(transfer)
    }

    async fn next(&mut self) -> Result<Option<SnapshotResponse>, RpcError> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        within(self.silence, SILENCE_FLAG, self.rest.message()).await?.map_err(net::rpc_error)
    }

    /// The outer error is the output's. The inner one is the member's, so another may do better.
    async fn copy_to(&mut self, output: &mut Output<'_>) -> Result<Result<(), String>, BoxError> {
        let (bar, mut hash) = (display::progress("saving", 0), BackupHash::default());
        while let Some(reply) = self.next().await.transpose() {
            let SnapshotResponse { blob, remaining_bytes, .. } = match reply {
                Ok(reply) => reply,
                Err(broken) => return Ok(Err(broken.to_string())),
            };
            output.write(&blob).await?;
            hash.update(&blob);
            bar.inc(blob.len() as u64);
            bar.set_length(bar.position().saturating_add(remaining_bytes));
        }
        let mismatch = || "what arrived does not match its SHA-256; try again".into();
        Ok(hash.matches().then_some(()).ok_or_else(mismatch))
    }
}
