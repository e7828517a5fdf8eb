//! From the values of single flags to a `Config`: derived defaults, and the rules between flags.

mod audit;
mod backup;
mod cluster;
mod gates;
mod listeners;
mod log;
mod sharing;
mod traces;

use std::time::Duration;

pub(crate) use self::cluster::parse_initial_cluster;
use self::gates::Gates;
pub(super) use self::listeners::protocol;
pub(super) use self::sharing::sharing;
use super::error::{ConfigError, Notice, refuse};
use super::flag::Treatment;
use super::groups::*;
use super::scalar::parse_duration;
use super::values::Values;
use crate::net::SocketOptions;

const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
const MAX_ELECTION_TIMEOUT: Duration = Duration::from_secs(50);
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn config(values: &mut Values) -> Result<Config, ConfigError> {
    report_flags_without_effect(values)?;
    restore_zeroed_defaults(values);
    let gates = Gates::read(values)?;
    let storage = storage(values)?;
    let proxy = proxy(values);
    let peer = listeners::peer(values, &storage.data_dir, &gates)?;
    Ok(Config {
        member: member(values),
        cluster: cluster::cluster(values, &peer.advertise)?,
        raft: raft(values)?,
        backup: backup::backup(values, proxy.mode)?,
        audit: audit::audit(values, proxy.mode)?,
        checks: checks(values, &gates)?,
        limits: Limits {
            max_request_bytes: values.count("max-request-bytes") as usize,
            max_txn_ops: values.count("max-txn-ops") as usize,
            max_concurrent_streams: values.count("max-concurrent-streams") as u32,
        },
        sharing: sharing(values)?,
        client: listeners::client(values, &storage.data_dir, proxy.mode)?,
        sockets: SocketOptions { reuse_port: values.bool("socket-reuse-port") },
        auth: auth(values),
        log: log::log(values)?,
        tracing: traces::tracing(values)?,
        storage,
        peer,
        proxy,
    })
}

pub(super) fn report_flags_without_effect(values: &mut Values) -> Result<(), ConfigError> {
    for flag in values.given().collect::<Vec<_>>() {
        let origin = values.origin(flag.name);
        match flag.treatment {
            Treatment::Tuning => values.note_tuning(&origin),
            _ if values.is_default(flag.name) => {}
            Treatment::Warned(why) => values.warn(format!("{origin} has no effect. {why}")),
            Treatment::Refused(why) => refuse!("{origin} is not supported. {why}"),
            Treatment::Used => {}
        }
    }
    Ok(())
}

/// For these, etcd takes zero or empty text to mean the default.
fn restore_zeroed_defaults(values: &mut Values) {
    for name in [
        "name",
        "snapshot-count",
        "snapshot-catchup-entries",
        "max-concurrent-streams",
        "watch-progress-notify-interval",
        "warning-apply-duration",
        "warning-unary-request-duration",
        "auto-compaction-retention",
        "auth-token-ttl",
        "self-signed-cert-validity",
        "proxy-refresh-interval",
        "discovery-dial-timeout",
        "discovery-request-timeout",
        "log-outputs",
        "distributed-tracing-address",
    ] {
        if values.is_zero(name) {
            values.unset(name);
        }
    }
}

impl Values {
    fn note_tuning(&mut self, what: &str) {
        self.notices.push(Notice::Info(format!("{what} tunes only etcd, and has no effect")));
    }

    fn duration_at_least(&mut self, name: &str, least: Duration) -> Duration {
        if self.duration(name) < least {
            self.warn(format!("{} is raised to its least value, {least:?}", self.origin(name)));
        }
        self.duration(name).max(least)
    }
}

fn member(values: &mut Values) -> MemberConfig {
    MemberConfig {
        name: values.text("name"),
        watch_progress_interval: values
            .duration_at_least("watch-progress-notify-interval", MIN_PROGRESS_INTERVAL),
        slow_apply: values.duration("warning-apply-duration"),
        slow_request: values.duration("warning-unary-request-duration"),
    }
}

fn raft(values: &Values) -> Result<RaftConfig, ConfigError> {
    let heartbeat = values.duration("heartbeat-interval");
    let election = values.duration("election-timeout");
    if heartbeat < Duration::from_millis(1) {
        refuse!("{} must be at least 1 millisecond", values.origin("heartbeat-interval"));
    }
    let election_flag = format!("{} is {election:?}", values.origin("election-timeout"));
    if election > MAX_ELECTION_TIMEOUT {
        refuse!("{election_flag}, but must be at most {MAX_ELECTION_TIMEOUT:?}");
    }
    if election < 5 * heartbeat {
        refuse!(
            "{election_flag}, but must be at least 5 times --heartbeat-interval, {heartbeat:?}"
        );
    }
    Ok(RaftConfig {
        heartbeat_interval: heartbeat,
        election_timeout: election,
        pre_vote: values.bool("pre-vote"),
        initial_tick_advance: values.bool("initial-election-tick-advance"),
        snapshot_count: values.count("snapshot-count"),
        snapshot_catchup_entries: values.count("snapshot-catchup-entries"),
        applied_entry_bytes: 16 << 20,
    })
}

