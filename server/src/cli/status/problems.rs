//! What is wrong, in plain words, and what to do about it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use quorate_proto::error;
use serde::Serialize;

use super::member::{MemberStatus, TIME_TO_CATCH_UP};
use crate::cli::display::{size, span};
use crate::cli::survey::{REFUSES_LOGIN, tells_of_refused_login};
use crate::insight::audit;
use crate::logging::escape_controls;

const DAY: f64 = 86_400.0;

/// Each pair is where a warning begins, and where a fault does.
const QUOTA_USED: (f64, f64) = (0.8, 0.95);
const FSYNC_SECONDS: (f64, f64) = (0.1, 1.0);
const DISK_FREE_BYTES: (f64, f64) = (2e9, 256e6);
const CERTIFICATE_SECONDS_LEFT: (f64, f64) = (30.0 * DAY, DAY);

/// Beyond two intervals.
const BACKUP_LAG_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    /// The cluster is unwell.
    Fault,
    Warning,
}

#[derive(Debug, Serialize)]
pub(super) struct Problem {
    pub severity: Severity,
    /// `None` if it is the whole cluster's.
    pub member: Option<String>,
    pub text: String,
    pub fix: String,
}

impl Problem {
    fn new(severity: Severity, text: &str, fix: &str) -> Self {
        Self { severity, member: None, text: escape_controls(text).into(), fix: fix.into() }
    }
}

/// `value` rises, or falls, from one threshold to the other as things get worse.
fn judge(value: f64, (warning, fault): (f64, f64)) -> Option<Severity> {
    let is_past = |threshold| if warning < fault { value >= threshold } else { value <= threshold };
    is_past(warning).then(|| if is_past(fault) { Severity::Fault } else { Severity::Warning })
}

const MEND_THE_QUORUM: &str = "members, or mend the network between their peer URLs, until most \
    voters reach each other.";

fn no_leader(consequence: &str, fix: &str) -> Problem {
    Problem::new(Severity::Fault, &format!("The cluster has no leader, {consequence}."), fix)
}

/// For when the voters cannot be counted, so an election looks like a lost quorum.
fn wait_or_mend() -> String {
    format!(
        "Ask again in a few seconds, in case of an election. If it lasts, start {MEND_THE_QUORUM}"
    )
}

pub(super) fn of_unlisted_without_leader(logs_in: bool) -> Problem {
    no_leader(
        if logs_in { "so nobody can log in" } else { "so it takes no writes" },
        &wait_or_mend(),
    )
}

/// `running` are the endpoints that serve their metrics, but left the login unanswered.
pub(super) fn of_stalled_login(running: &[String]) -> Problem {
    let text = format!(
        "A login needs a leader that answers, and this one got no reply. These endpoints run: {}.",
        running.join(", ")
    );
    Problem::new(Severity::Fault, &text, &wait_or_mend())
}

pub(super) fn of_failed_survey(failure: &str) -> Problem {
    let fix = if tells_of_refused_login(failure) {
        "Auth is on. Give --user and --password, or --cert and --key, of a user with the root role."
    } else if failure.contains(&*error::TOO_MANY_REQUESTS.message) {
        "A limit in --client-limits-file covers this caller. Ask as another user or from another \
         address, or raise the limit."
    } else {
        "Check that --endpoints names a running voter, and that the TLS flags suit it. Naming \
         every member there helps when one is down."
    };
    Problem::new(Severity::Fault, &format!("The members are not known, because {failure}."), fix)
}

