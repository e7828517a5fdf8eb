//! Every flag of the server: etcd 3.7's, those of 3.4 to 3.6 that deployments carry, and our own.

use super::flag::Kind::{Bool, Choice, Duration, List, Millis, Number, Path, Secret, Text, Urls};
use super::flag::Treatment::{Refused, Tuning, Warned};
use super::flag::{Command, Flag, Group, Kind};

pub(crate) static SERVER: Command = Command {
    name: "",
    operands: "",
    summary: "An etcd member server. Each flag is also a variable (--data-dir is ETCD_DATA_DIR) \
              and a key in --config-file.",
    examples: &[
        ("One member on localhost:2379", "quorate"),
        (
            "One of three members",
            "quorate --name a --data-dir /var/lib/quorate \\\n  \
             --listen-client-urls http://10.0.0.1:2379 --advertise-client-urls http://10.0.0.1:2379 \\\n  \
             --listen-peer-urls http://10.0.0.1:2380 --initial-advertise-peer-urls http://10.0.0.1:2380 \\\n  \
             --initial-cluster a=http://10.0.0.1:2380,b=http://10.0.0.2:2380,c=http://10.0.0.3:2380",
        ),
        ("A proxy in front of them", "quorate --proxy on --initial-cluster a=http://10.0.0.1:2380"),
        ("Settings from a file", "quorate --config-file /etc/quorate/quorate.yml"),
    ],
    groups: &[
        Group { title: "Member", flags: MEMBER },
        Group { title: "Cluster", flags: CLUSTER },
        Group { title: "Discovery", flags: DISCOVERY },
        Group { title: "Raft", flags: RAFT },
        Group { title: "Storage", flags: STORAGE },
        Group { title: "Backup", flags: BACKUP },
        Group { title: "Clients", flags: CLIENTS },
        Group { title: "TLS", flags: TLS },
        Group { title: "Auth", flags: AUTH },
        Group { title: "Audit log", flags: AUDIT },
        Group { title: "Proxy", flags: PROXY },
        Group { title: "Logs and metrics", flags: LOGS },
        Group { title: "Traces and profiles", flags: TELEMETRY },
        Group { title: "Unsafe", flags: UNSAFE },
        Group { title: "Older spellings", flags: OLDER },
        Group { title: "Not supported", flags: UNSUPPORTED },
        Group { title: "Accepted without effect", flags: TUNING },
    ],
};

const COUNT: Kind = Kind::COUNT;
const INTEGER: Kind = Number(i64::MIN, i64::MAX);
const U32: Kind = Number(0, u32::MAX as i64);

const fn flag(name: &'static str, kind: Kind, default: &'static str, help: &'static str) -> Flag {
    Flag::new(name, kind, default, help)
}

const fn tuning(name: &'static str, kind: Kind) -> Flag {
    flag(name, kind, "", "").treated(Tuning)
}

const fn warned(name: &'static str, kind: Kind, default: &'static str, why: &'static str) -> Flag {
    flag(name, kind, default, why).treated(Warned(why))
}

#[rustfmt::skip]
const MEMBER: &[Flag] = &[
    flag("name", Text, "default", "This member's name in --initial-cluster."),
    flag("config-file", Path, "", "A YAML file that replaces all other flags and variables."),
    flag("listen-client-urls", Urls, "http://localhost:2379", "Where to listen for clients."),
    flag("listen-client-http-urls", Urls, "", "Serve HTTP here, and only gRPC on --listen-client-urls."),
    flag("advertise-client-urls", Urls, "http://localhost:2379", "Where clients reach this member."),
    flag("listen-peer-urls", Urls, "http://localhost:2380", "Where to listen for other members."),
    flag("initial-advertise-peer-urls", Urls, "http://localhost:2380", "Where other members reach this one."),
    flag("socket-reuse-port", Bool, "", "Set SO_REUSEPORT on listeners."),
    flag("feature-gates", List, "", "Name=true or false, for InitialCorruptCheck, CompactHashCheck and SetMemberLocalAddr."),
    flag("version", Bool, "", "Print the version and exit."),
];

