//! `quorate snapshot save`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::SnapshotResponse;
use tokio::time::timeout;

use crate::cli::{display, print, remote, sole_path};
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind, Values};
use crate::disk::OnPath;
use crate::disk::files::PendingFile;
use crate::disk::snapshot::BackupHash;
use crate::net::{BoxError, CallError, ClientTls, Dialer, GrpcClient, Resolver, TlsSettings, Url};

pub(in crate::cli) static COMMAND: Command = Command {
    name: "snapshot save",
    operands: "<file>",
    summary: "Save a backup of a running quorate or etcd member. The file appears only once it is \
        whole and its hash is verified. ETCDCTL_* variables work as they do for etcdctl.",
    examples: &[
        ("From the local member", "quorate snapshot save backup.db"),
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
                    "The one member or proxy to ask.",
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
    if path.is_dir() {
        return Err(format!("{} is a directory; name the file to write", path.display()).into());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let limit = values.optional_duration("command-timeout");
        // Returning, instead of dying, is what removes the partial file.
        tokio::select! {
            saved = within(limit, "--command-timeout", save(values, path)) => saved?,
            stopped = stop_signal() => Err(stopped.map_or_else(Into::into, |()| "interrupted".into())),
        }
    })?;
    print(&format!("Snapshot saved at {}\n", path.display()))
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

async fn within<T>(
    limit: Option<Duration>,
    flag: &str,
    work: impl Future<Output = T>,
) -> Result<T, BoxError> {
    let Some(limit) = limit else { return Ok(work.await) };
    timeout(limit, work).await.map_err(|_| format!("gave up after {limit:?}; see {flag}").into())
}

async fn save(values: &Values, path: &Path) -> Result<(), BoxError> {
    let (dialer, endpoints) = remote::endpoints(values)?;
    let [url] = &endpoints[..] else {
        let origin = values.origin("endpoints");
        return Err(ConfigError::Usage(format!(
            "{origin}: a snapshot comes from one member; name exactly one"
        ))
        .into());
    };
    let mut file =
        PendingFile::create(path.with_added_extension(format!("{}.part", std::process::id())))?;
    if let Err(error) = download(&GrpcClient::new(dialer, url.clone()), values, &mut file).await {
        let may_be_tls =
            matches!(error.downcast_ref(), Some(CallError::NotSent(_) | CallError::Broken(_)));
        if may_be_tls && !url.is_tls() && speaks_tls(url).await {
            return Err(format!(
                "{url} is a TLS port: use https:// in --endpoints, with --cacert, and with \
                 --cert and --key if the server asks for a client certificate"
            )
            .into());
        }
        return Err(format!("cannot save a snapshot from {url}: {error}").into());
    }
    Ok(file.finish(path)?)
}

/// Whether the port answers a TLS hello with a handshake or an alert.
async fn speaks_tls(url: &Url) -> bool {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let probe = async {
        let dialer =
            Dialer::new(Resolver::system(), ClientTls::load(&TlsSettings::default()).ok()?);
        let mut stream = dialer.dial(url, crate::net::Alpn::None).await.ok()?;
        // A handshake record that holds an empty ClientHello.
        stream.write_all(&[22, 3, 1, 0, 4, 1, 0, 0, 0]).await.ok()?;
        let mut reply = [0; 2];
        stream.read_exact(&mut reply).await.ok().map(|_| reply)
    };
    matches!(timeout(Duration::from_secs(5), probe).await, Ok(Some([21 | 22, 3])))
}

async fn download(
    client: &GrpcClient,
    values: &Values,
    file: &mut PendingFile,
) -> Result<(), BoxError> {
    const FLAG: &str = "--keepalive-timeout";
    let silence = values.optional_duration("keepalive-timeout");
    let metadata = within(silence, FLAG, remote::log_in(client, values)).await??;
    let request = stream::iter([Bytes::new()]).boxed();
    let mut replies =
        within(silence, FLAG, client.stream(Method::Snapshot, metadata, request)).await??;

    let (bar, mut hash) = (display::progress("saving", 0), BackupHash::default());
    while let Some(reply) = within(silence, FLAG, replies.next()).await? {
        let SnapshotResponse { blob, remaining_bytes, .. } = Message::decode(reply?)?;
        file.write_all(&blob).on("write", file.path())?;
        hash.update(&blob);
        bar.inc(blob.len() as u64);
        bar.set_length(bar.position().saturating_add(remaining_bytes));
    }
    if !hash.matches() {
        return Err("what arrived does not match its SHA-256; try again".into());
    }
    Ok(())
}
