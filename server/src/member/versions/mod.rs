//! Keeps the announced etcd version in step with the cluster, and logs what a leader decides of it.

mod downgrade;
mod entries;
mod survey;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use quorate_proto::MemberInfo;
use semver::Version;
use tracing::{info, warn};

use super::peers::Peers;
use super::pipeline::{Board, Log};
use super::timeouts::Timeouts;
use crate::disk::{DataDir, DiskError};
use crate::etcd_version::NEWEST;
use crate::replica::versions::{Steering, VersionChoice, decided, is_settled, short};
use crate::runtime::Runtime;
use crate::state::Membership;
use crate::{metrics, service};
pub(super) use survey::HELLO_ROUTE;

/// Holds the version that a joiner was told, until its log has caught up.
const JOINED_NOTE: &str = "joined-version";

const AWAITING_QUORUM: &str = "waiting for a quorum of the cluster, before serving clients";

const MONITOR_INTERVAL: Duration = Duration::from_secs(4);

pub(super) struct Versions {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    peers: Arc<Peers>,
    timeouts: Timeouts,
    choice: Mutex<VersionChoice>,
    /// It spares each txn the lock.
    is_before_newest: AtomicBool,
}

/// Before a joiner's first entry is stored.
pub(crate) fn remember_joined_version(dir: &DataDir, version: &Version) -> Result<(), DiskError> {
    dir.write_note(JOINED_NOTE, version.to_string().as_bytes())
}

impl Versions {
    pub(super) fn load(
        dir: &DataDir,
        (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
        peers: Arc<Peers>,
        timeouts: Timeouts,
    ) -> Result<Self, DiskError> {
        let note = dir.read_note(JOINED_NOTE)?.unwrap_or_default();
        let choice =
            VersionChoice::new(board.id, String::from_utf8_lossy(&note).parse().ok()).into();
        Ok(Self { runtime, board, log, peers, timeouts, choice, is_before_newest: false.into() })
    }

    pub(super) fn follow(&self, membership: &Membership) {
        let mut choice = self.choice.lock();
        let (has_changed, release) = (choice.follow(membership), choice.announced());
        self.is_before_newest.store(*release != NEWEST, Relaxed);
        metrics::SERVER_VERSION.reset();
        metrics::SERVER_VERSION.with_label_values(&[release.to_string()]).set(1);
        metrics::CLUSTER_VERSION.reset();
        metrics::CLUSTER_VERSION.with_label_values(&[short(release)]).set(1);
        self.peers.handshake().set_version(release.clone());
        if has_changed {
            info!(version = %release, "announcing the cluster's etcd version");
        }
    }

    pub(super) fn is_before_newest(&self) -> bool {
        self.is_before_newest.load(Relaxed)
    }

    pub(super) fn may_have_etcd_3_4(&self) -> bool {
        let membership = self.board.membership();
        self.choice.lock().may_have_etcd_3_4(&membership)
    }

    pub(super) fn report(&self, for_peer: bool) -> service::Versions {
        let membership = self.board.membership();
        self.choice.lock().report(&membership, for_peer)
    }

    pub(super) fn is_known_as_etcd(&self, id: u64) -> bool {
        self.choice.lock().is_known_as_etcd(id)
    }

    pub(super) fn etcd_member(&self) -> Option<MemberInfo> {
        self.board.other_members().into_iter().find(|member| self.is_known_as_etcd(member.id))
    }

    /// Tells the cluster this member's name and client URLs. Once that has been applied here, this
    /// member has caught up with everything logged before it started.
    pub(super) async fn introduce_self(
        &self,
        name: &str,
        client_urls: &[String],
        dir: &DataDir,
    ) -> Result<(), DiskError> {
        if !self.choice.lock().is_joining() {
            self.wait_until_listed().await;
            if decided(&self.board.membership()).is_none() {
                self.wait_for_founders().await;
            }
        }
        self.choice.lock().met_founders();
        while let Err(error) = self.publish_attributes(name, client_urls).await {
            warn!(%error, "{AWAITING_QUORUM}");
            self.survey(self.timeouts.election).await;
        }
        if self.choice.lock().caught_up() {
            dir.write_note(JOINED_NOTE, b"")?;
            self.follow(&self.board.membership());
        }
        Ok(())
    }

    /// A log that has not reached this member's own addition, such as etcd leaves when it stops
    /// early, does not say which form of entry the others can read. A read logs nothing.
    async fn wait_until_listed(&self) {
        while self.board.membership().get(self.board.id).is_none() {
            match self.log.linearize().await {
                Ok(()) => return,
                Err(error) => warn!(%error, "{AWAITING_QUORUM}"),
            }
        }
    }

    pub(super) async fn monitor(self: Arc<Self>) {
        let (mut status, mut membership) =
            (self.board.status_changes(), self.board.membership_changes());
        loop {
            self.survey(self.timeouts.election).await;
            let has_failed = self.board.is_leader() && self.steer().await.is_err();
            let interval = if has_failed { self.timeouts.election } else { MONITOR_INTERVAL };
            tokio::select! {
                biased;
                _ = status.changed() => {}
                _ = membership.changed() => {}
                () = self.runtime.sleep(interval) => {}
            }
        }
    }

    async fn steer(&self) -> service::RpcResult<()> {
        if is_settled(&self.board.membership()) {
            return Ok(());
        }
        // Applied late, under another leader, these decisions could undo newer ones.
        let term = Some(self.board.status().term);
        self.log.linearize().await?;
        let membership = self.board.membership();
        let steering = self.choice.lock().steer(&membership);
        match steering {
            Some(Steering::SetVersion(version)) => self.set_cluster_version(term, &version).await,
            Some(Steering::FinishDowngrade(version)) => {
                info!(%version, "the cluster has been downgraded");
                self.set_downgrade(term, None).await
            }
            None => Ok(()),
        }
    }
}