#[rustfmt::skip]
const CLUSTER: &[Flag] = &[
    flag("initial-cluster", Text, "", "Every member as name=peer-URL, comma-separated. Without it, this member alone."),
    flag("initial-cluster-state", Choice(&["new", "existing", "auto"]), "new", "new founds a cluster, existing joins one, auto asks the listed members which. A member with data restarts."),
    flag("initial-cluster-token", Text, "etcd-cluster", "Makes the IDs of a new cluster differ from another's. With auto, a member needs it to join."),
    flag("replace-absent-after", Duration, "5m", "How long the leader must have missed a member before an auto member with its name, at another URL, replaces it."),
    flag("resolve-timeout", Duration, "30s", "How long a first start waits for its own peer names in DNS; 0 skips the wait."),
    flag("strict-reconfig-check", Bool, "true", "Refuse membership changes that would lose quorum."),
    flag("max-learners", U32, "1", "The most learners at a time. Must match on all members.")
        .aliases(&["experimental-max-learners"]),
];

#[rustfmt::skip]
const DISCOVERY: &[Flag] = &[
    flag("discovery-srv", Text, "", "Find the members in this domain's SRV records."),
    flag("discovery-srv-name", Text, "", "A suffix of the SRV service names."),
    flag("discovery-token", Text, "", "Find the members under this token in another cluster."),
    flag("discovery-endpoints", List, "", "That cluster's client endpoints."),
    flag("discovery-dial-timeout", Duration, "2s", "The limit on connecting to it."),
    flag("discovery-request-timeout", Duration, "5s", "The limit on each request to it."),
    flag("discovery-insecure-transport", Bool, "true", "Use no TLS for endpoints without a scheme, unless a certificate or CA is given."),
    flag("discovery-insecure-skip-tls-verify", Bool, "", "Accept any certificate from it."),
    flag("discovery-cert", Path, "", "The certificate to present to it."),
    flag("discovery-key", Path, "", "That certificate's key."),
    flag("discovery-cacert", Path, "", "The CAs that sign its certificates."),
    flag("discovery-user", Secret, "", "The user to log in as, or user:password."),
    flag("discovery-password", Secret, "", "That user's password."),
    flag("discovery", Secret, "", "Find the members at this URL of a v2 discovery service."),
    flag("discovery-fallback", Choice(&["exit", "proxy"]), "exit", "What to do if discovery finds the cluster full."),
];

#[rustfmt::skip]
const RAFT: &[Flag] = &[
    flag("heartbeat-interval", Millis, "100", "Milliseconds between a leader's heartbeats."),
    flag("election-timeout", Millis, "1000", "Silence that starts an election: from five heartbeats to 50000. Must match on all members."),
    flag("initial-election-tick-advance", Bool, "true", "Shorten the first election timeout after a start."),
    flag("pre-vote", Bool, "true", "Campaign only after a quorum has said that it would vote."),
    flag("snapshot-count", COUNT, "10000", "Applied entries between two cuts of the log."),
    flag("snapshot-catchup-entries", COUNT, "5000", "Entries kept behind a cut for slow followers.")
        .aliases(&["experimental-snapshot-catchup-entries"]),
    flag("raft-read-timeout", Duration, "5s", "Silence that ends a peer connection; at least 5s."),
    flag("raft-write-timeout", Duration, "5s", "A stall in writing that ends a peer connection; at least 5s."),
];

#[rustfmt::skip]
const STORAGE: &[Flag] = &[
    flag("data-dir", Path, "", "The data directory. Without it, NAME.etcd."),
    flag("wal-dir", Path, "", "A separate directory for the write-ahead log."),
    flag("backend", Choice(&["redb", "sled"]), "", "The checkpoint engine. Without it, the one in the data directory, or redb."),
    flag("quota-backend-bytes", Kind::Size(i64::MIN), "0", "Retained data that raises NOSPACE. 0 is 2 GiB; a negative number is no limit."),
    flag("cache-bytes", Kind::Size(1 << 20), "256MiB", "Memory for values. The others are read from disk."),
    flag("scrub-interval", Duration, "6h", "The rest between two checks of all stored values; 0 is never."),
    flag("max-wals", U32, "5", "Log segments to keep; 0 keeps all."),
    flag("auto-compaction-mode", Choice(&["periodic", "revision"]), "periodic", "Whether the retention is a time or a number of revisions."),
    flag("auto-compaction-retention", Text, "0", "History to keep: hours, a duration such as 30m or 1d, or revisions. 0 keeps all."),
    flag("corrupt-check-time", Duration, "0s", "How often the leader compares the members' hashes; 0 is never.")
        .aliases(&["experimental-corrupt-check-time"]),
    flag("compact-hash-check-time", Duration, "1m", "How often it compares the hashes of compactions, with CompactHashCheck.")
        .aliases(&["experimental-compact-hash-check-time"]),
];

