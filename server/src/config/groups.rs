//! The configuration, in small groups whose values are already validated.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use crate::backup::WriterSettings;
use crate::backup::store::Location;
pub(crate) use crate::disk::Backend;
use crate::disk::DirSettings;
use crate::insight::audit::AuditSettings;
pub(crate) use crate::logging::{LogConfig, LogFormat, LogOutput, LogRotation};
use crate::net::{SocketOptions, TlsSettings, Url};
pub(crate) use crate::replica::auto_compaction::AutoCompaction;
use crate::service::shares::LimitTable;
use crate::telemetry::traces::TracingSettings;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub member: MemberConfig,
    pub cluster: ClusterConfig,
    pub raft: RaftConfig,
    pub storage: StorageConfig,
    pub backup: Option<BackupConfig>,
    pub audit: Option<AuditSettings>,
    pub checks: CorruptionChecks,
    pub limits: Limits,
    pub sharing: SharingConfig,
    pub client: ClientConfig,
    pub peer: PeerConfig,
    pub sockets: SocketOptions,
    pub auth: AuthConfig,
    pub proxy: ProxyConfig,
    pub log: LogConfig,
    pub tracing: Option<TracingSettings>,
}

#[derive(Clone, Debug)]
pub(crate) struct MemberConfig {
    pub name: String,
    pub watch_progress_interval: Duration,
    /// Applying one entry for longer than this is logged.
    pub slow_apply: Duration,
    /// A unary request that takes longer than this is logged.
    pub slow_request: Duration,
}

/// How a member without data finds its cluster, and the rules for changing that cluster.
#[derive(Clone, Debug)]
pub(crate) struct ClusterConfig {
    pub source: ClusterSource,
    pub state: InitialState,
    /// Salts member IDs. Under discovery it is the discovery token or URL.
    pub token: String,
    /// Zero skips the wait for this member's own names.
    pub resolve_timeout: Duration,
    /// Run as a proxy if discovery finds the cluster full.
    pub fall_back_to_proxy: bool,
    pub force_new: bool,
    pub replace_absent_after: Duration,
    pub strict_reconfig_check: bool,
    pub max_learners: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InitialState {
    New,
    Existing,
    /// Ask the listed members which of the two it is.
    Auto,
}

#[derive(Clone, Debug)]
pub(crate) enum ClusterSource {
    Static(InitialCluster),
    Srv { domain: String, service_suffix: Option<String> },
    V3(Box<V3Discovery>),
    V2 { service: Url, path: String },
}

/// Each member's peer URLs, by name.
pub(crate) type InitialCluster = BTreeMap<String, Vec<Url>>;

#[derive(Clone, Debug)]
pub(crate) struct V3Discovery {
    pub endpoints: Vec<Url>,
    pub dial_timeout: Duration,
    pub request_timeout: Duration,
    pub tls: TlsSettings,
    pub login: Option<(String, Secret)>,
}

/// Text that must stay out of logs.
#[derive(Clone)]
pub(crate) struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("<secret>")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RaftConfig {
    /// The length of one tick. At least a millisecond.
    pub heartbeat_interval: Duration,
    /// At least five heartbeats.
    pub election_timeout: Duration,
    pub pre_vote: bool,
    pub initial_tick_advance: bool,
    /// Applied entries between two cuts of the log. Never zero.
    pub snapshot_count: u64,
    /// Entries kept behind a cut for slow followers.
    pub snapshot_catchup_entries: u64,
    /// The most that a cut leaves of those in memory. It has no flag; the simulation lowers it.
    pub applied_entry_bytes: u64,
}

impl RaftConfig {
    pub(crate) fn election_ticks(&self) -> usize {
        (self.election_timeout.as_millis() / self.heartbeat_interval.as_millis()) as usize
    }