fn storage(values: &mut Values) -> Result<StorageConfig, ConfigError> {
    let unsafe_no_fsync = values.bool("unsafe-no-fsync");
    if unsafe_no_fsync {
        values.warn("--unsafe-no-fsync is set: a power cut will lose acknowledged writes".into());
    }
    let default_dir = || format!("{}.etcd", values.text("name")).into();
    Ok(StorageConfig {
        data_dir: values.path("data-dir").unwrap_or_else(default_dir),
        wal_dir: values.path("wal-dir"),
        backend: match values.text("backend").as_str() {
            "redb" => Some(Backend::Redb),
            "sled" => Some(Backend::Sled),
            _ => None,
        },
        quota_bytes: match values.number("quota-backend-bytes") {
            0 => DEFAULT_QUOTA_BYTES,
            bytes => u64::try_from(bytes).unwrap_or(u64::MAX),
        },
        cache_bytes: values.count("cache-bytes"),
        scrub_interval: Some(values.duration("scrub-interval")).filter(|it| !it.is_zero()),
        max_wals: values.count("max-wals") as usize,
        auto_compaction: auto_compaction(values)?,
        unsafe_no_fsync,
    })
}

fn auto_compaction(values: &mut Values) -> Result<Option<AutoCompaction>, ConfigError> {
    let text = values.text("auto-compaction-retention");
    let (text, origin) = (text.trim(), values.origin("auto-compaction-retention"));
    let by_revision = values.text("auto-compaction-mode") == "revision";
    let number = text.parse::<i64>().ok().filter(|number| *number >= 0);
    let duration =
        number.map_or(parse_duration(text), |hours| parse_duration(&format!("{hours}h")));
    Ok(match (number, duration) {
        (_, Some(Duration::ZERO)) => None,
        (Some(revisions), _) if by_revision => Some(AutoCompaction::Revisions(revisions)),
        (_, Some(duration)) if by_revision => {
            let revisions = duration.as_nanos() as i64;
            values.warn(format!(
                "{origin} is a duration, which --auto-compaction-mode=revision takes for \
                 {revisions} revisions; give a number, or use --auto-compaction-mode=periodic"
            ));
            Some(AutoCompaction::Revisions(revisions))
        }
        (_, Some(duration)) => Some(AutoCompaction::Periodic(duration)),
        (_, None) => refuse!("{origin}: {text:?} is not a whole number or a duration such as 30m"),
    })
}

fn checks(values: &Values, gates: &Gates) -> Result<CorruptionChecks, ConfigError> {
    let Some(compact_hash) = values.optional_duration("compact-hash-check-time") else {
        refuse!("{} must be more than 0", values.origin("compact-hash-check-time"))
    };
    Ok(CorruptionChecks {
        at_start: gates.initial_corrupt_check,
        periodic: values.optional_duration("corrupt-check-time"),
        compact_hash: gates.compact_hash_check.then_some(compact_hash),
    })
}

fn auth(values: &mut Values) -> AuthConfig {
    if !(4..=31).contains(&values.count("bcrypt-cost")) {
        values.warn(format!(
            "{} is not from 4 to 31; using the default",
            values.origin("bcrypt-cost")
        ));
        values.unset("bcrypt-cost");
    }
    AuthConfig {
        token: values.text("auth-token"),
        token_ttl: Duration::from_secs(values.count("auth-token-ttl")),
        bcrypt_cost: values.count("bcrypt-cost") as u32,
    }
}

fn proxy(values: &Values) -> ProxyConfig {
    ProxyConfig {
        mode: match values.text("proxy").as_str() {
            "on" => ProxyMode::On,
            "readonly" => ProxyMode::ReadOnly,
            _ => ProxyMode::Off,
        },
        failure_wait: values.duration("proxy-failure-wait"),
        refresh_interval: values.duration("proxy-refresh-interval"),
        dial_timeout: values.optional_duration("proxy-dial-timeout"),
        write_timeout: values.optional_duration("proxy-write-timeout"),
        read_timeout: values.optional_duration("proxy-read-timeout"),
        lend_identity: values.bool("proxy-lend-identity"),
    }
}