#[rustfmt::skip]
pub(super) const LIMITS_FILE: Flag =
    flag("client-limits-file", Path, "", "A YAML file of limits for each client. It is read again when it changes.");
#[rustfmt::skip]
pub(super) const TRUSTED_PROXIES: Flag =
    flag("trusted-proxies", List, "", "Addresses or networks of proxies that may say whom they speak for.");

#[rustfmt::skip]
const BACKUP: &[Flag] = &[
    flag("backup-url", Secret, "", "Archive every write there: file:///path, s3://bucket/prefix, gs://bucket/prefix or az://container/prefix."),
    flag("backup-interval", Duration, "1s", "A write is in the archive within this time."),
    flag("backup-retention", Duration, "7d", "How far back the archive reaches."),
    flag("backup-recipient", List, "", "Encrypt the archive to these public keys, in age's format."),
];

#[rustfmt::skip]
const CLIENTS: &[Flag] = &[
    flag("max-request-bytes", Kind::BYTES, "1572864", "The largest request."),
    flag("max-txn-ops", COUNT, "128", "The most operations in a transaction."),
    flag("max-concurrent-streams", U32, "4294967295", "The most streams on one connection. The default stands for 65536."),
    LIMITS_FILE,
    TRUSTED_PROXIES,
    flag("grpc-keepalive-interval", Duration, "2h", "Idle time before a client is pinged; 0 is never."),
    flag("grpc-keepalive-timeout", Duration, "20s", "How long it has to answer; 0 turns pings off."),
    flag("watch-progress-notify-interval", Duration, "10m", "Time between progress notifications; at least 100ms.")
        .aliases(&["experimental-watch-progress-notify-interval"]),
    flag("enable-grpc-gateway", Bool, "true", "Serve the v3 API as JSON."),
    flag("enable-v2", Bool, "true", "Serve the v2 API."),
    flag("cors", List, "*", "Origins that browsers may call from."),
    flag("host-whitelist", List, "*", "Host names that plain HTTP requests may use."),
];

const TLS_VERSIONS: Kind = Choice(&["", "TLS1.2", "TLS1.3"]);

#[rustfmt::skip]
const TLS: &[Flag] = &[
    flag("cert-file", Path, "", "The certificate for clients."),
    flag("key-file", Path, "", "Its key."),
    flag("trusted-ca-file", Path, "", "The CAs that sign clients' certificates."),
    flag("client-cert-auth", Bool, "", "Demand a certificate of clients, and take its CN as the user."),
    flag("client-crl-file", Path, "", "Revoked client certificates."),
    flag("client-cert-allowed-cn", List, "", "Admit only clients with one of these CNs."),
    flag("client-cert-allowed-hostname", List, "", "Admit only clients whose certificate covers one of these."),
    flag("auto-tls", Bool, "", "Make a self-signed certificate for clients."),
    flag("peer-cert-file", Path, "", "The certificate for peers."),
    flag("peer-key-file", Path, "", "Its key."),
    flag("peer-client-cert-file", Path, "", "A separate certificate for calling peers."),
    flag("peer-client-key-file", Path, "", "Its key."),
    flag("peer-trusted-ca-file", Path, "", "The CAs that sign peers' certificates."),
    flag("peer-client-cert-auth", Bool, "", "Demand a certificate of calling peers."),
    flag("peer-crl-file", Path, "", "Revoked peer certificates."),
    flag("peer-cert-allowed-cn", List, "", "Admit only peers with one of these CNs."),
    flag("peer-cert-allowed-hostname", List, "", "Admit only peers whose certificate covers one of these."),
    flag("peer-skip-client-san-verification", Bool, "", "Do not check a calling peer's address against its certificate.")
        .aliases(&["experimental-peer-skip-client-san-verification"]),
    flag("peer-auto-tls", Bool, "", "Make a self-signed certificate for peers, and accept any of theirs."),
    flag("self-signed-cert-validity", Number(0, 1000), "1", "Years that a self-signed certificate lasts."),
    flag("tls-min-version", TLS_VERSIONS, "TLS1.2", "The oldest TLS version."),
    flag("tls-max-version", TLS_VERSIONS, "", "The newest TLS version."),
    flag("cipher-suites", List, "", "The TLS 1.2 suites to offer, by IANA name."),
];

