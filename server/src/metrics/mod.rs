//! Prometheus metrics under etcd's names and buckets, so that its alerts and dashboards work.
//!
//! A label lookup hashes and locks: on a hot path, resolve the child once and keep it.

mod call_clock;

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, TextEncoder, exponential_buckets,
};

pub(crate) use call_clock::CallClock;

/// Declares `NAME: Type = "name", "help" [, labels [..]] [, buckets(first, count)];`, where each
/// bucket is twice the one before. Without `buckets`, a histogram has Prometheus's default ones.
macro_rules! metrics {
    ($($metric:ident: $kind:ident = $name:literal, $help:literal
        $(, labels $labels:expr)? $(, buckets($first:literal, $count:literal))?;)*) => {
        $(
            #[doc = $help]
            pub(crate) static $metric: LazyLock<$kind> = LazyLock::new(|| {
                let options = Opts::new($name, $help);
                $(let options = doubling(options, $first, $count);)?
                register(metrics!(@new $kind, options $(, $labels)?))
            });
        )*

        /// A metric is reported from the start, not from its first use.
        fn register_all() {
            $(LazyLock::force(&$metric);)*
        }
    };
    (@new $kind:ident, $options:ident) => { $kind::with_opts($options) };
    (@new $kind:ident, $options:ident, $labels:expr) => { $kind::new($options.into(), &$labels) };
}

