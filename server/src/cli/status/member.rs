//! What one member says about itself. `None` stands for what it cannot say.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use quorate_proto::etcdserverpb::StatusResponse;
use quorate_proto::quoratepb::{Certificate, OverviewRequest, OverviewResponse};
use quorate_proto::{RpcError, error};
use serde::Serialize;

use crate::cli::endpoint::explain_admin_refusal;
use crate::cli::program::Program;
use crate::cli::survey::{Member, Running, by};
use crate::insight::latency;
use crate::logging::escape_controls;

/// A member is behind if it takes longer than this to apply what was committed at the survey.
pub(super) const TIME_TO_CATCH_UP: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MemberStatus {
    pub id: String,
    pub name: String,
    /// leader, follower, learner, or voter if it does not answer.
    pub role: &'static str,
    pub url: Option<String>,
    /// Why it does not answer.
    pub error: Option<String>,
    /// quorate or etcd, and that program's own version.
    pub server: Option<&'static str>,
    pub version: Option<String>,
    /// The release of etcd that it is, or acts as.
    pub etcd_version: Option<String>,
    pub has_leader: Option<bool>,
    pub lag_entries: Option<u64>,
    /// Of the last minute. etcd's is since its start.
    pub fsync_p99_seconds: Option<f64>,
    /// What the quota counts.
    pub data_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    pub alarms: Vec<String>,
    /// The first of its certificates to expire.
    pub certificate_expires: Option<String>,
    pub backup_lag_seconds: Option<f64>,
    #[serde(skip)]
    pub has_started: bool,
    /// Status's own, about this member or others.
    #[serde(skip)]
    pub errors: Vec<String>,
    #[serde(skip)]
    pub overview: OverviewResponse,
    /// The caller is not root.
    #[serde(skip)]
    pub is_denied: bool,
    #[serde(skip)]
    pub note: Option<String>,
}

impl MemberStatus {
    pub(super) async fn ask(
        member: &Member,
        committed: u64,
        limit: Option<(Instant, Duration)>,
    ) -> Self {
        let listed = &member.listed;
        let mut own = Self {
            id: format!("{:x}", listed.id),
            name: member.label(),
            role: if listed.is_learner { "learner" } else { "voter" },
            url: listed.client_ur_ls.first().map(|url| escape_controls(url).into()),
            has_started: !listed.name.is_empty(),
            ..Self::default()
        };
        let running = match &member.running {
            Ok(running) => running,
            Err(cause) => return Self { error: Some(escape_controls(cause).into()), ..own },
        };
        let mut status = running.status.clone();
        let caught_up = by(limit, running.url(), catch_up(running, committed, &mut status));
        let (_, details) =
            tokio::join!(caught_up, by(limit, running.url(), own.ask_details(running)));
        let details = details.flatten();
        own.is_denied = details == Err(error::PERMISSION_DENIED);
        if let Some(refusal) = details.err().filter(|_| !own.is_denied) {
            let why = explain_admin_refusal(&refusal);
            own.note = Some(format!(
                "{} does not tell of its disk, certificates or backup: {why}",
                own.name
            ));
        }
        own.read_status(member, running, status, committed);
        own
    }

    async fn ask_details(
        &mut self,
        Running { endpoint, program, .. }: &Running,
    ) -> Result<(), RpcError> {
        let presented = endpoint.channel.certificate_expiry();
        let certificate =
            |expires| Certificate { flag: "--cert-file".into(), expires, ..Default::default() };
        self.overview.certificates.extend(presented.map(certificate));
        let mut refusal = Ok(());
        if *program != Program::Etcd {
            match endpoint.call_admin(endpoint.admin().overview(OverviewRequest::default())).await {
                Ok(overview) => {
                    self.version = Some(escape_controls(&overview.version).into());
                    self.fsync_p99_seconds = overview.fsync_p99_seconds;
                    self.disk_free_bytes = overview.disk_free_bytes;
                    self.backup_lag_seconds = overview.backup.map(|backup| backup.lag_seconds);
                    self.overview = overview;
                    return Ok(());
                }
                Err(error) => refusal = Err(error),
            }
        }
        if let Some(page) = endpoint.metrics().await {
            self.fsync_p99_seconds =
                latency::p99(&page.buckets("etcd_disk_wal_fsync_duration_seconds"));
            self.quota_bytes = page.gauge("etcd_server_quota_backend_bytes").map(|it| it as u64);
        }
        refusal
    }

    fn read_status(
        &mut self,
        member: &Member,
        running: &Running,
        status: StatusResponse,
        committed: u64,
    ) {
        let (etcd_version, is_etcd) =
            (escape_controls(&status.version).into_owned(), member.is_etcd());
        if is_etcd {
            (self.server, self.version) = (Some("etcd"), Some(etcd_version.clone()));
        } else if running.program == Program::Quorate || self.version.is_some() {
            self.server = Some("quorate");
        }
        if !member.listed.is_learner {
            self.role = if status.leader == member.listed.id { "leader" } else { "follower" };
        }
        self.url = Some(running.url().to_string());
        self.etcd_version = Some(etcd_version);
        self.has_leader = Some(status.leader != 0);
        self.lag_entries = Some(committed.saturating_sub(status.raft_applied_index));
        // etcd's quota counts the free pages of its file too.
        self.data_bytes =
            if is_etcd { status.db_size } else { status.db_size_in_use }.try_into().ok();
        if status.db_size_quota != 0 {
            self.quota_bytes = status.db_size_quota.try_into().ok();
        }
        self.quota_bytes.take_if(|bytes| *bytes == 0);
        let first_expiry = self.certificates().map(|(_, expires)| expires).min();
        self.certificate_expires = first_expiry.map(|expires| expires.to_string());
        self.errors = status.errors;
        self.errors.retain(|text| *text != error::NO_LEADER.message);
    }

    /// Each flag with its certificate's expiry.
    pub(super) fn certificates(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        let dated = self.overview.certificates.iter().filter(|it| it.expires != 0);
        dated.filter_map(|it| Some((&*it.flag, Timestamp::from_second(it.expires).ok()?)))
    }
}

/// Keeps `status` the newest answer. It asks at least once, since the survey may have waited for
/// another member, and an election may have ended meanwhile.
async fn catch_up(running: &Running, committed: u64, status: &mut StatusResponse) {
    let began = Instant::now();
    while let Ok(newer) = running.endpoint.status().await {
        *status = newer;
        let is_settled = status.leader != 0 && status.raft_applied_index >= committed;
        if is_settled || began.elapsed() > TIME_TO_CATCH_UP {
            return;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Every member reports all alarms among its errors. This moves each to the member that raised
/// it, and gives them all by their kind and that member's ID.
pub(super) fn share_out_alarms(members: &mut [MemberStatus]) -> BTreeSet<(String, String)> {
    let mut alarms = BTreeSet::new();
    for member in members.iter_mut() {
        member.errors.retain(|text| parse_alarm(text).map(|alarm| alarms.insert(alarm)).is_none());
    }
    for member in members {
        let own = alarms.iter().filter(|(_, id)| *id == member.id);
        member.alarms = own.map(|(kind, _)| kind.clone()).collect();
    }
    alarms
}

/// As `memberID:17 alarm:NOSPACE`. etcd leaves out an ID of zero, and varies the spaces.
fn parse_alarm(text: &str) -> Option<(String, String)> {
    let field = |name| text.split_whitespace().find_map(|word| word.strip_prefix(name));
    let id: u64 = field("memberID:").map_or(Some(0), |id| id.parse().ok())?;
    Some((escape_controls(field("alarm:")?).into(), format!("{id:x}")))
}