#[rustfmt::skip]
const AUTH: &[Flag] = &[
    flag("auth-token", Text, "simple", "simple, or jwt with its options: jwt,pub-key=FILE,priv-key=FILE,sign-method=RS256,ttl=5m."),
    flag("auth-token-ttl", U32, "300", "Seconds that an idle simple token lasts."),
    flag("bcrypt-cost", COUNT, "10", "The cost of hashing a password, from 4 to 31."),
];

#[rustfmt::skip]
const AUDIT: &[Flag] = &[
    flag("audit-log", Path, "", "Write a line of JSON to this file for each change, admin call, login and denial."),
    flag("audit-prefix", List, "", "Leave out changes and reads of keys that begin with none of these."),
    flag("audit-reads", Bool, "", "Log reads and new watches too."),
    flag("audit-log-max-bytes", Kind::Size(1 << 20), "100MiB", "Set the file aside when it reaches this size."),
    flag("audit-log-max-files", U32, "10", "How many files that were set aside to keep; 0 keeps all."),
];

#[rustfmt::skip]
const PROXY: &[Flag] = &[
    flag("proxy", Choice(&["off", "on", "readonly"]), "off", "Forward to a cluster instead of being a member."),
    flag("proxy-failure-wait", Millis, "5000", "Milliseconds for which a member that failed is tried last."),
    flag("proxy-refresh-interval", Millis, "30000", "Time between two fetches of the members."),
    flag("proxy-dial-timeout", Millis, "1000", "The limit on connecting to a member; 0 is none."),
    flag("proxy-write-timeout", Millis, "5000", "The limit on writing to a member; 0 is none."),
    flag("proxy-read-timeout", Millis, "0", "The limit on waiting for a member's reply; 0 is none."),
    flag("proxy-lend-identity", Bool, "", "Let a client without credentials act as the user of the proxy's certificate."),
];

#[rustfmt::skip]
const LOGS: &[Flag] = &[
    flag("log-level", Choice(&["debug", "info", "warn", "error", "dpanic", "panic", "fatal"]), "info", "The least severe level to log."),
    flag("log-format", Choice(&["", "json", "console"]), "", "Without it, console on a terminal and json elsewhere."),
    flag("log-outputs", List, "default", "Any of stderr (the default), stdout, systemd/journal and file paths.")
        .aliases(&["log-output"]),
    flag("enable-log-rotation", Bool, "", "Rotate the one file in --log-outputs."),
    flag("log-rotation-config-json", Text, "", "A JSON object with maxsize (MiB, 100), maxage (days), maxbackups and compress."),
    flag("warning-apply-duration", Duration, "100ms", "Log an entry that takes longer to apply.")
        .aliases(&["experimental-warning-apply-duration"]),
    flag("warning-unary-request-duration", Duration, "300ms", "Log a request that takes longer.")
        .aliases(&["experimental-warning-unary-request-duration"]),
    flag("listen-metrics-urls", Urls, "", "Also serve /metrics and the health routes here."),
];

#[rustfmt::skip]
const TELEMETRY: &[Flag] = &[
    flag("enable-distributed-tracing", Bool, "", "Export OpenTelemetry spans.")
        .aliases(&["experimental-enable-distributed-tracing"]),
    flag("distributed-tracing-address", Text, "localhost:4317", "The collector, which takes OTLP over gRPC without TLS: host:port or unix://path.")
        .aliases(&["experimental-distributed-tracing-address"]),
    flag("distributed-tracing-service-name", Text, "etcd", "The spans' service.name.")
        .aliases(&["experimental-distributed-tracing-service-name"]),
    flag("distributed-tracing-instance-id", Text, "", "The spans' service.instance.id. Give each member its own.")
        .aliases(&["experimental-distributed-tracing-instance-id"]),
    flag("distributed-tracing-sampling-rate", INTEGER, "0", "How many to trace of each million calls that come without a trace.")
        .aliases(&["experimental-distributed-tracing-sampling-rate"]),
    flag("enable-pprof", Bool, "", "Serve a CPU profile at /debug/pprof/profile on the client URLs."),
];