    /// In seconds: one and a half election timeouts, rounded up, so that a lease outlives one.
    pub(crate) fn least_lease_ttl(&self) -> i64 {
        let ticks = (3 * self.election_ticks() / 2) as u32;
        (self.heartbeat_interval * ticks).as_secs_f64().ceil() as i64
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StorageConfig {
    pub data_dir: PathBuf,
    pub wal_dir: Option<PathBuf>,
    /// `None`: the engine that the directory already has, or redb for a new one.
    pub backend: Option<Backend>,
    /// `u64::MAX` when the quota is turned off.
    pub quota_bytes: u64,
    pub cache_bytes: u64,
    /// `None`: stored values are checked only as they are read.
    pub scrub_interval: Option<Duration>,
    /// WAL segments to keep; zero keeps all.
    pub max_wals: usize,
    pub auto_compaction: Option<AutoCompaction>,
    pub unsafe_no_fsync: bool,
}

impl From<&StorageConfig> for DirSettings {
    fn from(storage: &StorageConfig) -> Self {
        let StorageConfig { data_dir, wal_dir, backend, unsafe_no_fsync, .. } = storage.clone();
        let wal_options = quorate_wal::Options { unsafe_no_fsync, ..Default::default() };
        let cache_bytes = storage.cache_bytes as usize;
        Self { data_dir, wal_dir, backend, wal_options, cache_bytes, ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BackupConfig {
    pub location: Location,
    pub writer: WriterSettings,
}

#[derive(Clone, Debug)]
pub(crate) struct CorruptionChecks {
    /// Compare hashes with the peers before serving clients.
    pub at_start: bool,
    /// How often the leader compares hashes at the current revision.
    pub periodic: Option<Duration>,
    /// How often the leader compares the hashes of recent compactions.
    pub compact_hash: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub max_request_bytes: usize,
    pub max_txn_ops: usize,
    pub max_concurrent_streams: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct SharingConfig {
    /// With what it held at the start.
    pub limits_file: Option<(PathBuf, LimitTable)>,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientConfig {
    pub listen: Vec<Url>,
    /// If there are any, HTTP is served here alone, and `listen` serves only gRPC.
    pub listen_http: Vec<Url>,
    pub listen_metrics: Vec<Url>,
    /// Sorted. May be empty on a proxy.
    pub advertise: Vec<Url>,
    pub tls: TlsSettings,
    pub enable_gateway: bool,
    pub enable_v2: bool,
    pub enable_pprof: bool,
    /// Allowed origins; empty allows all.
    pub cors: Vec<String>,
    /// Allowed `Host` names on plain HTTP; empty allows all.
    pub host_whitelist: Vec<String>,
    pub keepalive: Option<Keepalive>,
}

/// HTTP/2 pings from the server to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Keepalive {
    pub interval: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct PeerConfig {
    pub listen: Vec<Url>,
    /// Sorted, and never empty.
    pub advertise: Vec<Url>,
    pub tls: TlsSettings,
    /// Silence on a peer connection for this long ends it. At least five seconds.
    pub read_timeout: Duration,
    pub write_timeout: Duration,
    /// The source address of connections to peers (feature gate `SetMemberLocalAddr`).
    pub local_address: Option<IpAddr>,
}

#[derive(Clone, Debug)]
pub(crate) struct AuthConfig {
    /// `--auth-token` as given: `simple`, or `jwt` and its comma-separated options.
    pub token: String,
    pub token_ttl: Duration,
    /// Between 4 and 31.
    pub bcrypt_cost: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct ProxyConfig {
    pub mode: ProxyMode,
    /// How long a member that failed is left alone.
    pub failure_wait: Duration,
    pub refresh_interval: Duration,
    pub dial_timeout: Option<Duration>,
    pub write_timeout: Option<Duration>,
    pub read_timeout: Option<Duration>,
    /// A client without credentials acts as the user that the proxy's certificate names.
    pub lend_identity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProxyMode {
    Off,
    On,
    ReadOnly,
}