/// Faults come first.
pub(super) fn of_cluster(
    members: &[MemberStatus],
    alarms: &BTreeSet<(String, String)>,
) -> Vec<Problem> {
    let voters = || members.iter().filter(|member| member.role != "learner");
    let runs =
        |it: &&MemberStatus| it.error.as_ref().is_none_or(|it| it.starts_with(REFUSES_LOGIN));
    let (all, answering) = (voters().count(), voters().filter(runs).count());
    // A learner never campaigns, so it goes on naming a leader that has gone.
    let is_led = voters().any(|member| member.has_leader == Some(true));
    let mut problems = Vec::new();
    if !is_led && voters().any(|member| member.error.is_none()) {
        let fix = match answering > all / 2 {
            true => "They are enough to elect one, so ask again in a few seconds. If it lasts, \
                check the network and the TLS flags between their peer URLs."
                .into(),
            false => format!(
                "Start {MEND_THE_QUORUM} A member that has just started answers only then. If most \
                 are lost for good, start a survivor with --force-new-cluster."
            ),
        };
        let consequence = format!("so it takes no writes. {answering} of {all} voters answer");
        problems.push(no_leader(&consequence, &fix));
    }
    problems.extend(alarms.iter().map(|(kind, id)| {
        let raiser = members.iter().find(|member| member.id == *id);
        of_alarm(kind, raiser.map_or(id, |member| &member.name))
    }));
    for member in members {
        let own = match &member.error {
            Some(cause) => vec![of_absence(member, cause, (answering, all))],
            None => [of_log(member, is_led), of_disk(member), of_files(member)]
                .into_iter()
                .flatten()
                .collect(),
        };
        problems
            .extend(own.into_iter().map(|it| Problem { member: Some(member.name.clone()), ..it }));
    }
    problems.sort_by_key(|problem| problem.severity);
    problems
}

fn of_alarm(kind: &str, raiser: &str) -> Problem {
    let (effect, fix) = match kind {
        "NOSPACE" => (
            "the cluster refuses puts",
            "See what takes the space with `quorate inspect --endpoints`. Delete keys and compact, \
             or raise --quota-backend-bytes. quorate then clears its own alarm; for etcd, run \
             `etcdctl defrag --cluster` and `etcdctl alarm disarm`.",
        ),
        _ => (
            "the cluster refuses most requests",
            "Find the member that differs with `etcdctl endpoint hashkv --cluster`, replace it, and \
             run `etcdctl alarm disarm`.",
        ),
    };
    Problem::new(
        Severity::Fault,
        &format!("The {kind} alarm is raised for {raiser}, so {effect}."),
        fix,
    )
}

fn of_absence(member: &MemberStatus, cause: &str, (answering, voters): (usize, usize)) -> Problem {
    let MemberStatus { name, id, .. } = member;
    let is_learner = member.role == "learner";
    if !member.has_started {
        return Problem::new(
            if is_learner { Severity::Warning } else { Severity::Fault },
            &format!("Member {id} was added, but has never started."),
            &format!("Start it, or run `etcdctl member remove {id}`."),
        );
    }
    if cause.starts_with(REFUSES_LOGIN) {
        return Problem::new(
            Severity::Fault,
            &format!("{name} runs, but its state is not known, because {cause}."),
            "Check that all members have the same --auth-token. A member also forgets simple tokens \
             when it restarts, and a new login needs a leader.",
        );
    }
    let is_last_spare = !is_learner && answering == voters / 2 + 1;
    let stake = if is_last_spare { " If one more voter fails, the cluster stops." } else { "" };
    Problem::new(
        Severity::Fault,
        &format!("{name} does not answer: {cause}.{stake}"),
        &format!(
            "Start it if it is down, or restart it if it is frozen. If it runs, check the network \
             and the TLS flags from here. If it is gone for good, run `etcdctl member remove {id}`."
        ),
    )
}

fn of_log(member: &MemberStatus, cluster_is_led: bool) -> Vec<Problem> {
    let name = &member.name;
    let fault = |text: String, fix| Problem::new(Severity::Fault, &text, fix);
    let reported = member.errors.iter().map(|error| {
        fault(format!("{name} reports that {error}."), "Read its log, and check its disk.")
    });
    let mut problems: Vec<_> = reported.collect();
    if member.has_leader == Some(false) && cluster_is_led {
        let fix = "Check the network and the peer TLS flags between it and the other members.";
        problems.push(fault(format!("{name} is cut off from the leader."), fix));
    } else if let Some(entries) =
        member.lag_entries.filter(|entries| *entries > 0 && cluster_is_led)
    {
        let time = span(TIME_TO_CATCH_UP.as_secs_f64());
        problems.push(fault(
            format!("{name} is still {entries} entries behind after {time}, so its clients wait."),
            "If it has just started, wait. Otherwise check its disk, processor and network, and \
             look for a heavy client with `quorate top`.",
        ));
    }
    problems
}