#[rustfmt::skip]
const UNSAFE: &[Flag] = &[
    flag("force-new-cluster", Bool, "", "Keep the data and drop every other member. Refused while they have a leader."),
    flag("unsafe-no-fsync", Bool, "", "Never sync to disk. A power cut loses acknowledged writes."),
];

#[rustfmt::skip]
const OLDER: &[Flag] = &[
    flag("debug", Bool, "", "The same as --log-level=debug."),
    flag("experimental-initial-corrupt-check", Bool, "", "The feature gate InitialCorruptCheck."),
    flag("experimental-compact-hash-check-enabled", Bool, "", "The feature gate CompactHashCheck."),
];

#[rustfmt::skip]
const UNSUPPORTED: &[Flag] = &[
    warned("experimental-enable-lease-checkpoint", Bool, "", NO_LEASE_CHECKPOINTS),
    warned("discovery-proxy", Secret, "", "The discovery service is called directly."),
    warned("config", Text, "", "A file is read only with --config-file."),
    warned("log-package-levels", Text, "", "--log-level applies to everything."),
    warned("v2-deprecation", Choice(&["not-yet", "write-only", "write-only-skip-check", "write-only-drop-data", "gone"]), "write-only",
        "Keys in etcd's v2 store are never served or dropped; --enable-v2 controls the v2 API."),
    flag("experimental-enable-v2v3", Text, "", V2V3).treated(Refused(V2V3)),
];

pub(super) const NO_LEASE_CHECKPOINTS: &str = "A graceful handover carries the time that leases \
    have left; any other election restarts their full TTL.";

const V2V3: &str =
    "The v2 API has a prefix of its own, and would not show the keys under this one.";

#[rustfmt::skip]
const TUNING: &[Flag] = &[
    tuning("backend-batch-interval", Duration),
    tuning("backend-batch-limit", INTEGER),
    tuning("backend-bbolt-freelist-type", Text).aliases(&["experimental-backend-bbolt-freelist-type"]),
    tuning("bootstrap-defrag-threshold-megabytes", COUNT).aliases(&["experimental-bootstrap-defrag-threshold-megabytes"]),
    tuning("compaction-batch-limit", INTEGER).aliases(&["experimental-compaction-batch-limit"]),
    tuning("compaction-sleep-interval", Duration).aliases(&["experimental-compaction-sleep-interval"]),
    tuning("memory-mlock", Bool).aliases(&["experimental-memory-mlock"]),
    tuning("max-snapshots", COUNT),
    tuning("socket-reuse-address", Bool),
    tuning("downgrade-check-time", Duration).aliases(&["experimental-downgrade-check-time"]),
    tuning("next-cluster-version-compatible", Bool),
    tuning("client-cert-file", Path),
    tuning("client-key-file", Path),
    tuning("grpc-keepalive-min-time", Duration),
    tuning("discovery-keepalive-time", Duration),
    tuning("discovery-keepalive-timeout", Duration),
    tuning("metrics", Choice(&["basic", "extensive"])),
    tuning("logger", Choice(&["zap", "capnslog"])),
    tuning("experimental-enable-lease-checkpoint-persist", Bool),
    tuning("experimental-stop-grpc-service-on-defrag", Bool),
    tuning("experimental-txn-mode-write-with-shared-buffer", Bool),
    // etcd has ignored these since 2.0.
    tuning("cluster-active-size", Text),
    tuning("cluster-remove-delay", Text),
    tuning("cluster-sync-interval", Text),
    tuning("max-result-buffer", Text),
    tuning("max-retry-attempts", Text),
    tuning("peer-election-timeout", Text),
    tuning("peer-heartbeat-interval", Text),
    tuning("retry-interval", Text),
    tuning("force", Bool),
    tuning("snapshot", Bool),
    tuning("v", Bool),
    tuning("vv", Bool),
    tuning("test.coverprofile", Text),
    tuning("test.outputdir", Text),
];