metrics! {
    HAS_LEADER: IntGauge = "etcd_server_has_leader", "1 while this member knows a leader.";
    IS_LEADER: IntGauge = "etcd_server_is_leader", "1 while this member leads.";
    IS_LEARNER: IntGauge = "etcd_server_is_learner", "1 while this member is a learner.";
    LEADER_CHANGES: IntCounter = "etcd_server_leader_changes_seen_total", "New leaders seen.";
    PROPOSALS_COMMITTED: IntGauge = "etcd_server_proposals_committed_total", "The commit index.";
    PROPOSALS_APPLIED: IntGauge = "etcd_server_proposals_applied_total", "The applied index.";
    PROPOSALS_PENDING: IntGauge = "etcd_server_proposals_pending", "Proposals awaiting a result.";
    PROPOSALS_FAILED: IntCounter =
        "etcd_server_proposals_failed_total", "Proposals dropped, timed out or abandoned.";
    READ_INDEXES_FAILED: IntCounter =
        "etcd_server_read_indexes_failed_total", "Reads that could not be linearized.";
    SLOW_APPLIES: IntCounter = "etcd_server_slow_apply_total", "Entries that were slow to apply.";
    HEALTH_SUCCESSES: IntCounter = "etcd_server_health_success", "Passed checks of /health.";
    HEALTH_FAILURES: IntCounter = "etcd_server_health_failures", "Failed checks of /health.";
    HEALTH_CHECK: IntGaugeVec = "etcd_server_healthcheck",
        "1 if a probe of /livez or /readyz last passed.", labels ["type", "name"];
    HEALTH_CHECKS: IntCounterVec = "etcd_server_healthchecks_total",
        "Probes of /livez and /readyz.", labels ["type", "name", "status"];
    QUOTA_BYTES: IntGauge = "etcd_server_quota_backend_bytes", "The storage quota.";
    SERVER_ID: IntGaugeVec = "etcd_server_id", "1 for this member's ID.", labels ["server_id"];
    SERVER_VERSION: IntGaugeVec =
        "etcd_server_version", "1 for the version announced.", labels ["server_version"];
    CLUSTER_VERSION: IntGaugeVec =
        "etcd_cluster_version", "1 for the cluster's minor version.", labels ["cluster_version"];

    BUILD_INFO: IntGaugeVec = "quorate_build_info", "1 for quorate's version.", labels ["version"];
    ALARM_IS_ACTIVE: IntGaugeVec =
        "quorate_alarm_active", "1 while any member has raised this alarm.", labels ["alarm"];
    DISK_IS_STALLED: IntGauge = "quorate_disk_stalled", "1 while the WAL's disk is stalled or full.";
    DISK_STALLS: IntCounter = "quorate_disk_stalls_total", "Times that the WAL's disk has stalled.";
    APPLY_IS_BLOCKED: IntGauge =
        "quorate_apply_blocked", "1 while a logged write waits for a damaged value.";
    MEMBERS_REPLACED: IntCounter = "quorate_members_replaced_total",
        "Members without data that this member has let replace their former selves.";
    SET_ASIDE_DIRECTORIES: IntGauge = "quorate_set_aside_directories",
        "Copies of its damaged files that this member has kept when it replaced itself.";
    SPANS_EXPORTED: IntCounter =
        "quorate_trace_spans_exported_total", "Spans that the collector has taken.";
    SPANS_DROPPED: IntCounter =
        "quorate_trace_spans_dropped_total", "Spans lost to a full queue or a failed export.";

    PROXY_MEMBERS: IntGaugeVec = "quorate_proxy_members",
        "Members' client URLs, by whether they answer and have a leader.", labels ["state"];
    PROXY_MEMBER_IN_USE: IntGaugeVec = "quorate_proxy_member_in_use",
        "1 for the member to which new calls go.", labels ["member", "url"];
    PROXY_FAILOVERS: IntCounter =
        "quorate_proxy_failovers_total", "Moves from a member that has failed to another.";
    PROXY_SHARING_WATCHES: IntGauge =
        "quorate_proxy_sharing_watches", "Clients' watches that read from a shared one.";

    BUDGET_USED: IntGaugeVec =
        "quorate_budget_used", "What clients hold of a budget, in its unit.", labels ["budget"];
    BUDGET_CAPACITY: IntGaugeVec = "quorate_budget_capacity",
        "Bytes, or a count of connections, backups or heavy writes.", labels ["budget"];
    BUDGET_WAITS: IntCounterVec =
        "quorate_budget_waits_total", "Waits for room in a budget.", labels ["budget"];
    CLIENTS_LIMITED: IntCounterVec = "quorate_client_limited_total",
        "Times that a client met a limit or the end of its share.",
        labels ["client", "limit", "action"];
    WRITES_HELD_BACK: IntCounter = "quorate_writes_held_back_total",
        "Writes that waited outside the log, to leave room for other clients.";
    LIMITS_FILE_IS_GOOD: IntGauge =
        "quorate_client_limits_file_ok", "0 while --client-limits-file cannot be loaded.";

    AUDIT_LINES: IntCounter = "quorate_audit_lines_total", "Lines written to the audit log.";
    AUDIT_DROPPED_LINES: IntCounter =
        "quorate_audit_dropped_lines_total", "Lines that the audit log could not take.";

    CERTIFICATE_EXPIRY: IntGaugeVec = "quorate_certificate_expiry_timestamp_seconds",
        "When the certificate in use from this flag's file expires.", labels ["flag"];
    TLS_FILE_IS_GOOD: IntGaugeVec = "quorate_tls_file_ok",
        "0 while this flag's file cannot be loaded, and the last good one is used.", labels ["flag"];
    TLS_RELOAD_FAILURES: IntCounterVec = "quorate_tls_reload_failures_total",
        "Changes of this flag's file that could not be loaded.", labels ["flag"];

    BACKUP_ENABLED: IntGauge = "quorate_backup_enabled", "1 if this member has --backup-url.";
    BACKUP_LAG_SECONDS: Gauge = "quorate_backup_lag_seconds",
        "The age of the oldest write that this member has applied and the archive cannot restore.";
    BACKUP_LAST_SUCCESS: Gauge = "quorate_backup_last_success_timestamp_seconds",
        "When this member last added to an archive that can be restored, or found it up to date.";
    BACKUP_REVISION: IntGauge =
        "quorate_backup_revision", "The newest revision that the archive can restore.";
    BACKUP_FAILURES: IntCounter = "quorate_backup_failures_total", "Steps of backup that failed.";
    BACKUP_UPLOADED_BYTES: IntCounter =
        "quorate_backup_uploaded_bytes_total", "Bytes that this member has put in the archive.";
    BACKUP_BASES: IntCounter = "quorate_backup_bases_total", "Bases that this member has taken.";
    BACKUP_GAPS: IntCounter = "quorate_backup_gaps_total", "Gaps that this member has recorded.";

    WAL_FSYNC_SECONDS: Histogram =
        "etcd_disk_wal_fsync_duration_seconds", "Time to sync the WAL.", buckets(0.001, 14);
    BACKEND_COMMIT_SECONDS: Histogram = "etcd_disk_backend_commit_duration_seconds",
        "Time for the disk to commit a checkpoint that has been written.", buckets(0.001, 14);
    CHECKPOINT_SECONDS: Histogram = "quorate_checkpoint_duration_seconds",
        "Time for a whole checkpoint, with its pauses for the WAL's sake.", buckets(0.001, 16);
    DEFRAG_SECONDS: Histogram = "etcd_disk_backend_defrag_duration_seconds",
        "Time to rebuild the checkpoint store.", buckets(0.1, 13);

    DB_SIZE_BYTES: IntGauge = "etcd_mvcc_db_total_size_in_bytes", "What the quota counts.";
    STORE_SIZE_BYTES: IntGauge =
        "quorate_store_size_bytes", "dbSize, as Status reports it.";
    DB_SIZE_IN_USE_BYTES: IntGauge =
        "etcd_mvcc_db_total_size_in_use_in_bytes", "dbSizeInUse, as Status reports it.";
    STORE_DISK_BYTES: IntGauge =
        "quorate_store_disk_bytes", "The space that segments and index take on disk.";
    CACHE_BYTES: IntGauge = "quorate_value_cache_bytes", "The memory that values take.";
    CACHE_CAPACITY_BYTES: IntGauge =
        "quorate_value_cache_capacity_bytes", "The memory that values may take.";
    CACHE_EVICTIONS: IntCounter =
        "quorate_value_cache_evictions_total", "Values dropped from memory to make room.";
    VALUES_READ: IntCounter = "quorate_values_read_total", "Values read from disk for replies.";
    VALUES_MENDED: IntCounter =
        "quorate_values_mended_total", "Damaged values of which a good copy was found.";
    VALUES_NOT_MENDED: IntCounter =
        "quorate_value_mend_failures_total", "Searches for a good copy that found none.";
    SCRUBS: IntCounter = "quorate_scrubs_total", "Finished checks of all stored values.";
    WAL_REPAIRS: IntCounter =
        "quorate_wal_repairs_total", "Interrupted writes cut off the end of the WAL at a start.";
    STORE_FAILURES: IntCounter =
        "quorate_store_failures_total", "Failed writes to the index, which is then rebuilt.";
    RANGES: IntCounter = "etcd_mvcc_range_total", "Ranges read on this member.";
    PUTS: IntCounter = "etcd_mvcc_put_total", "Puts applied.";
    DELETES: IntCounter = "etcd_mvcc_delete_total", "Deletes applied.";
    TXNS: IntCounter = "etcd_mvcc_txn_total", "Txns applied or read on this member.";
    KEYS: IntGauge = "etcd_debugging_mvcc_keys_total", "Keys in the store.";
    AUTH_REVISION: IntGauge = "etcd_debugging_auth_revision", "The revision of users and roles.";
    CURRENT_REVISION: IntGauge = "etcd_debugging_mvcc_current_revision", "The store's revision.";
    COMPACT_REVISION: IntGauge =
        "etcd_debugging_mvcc_compact_revision", "The revision of the last compaction.";
    WATCH_STREAMS: IntGauge = "etcd_debugging_mvcc_watch_stream_total", "Open watch streams.";
    WATCHERS: IntGauge = "etcd_debugging_mvcc_watcher_total", "Open watches.";
    WATCH_EVENTS: IntCounter = "etcd_debugging_mvcc_events_total", "Events sent to watchers.";

    LEASES_GRANTED: IntCounter = "etcd_debugging_lease_granted_total", "Leases granted.";
    LEASES_REVOKED: IntCounter = "etcd_debugging_lease_revoked_total", "Leases revoked.";
    LEASES_RENEWED: IntCounter =
        "etcd_debugging_lease_renewed_total", "Leases renewed while leading.";
    LEASES_EXPIRED: IntCounter =
        "etcd_debugging_server_lease_expired_total", "Leases expired while leading.";

    GRPC_STARTED: IntCounterVec = "grpc_server_started_total", "Calls begun.",
        labels ["grpc_type", "grpc_service", "grpc_method"];
    GRPC_HANDLED: IntCounterVec = "grpc_server_handled_total", "Calls ended.",
        labels ["grpc_type", "grpc_service", "grpc_method", "grpc_code"];
    GRPC_HANDLING_SECONDS: HistogramVec = "grpc_server_handling_seconds",
        "Time for a call, less what is slow on purpose.",
        labels ["grpc_type", "grpc_service", "grpc_method"];
    GRPC_PAUSED_SECONDS: CounterVec = "quorate_grpc_paused_seconds_total",
        "Time that calls spent on what is slow on purpose.",
        labels ["grpc_type", "grpc_service", "grpc_method"];
    GRPC_RECEIVED_BYTES: IntCounter =
        "etcd_network_client_grpc_received_bytes_total", "Bytes of clients' messages.";
    GRPC_SENT_BYTES: IntCounter =
        "etcd_network_client_grpc_sent_bytes_total", "Bytes of messages to clients.";

    PEER_SENT_BYTES: IntCounterVec =
        "etcd_network_peer_sent_bytes_total", "Bytes sent to a peer.", labels ["To"];
    PEER_RECEIVED_BYTES: IntCounterVec =
        "etcd_network_peer_received_bytes_total", "Bytes received from a peer.", labels ["From"];
    PEER_SEND_FAILURES: IntCounterVec =
        "etcd_network_peer_sent_failures_total", "Messages not sent to a peer.", labels ["To"];
    PEER_ROUND_TRIP_SECONDS: HistogramVec = "etcd_network_peer_round_trip_time_seconds",
        "Time for a probe of a peer.", labels ["To"], buckets(0.0001, 16);
    APPENDS_SENT: IntCounterVec =
        "quorate_peer_appends_sent_total", "Raft appends sent to a peer.", labels ["To"];
    APPENDS_RECEIVED: IntCounter = "quorate_peer_appends_received_total", "Raft appends received.";
    ACTIVE_PEERS: IntGaugeVec =
        "etcd_network_active_peers", "1 while a peer is connected.", labels ["Local", "Remote"];
    SNAPSHOTS_SENT: IntCounterVec =
        "etcd_network_snapshot_send_success", "Snapshots sent to a peer.", labels ["To"];
    SNAPSHOT_SEND_FAILURES: IntCounterVec =
        "etcd_network_snapshot_send_failures", "Snapshots that a peer missed.", labels ["To"];
    SNAPSHOTS_RECEIVED: IntCounterVec =
        "etcd_network_snapshot_receive_success", "Snapshots taken from a peer.", labels ["From"];
}

fn doubling(common_opts: Opts, first: f64, count: usize) -> HistogramOpts {
    let buckets = exponential_buckets(first, 2.0, count).expect("the declared buckets are valid");
    HistogramOpts { common_opts, buckets }
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the declared names are valid");
    prometheus::register(Box::new(metric.clone())).expect("the declared names are distinct");
    metric
}

/// Everything, in Prometheus's text format.
pub(crate) fn render() -> prometheus::Result<String> {
    register_all();
    BUILD_INFO.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    TextEncoder::new().encode_to_string(&prometheus::gather())
}