fn of_disk(member: &MemberStatus) -> Vec<Problem> {
    let name = &member.name;
    let quota = member.data_bytes.zip(member.quota_bytes).and_then(|(data, quota)| {
        Some(Problem::new(
            judge(data as f64 / quota as f64, QUOTA_USED)?,
            &format!("{name} has used {} of its quota of {}.", size(data), size(quota)),
            "See what takes the space with `quorate inspect --endpoints`. Compact, delete keys, or \
             raise --quota-backend-bytes. An etcd member also needs `etcdctl defrag`.",
        ))
    });
    let free = member.disk_free_bytes.and_then(|free| {
        Some(Problem::new(
            judge(free as f64, DISK_FREE_BYTES)?,
            &format!("{name} has only {} free on its disk.", size(free)),
            "Free some space there, or give it a larger disk.",
        ))
    });
    let slow = member.fsync_p99_seconds.and_then(|seconds| {
        // etcd's figure is since its start, so the trouble may be long over.
        let mildest =
            if member.server == Some("etcd") { Severity::Warning } else { Severity::Fault };
        Some(Problem::new(
            judge(seconds, FSYNC_SECONDS)?.max(mildest),
            &format!(
                "{name} has a slow disk: one sync in a hundred takes up to {}.",
                span(seconds)
            ),
            "Keep other programs off that disk, or put --wal-dir on a faster one.",
        ))
    });
    [quota, free, slow].into_iter().flatten().collect()
}

/// Certificates, the archive and the audit log.
fn of_files(member: &MemberStatus) -> Vec<Problem> {
    let (name, overview) = (&member.name, &member.overview);
    let expiring = member.certificates().filter_map(|(flag, expires)| {
        let left = expires.duration_since(Timestamp::now()).as_secs_f64();
        let when =
            if left > 0.0 { format!("expires in {}", span(left)) } else { "has expired".into() };
        Some(Problem::new(
            judge(left, CERTIFICATE_SECONDS_LEFT)?,
            &format!("The certificate in {name}'s {flag} {when}, at {expires}."),
            "Replace the file with a renewed one. quorate loads it without a restart.",
        ))
    });
    let unloaded = overview.certificates.iter().filter(|it| !it.reload_error.is_empty()).map(|it| {
        Problem::new(
            Severity::Warning,
            &format!("{name} cannot reload a TLS file: {}.", it.reload_error),
            "Mend the file. The member uses the last good one meanwhile, but could not start again.",
        )
    });
    let backup = overview
        .backup
        .filter(|it| it.lag_seconds > BACKUP_LAG_SECONDS + 2.0 * it.interval_seconds);
    let backup = backup.map(|backup| {
        Problem::new(
            Severity::Fault,
            &format!("The backup lacks the last {} of {name}'s writes.", span(backup.lag_seconds)),
            "Look for \"backup failed\" in its log, and check that --backup-url can be reached and \
             has room. A large first base may only need more time.",
        )
    });
    let stalled = overview
        .audit_log
        .filter(|log| log.waited_seconds > audit::STALL.as_secs_f64())
        .map(|log| {
            Problem::new(
                Severity::Warning,
                &format!("{name}'s audit log has taken no lines for {}.", span(log.waited_seconds)),
                "Check the disk of --audit-log. Lines are dropped once 64 MiB of them wait.",
            )
        });
    let unchecked = member.is_denied.then(|| {
        Problem::new(
            Severity::Warning,
            &format!("{name}'s certificates, free space, backup and audit log were not checked."),
            "That takes the root role. Give --user or --cert for a user who has it.",
        )
    });
    let audit = overview.audit_log.filter(|log| log.dropped_lines > 0).map(|log| {
        Problem::new(
            Severity::Warning,
            &format!("{name} has dropped {} audit lines in the last hour.", log.dropped_lines),
            "Its log says why. Check the disk of --audit-log, or find a client that is often refused \
             with `quorate top`.",
        )
    });
    expiring.chain(unloaded).chain(backup).chain(stalled).chain(audit).chain(unchecked).collect()
}

