//! `quorate snapshot save`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use quorate_proto::RpcError;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::{SnapshotRequest, SnapshotResponse};
use tonic::Streaming;
use tonic::metadata::MetadataValue;

use super::output::{Output, is_stdout};
use crate::cli::remote::{self, Remote, within};
use crate::cli::{display, print, sole_path};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind, Values};
use crate::disk::snapshot::BackupHash;
use crate::net::{self, BoxError, Channel, Url};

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
                    "Members or proxies. Of several, the first that answers and has a leader is used.",
                ),
                Flag::new("dial-timeout", Kind::Duration, "2s", "How long connecting may take."),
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
        // Returning, instead of dying, is what removes the partial file.
        tokio::select! {
            saved = within(limit, "--command-timeout", save(values, path)) => saved??,
            stopped = stop_signal() => {
                return Err(stopped.map_or_else(Into::into, |()| "interrupted".into()));
            }
        }
        if is_stdout(path) {
            return Ok(ExitCode::SUCCESS);
        }
        print(&format!("Snapshot saved at {}\n", path.display()))
    })
}

async fn stop_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn save(values: &Values, path: &Path) -> Result<(), BoxError> {
    let remote = Remote::new(values)?;
    // A member that is cut off has old data. Named alone, it may be the last one left.
    let needs_leader = remote.endpoints.len() > 1;
    let (mut untried, mut failures) = (remote.endpoints.clone(), Vec::new());
    while !untried.is_empty() {
        let mut output = Output::open(path)?;
        let begin = async |channel| Transfer::begin(channel, values, needs_leader).await;
        let mut transfer = match remote.first_answer(&untried, None, begin).await {
            Ok(transfer) => transfer,
            Err(refusals) => {
                failures.extend(refusals);
                break;
            }
        };
        match transfer.copy_to(&mut output).await? {
            Ok(()) => return output.finish().await,
            Err(broken) => failures.push(remote::blame(&transfer.url, &broken)),
        }
        // What has gone to standard output cannot be taken back.
        untried.retain(|url| *url != transfer.url && !is_stdout(path));
    }
    Err(format!("cannot save a snapshot: {}", failures.join("; ")).into())
}

/// A snapshot that a member has begun to send.
struct Transfer {
    url: Url,
    first: Option<SnapshotResponse>,
    rest: Streaming<SnapshotResponse>,
    silence: Option<Duration>,
}

impl Transfer {
    async fn begin(
        channel: Channel,
        values: &Values,
        needs_leader: bool,
    ) -> Result<Self, BoxError> {
        let (url, silence) = (channel.url().clone(), values.optional_duration("keepalive-timeout"));
        let channel = within(silence, SILENCE_FLAG, remote::log_in(&channel, values)).await??;
        let mut request = tonic::Request::new(SnapshotRequest {});
        if needs_leader {
            request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
        }
        let mut client = MaintenanceClient::new(channel);
        let rest = net::reply(within(silence, SILENCE_FLAG, client.snapshot(request)).await?)?;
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
