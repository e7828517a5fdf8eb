//! Which etcd release this member announces. It is the cluster's, not the newest that quorate
//! serves, so that the cluster's version never rises by itself and the old etcd can come back.

mod downgrade;
mod entries;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use semver::Version;
use tracing::{info, warn};

use super::Member;
use crate::disk::{DataDir, DiskError};
use crate::etcd_version::{NEWEST, minor_of, release_for};
use crate::state::Membership;
use crate::state::auth::predates;
use crate::{metrics, service};
pub(super) use survey::HELLO_ROUTE;
use survey::Sighting;

/// Holds the version that a joiner was told, until its log has caught up.
const JOINED_NOTE: &str = "joined-version";

const AWAITING_QUORUM: &str = "waiting for a quorum of the cluster, before serving clients";

const MONITOR_INTERVAL: Duration = Duration::from_secs(4);

pub(super) struct Versions {
    announced: Mutex<Version>,
    is_before_newest: AtomicBool,
    /// While it replays the log, a joiner passes versions that the cluster has long left.
    joined_at: Mutex<Option<Version>>,
    sightings: Mutex<BTreeMap<u64, Sighting>>,
    has_met_founders: AtomicBool,
}

impl Versions {
    pub(super) fn load(dir: &DataDir) -> Result<Self, DiskError> {
        let note = dir.read_note(JOINED_NOTE)?.unwrap_or_default();
        let joined_at = String::from_utf8_lossy(&note).parse().ok();
        Ok(Self {
            announced: Mutex::new(NEWEST),
            is_before_newest: AtomicBool::new(false),
            joined_at: Mutex::new(joined_at),
            sightings: Mutex::default(),
            has_met_founders: AtomicBool::new(false),
        })
    }

    pub(super) fn is_before_newest(&self) -> bool {
        self.is_before_newest.load(Relaxed)
    }

    fn announced(&self) -> Version {
        self.announced.lock().clone()
    }
}

/// Before a joiner's first entry is stored.
pub(crate) fn remember_joined_version(dir: &DataDir, version: &Version) -> Result<(), DiskError> {
    dir.write_note(JOINED_NOTE, version.to_string().as_bytes())
}

/// etcd logs 3.0.0 when its first leader cannot reach every founder.
fn decided_version(membership: &Membership) -> Option<Version> {
    membership.cluster_version().and_then(release_for)
}

impl Member {
    pub(super) fn follow_cluster_version(&self, membership: &Membership) {
        let joined_at = self.versions.joined_at.lock().as_ref().and_then(release_for);
        let release = joined_at.or_else(|| decided_version(membership));
        let release = release.or_else(|| self.lowest_version_seen()).unwrap_or(NEWEST);
        self.versions.is_before_newest.store(release != NEWEST, Relaxed);
        metrics::SERVER_VERSION.reset();
        metrics::SERVER_VERSION.with_label_values(&[release.to_string()]).set(1);
        metrics::CLUSTER_VERSION.reset();
        metrics::CLUSTER_VERSION.with_label_values(&[short(&release)]).set(1);
        self.transport.set_version(release.clone());
        if std::mem::replace(&mut *self.versions.announced.lock(), release.clone()) != release {
            info!(version = %release, "announcing the cluster's etcd version");
        }
    }

    /// While the version is undecided, a founder that is late cannot be 3.4 unless this member
    /// announces that: 3.4 could not read how this member has published itself.
    pub(super) fn may_have_etcd_3_4(&self) -> bool {
        let announced = self.versions.announced();
        predates(Some(self.membership().cluster_version().unwrap_or(&announced)), 5)
    }

    /// Clients parse the cluster's version as a number, so only peers hear that it is undecided.
    pub(super) fn version_report(&self, for_peer: bool) -> service::Versions {
        let announced = self.versions.announced();
        let minor = minor_of(&announced).to_string();
        let is_undecided = for_peer && self.membership().cluster_version().is_none();
        service::Versions {
            server: announced.to_string(),
            cluster: if is_undecided { "not_decided".into() } else { minor.clone() },
            storage: (announced.minor >= 6).then_some(minor),
        }
    }

    /// Tells the cluster this member's name and client URLs. Once that has been applied here, this
    /// member has caught up with everything logged before it started.
    pub(super) async fn introduce_self(&self) -> Result<(), DiskError> {
        if self.versions.joined_at.lock().is_none() {
            self.wait_until_listed().await;
            if decided_version(&self.membership()).is_none() {
                self.wait_for_founders().await;
            }
        }
        self.versions.has_met_founders.store(true, Relaxed);
        while let Err(error) = self.publish_attributes().await {
            warn!(%error, "{AWAITING_QUORUM}");
            self.survey().await;
        }
        if self.versions.joined_at.lock().take().is_some() {
            self.dir.write_note(JOINED_NOTE, b"")?;
            self.follow_cluster_version(&self.membership());
        }
        Ok(())
    }

    /// A log that has not reached this member's own addition, such as etcd leaves when it stops
    /// early, does not say which form of entry the others can read. A read logs nothing.
    async fn wait_until_listed(&self) {
        while self.membership().get(self.id).is_none() {
            match self.linearize().await {
                Ok(()) => return,
                Err(error) => warn!(%error, "{AWAITING_QUORUM}"),
            }
        }
    }

    pub(super) async fn monitor_versions(self: Arc<Self>) {
        let (mut status, mut membership) =
            (self.raft_status(), self.pipeline.membership.subscribe());
        let mut interval = MONITOR_INTERVAL;
        loop {
            self.survey().await;
            if self.is_leader() && self.steer_cluster_version().await.is_err() {
                interval = self.config.raft.election_timeout;
            }
            tokio::select! {
                () = tokio::time::sleep(std::mem::replace(&mut interval, MONITOR_INTERVAL)) => {}
                _ = status.changed() => {}
                _ = membership.changed() => {}
            }
        }
    }

    /// A leader sets the version once, and lowers it for a downgrade. It never raises it.
    async fn steer_cluster_version(&self) -> service::RpcResult<()> {
        let is_settled = |members: &Membership| {
            decided_version(members).is_some() && members.downgrade().is_none()
        };
        if is_settled(&self.membership()) {
            return Ok(());
        }
        // Applied late, under another leader, these decisions could undo newer ones.
        let term = Some(self.status().term);
        self.linearize().await?;
        let membership = self.membership();
        match (decided_version(&membership), membership.downgrade()) {
            (None, Some(target)) => self.set_cluster_version(term, target).await,
            // A founder that is late may be an older etcd, which would crash on a higher version.
            // But one that is there cannot wait, since apply takes no version to mean the newest.
            (None, None)
                if self.versions.has_met_founders.load(Relaxed)
                    && (self.has_seen_all() || self.versions.is_before_newest()) =>
            {
                self.set_cluster_version(term, &self.versions.announced()).await
            }
            (Some(current), Some(target)) if minor_of(&current) > *target => {
                self.set_cluster_version(term, target).await
            }
            (Some(_), Some(target)) if self.all_members_run(target) => {
                info!(version = %target, "the cluster has been downgraded");
                self.set_downgrade(term, None).await
            }
            _ => Ok(()),
        }
    }
}

/// Like `3.5`.
fn short(version: &Version) -> String {
    format!("{}.{}", version.major, version.minor)
}
