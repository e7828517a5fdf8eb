//! `/health`, `/livez` and `/readyz`.

use std::fmt::Write;

use futures_util::future::join_all;
use http::{Response, StatusCode};
use serde_json::json;
use tracing::warn;

use super::respond;
use crate::metrics;
use crate::net::Body;
use crate::service::{Probe, Service};

type Named = (&'static str, Probe);

const SERIALIZABLE_READ: Named = ("serializable_read", Probe::SerializableRead);
const LIVEZ: &[Named] = &[SERIALIZABLE_READ];
const READYZ: &[Named] = &[
    ("data_corruption", Probe::NoCorruptAlarm),
    SERIALIZABLE_READ,
    ("linearizable_read", Probe::LinearizableRead),
    ("non_learner", Probe::NonLearner),
    ("disk", Probe::DiskResponds),
];

pub(super) enum Check {
    Health,
    /// `/livez` or `/readyz`, or one of the probes below them.
    List {
        kind: &'static str,
        probes: &'static [Named],
    },
}

impl Check {
    pub(super) fn at(path: &str) -> Option<Self> {
        let mut parts = path.strip_prefix('/')?.splitn(2, '/');
        let (kind, all) = match parts.next()? {
            "health" => return parts.next().is_none().then_some(Self::Health),
            "livez" => ("livez", LIVEZ),
            "readyz" => ("readyz", READYZ),
            _ => return None,
        };
        let probes = match parts.next() {
            None => all,
            Some(name) => std::slice::from_ref(all.iter().find(|probe| probe.0 == name)?),
        };
        Some(Self::List { kind, probes })
    }

    pub(super) async fn run(self, service: &dyn Service, query: &str) -> Response<Body> {
        let query = Query(query);
        match self {
            Self::Health => health(service, query).await,
            Self::List { kind, probes } => list(service, kind, probes, query).await,
        }
    }
}

#[derive(Clone, Copy)]
struct Query<'a>(&'a str);

impl Query<'_> {
    fn has(self, wanted: &str, accept: impl Fn(&str) -> bool) -> bool {
        form_urlencoded::parse(self.0.as_bytes())
            .any(|(name, value)| name == wanted && accept(&value))
    }

    fn excludes(self, name: &str) -> bool {
        self.has("exclude", |value| value == name)
    }
}

async fn health(service: &dyn Service, query: Query<'_>) -> Response<Body> {
    match first_fault(service, query).await {
        Ok(()) => {
            metrics::HEALTH_SUCCESSES.inc();
            respond::text(StatusCode::OK, json!({"health": "true", "reason": ""}).to_string())
        }
        Err(reason) => {
            metrics::HEALTH_FAILURES.inc();
            warn!(reason, "/health failed");
            let report = json!({"health": "false", "reason": reason});
            respond::line(StatusCode::SERVICE_UNAVAILABLE, report)
        }
    }
}

async fn first_fault(service: &dyn Service, query: Query<'_>) -> Result<(), String> {
    let serializable = query.has("serializable", |value| value == "true");
    let read = async |probe| service.probe(probe).await.map_err(|why| format!("RANGE ERROR:{why}"));
    // First, so that a proxy that reaches no member says so and does not report an alarm.
    read(Probe::SerializableRead).await?;
    for (alarm, probe) in [("NOSPACE", Probe::NoSpaceAlarm), ("CORRUPT", Probe::NoCorruptAlarm)] {
        if !query.excludes(alarm) {
            service.probe(probe).await.map_err(|_| format!("ALARM {alarm}"))?;
        }
    }
    if !serializable {
        service.probe(Probe::HasLeader).await.map_err(|_| "RAFT NO LEADER")?;
        read(Probe::LinearizableRead).await?;
    }
    Ok(())
}

async fn list(
    service: &dyn Service,
    kind: &'static str,
    probes: &'static [Named],
    query: Query<'_>,
) -> Response<Body> {
    let chosen: Vec<Named> =
        probes.iter().copied().filter(|probe| !query.excludes(probe.0)).collect();
    let results = join_all(chosen.iter().map(|probe| service.probe(probe.1))).await;
    let mut report = String::new();
    for ((name, _), result) in chosen.iter().zip(&results) {
        let status = if result.is_ok() { "success" } else { "error" };
        metrics::HEALTH_CHECK.with_label_values(&[kind, name]).set(result.is_ok().into());
        metrics::HEALTH_CHECKS.with_label_values(&[kind, name, status]).inc();
        _ = match result {
            Ok(()) => writeln!(report, "[+]{name} ok"),
            Err(why) => writeln!(report, "[-]{name} failed: {why}"),
        };
    }
    if results.iter().any(Result::is_err) {
        warn!(check = kind, report, "health check failed");
        return respond::line(StatusCode::SERVICE_UNAVAILABLE, report);
    }
    if !query.has("verbose", |_| true) {
        report.clear();
    }
    respond::line(StatusCode::OK, report + "ok")
}