#[cfg(test)]
mod tests {
    use quorate_proto::quoratepb::{Backup, Certificate};

    use super::Severity::{Fault, Warning};
    use super::*;

    fn well() -> MemberStatus {
        let (has_leader, quota_bytes) = (Some(true), Some(100));
        MemberStatus {
            role: "follower",
            has_started: true,
            has_leader,
            quota_bytes,
            ..Default::default()
        }
    }

    fn certificate(member: &mut MemberStatus, days: i64) {
        let expires = Timestamp::now().as_second() + days * 86_400;
        member.overview.certificates.push(Certificate { expires, ..Default::default() });
    }

    fn backup(member: &mut MemberStatus, lag_seconds: f64, interval_seconds: f64) {
        member.overview.backup = Some(Backup { lag_seconds, interval_seconds, revision: 1 });
    }

    #[test]
    fn a_learners_old_leader_does_not_hide_a_lost_quorum() {
        let voter = MemberStatus { has_leader: Some(false), ..well() };
        let problems =
            of_cluster(&[voter, MemberStatus { role: "learner", ..well() }], &BTreeSet::new());
        assert!(
            matches!(&problems[..], [only] if only.text.contains("has no leader")),
            "{problems:?}"
        );
    }

    #[test]
    fn forcing_a_new_cluster_is_offered_only_without_a_majority() {
        for (answering, is_offered) in [(1, true), (2, false), (3, false)] {
            let voter = |place| MemberStatus {
                has_leader: Some(false),
                error: (place >= answering).then(|| "refused".into()),
                ..well()
            };
            let problems = of_cluster(&[0, 1, 2].map(voter), &BTreeSet::new());
            assert_eq!(problems[0].fix.contains("--force-new-cluster"), is_offered);
        }
    }

    #[test]
    fn an_unknown_authority_is_not_taken_for_a_failed_login() {
        assert!(of_failed_survey("signed by an unknown authority").fix.contains("TLS flags"));
    }

    #[test]
    fn each_threshold_gives_its_severity() {
        type Case = (fn(&mut MemberStatus), Option<(Severity, &'static str)>);
        let cases: [Case; 15] = [
            (|it| it.data_bytes = Some(79), None),
            (|it| it.data_bytes = Some(80), Some((Warning, "quota"))),
            (|it| it.data_bytes = Some(99), Some((Fault, "quota"))),
            (|it| it.disk_free_bytes = Some(1 << 30), Some((Warning, "free"))),
            (|it| it.disk_free_bytes = Some(0), Some((Fault, "free"))),
            (|it| it.fsync_p99_seconds = Some(0.064), None),
            (|it| it.fsync_p99_seconds = Some(2.048), Some((Fault, "slow disk"))),
            (
                |it| (it.fsync_p99_seconds, it.server) = (Some(2.0), Some("etcd")),
                Some((Warning, "slow")),
            ),
            (|it| it.lag_entries = Some(7), Some((Fault, "7 entries behind"))),
            (|it| it.has_leader = Some(false), Some((Fault, "cut off"))),
            (|it| certificate(it, 31), None),
            (|it| certificate(it, 10), Some((Warning, "expires in 10 days"))),
            (|it| certificate(it, -1), Some((Fault, "has expired"))),
            (|it| backup(it, 600.0, 600.0), None),
            (|it| backup(it, 600.0, 1.0), Some((Fault, "last 10 minutes"))),
        ];
        for (number, (edit, expected)) in cases.into_iter().enumerate() {
            let mut members = [well(), well()];
            edit(&mut members[0]);
            match (&of_cluster(&members, &BTreeSet::new())[..], expected) {
                ([], None) => {}
                ([it], Some((severity, words)))
                    if it.severity == severity && it.text.contains(words) => {}
                (found, _) => panic!("case {number}: {found:?}"),
            }
        }
    }
}
