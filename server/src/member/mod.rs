//! The service as a member answers it: the shell around the machines of `replica`.
//!
//! Each concern owns its state, and has only the handles and settings that it needs. It waits,
//! calls peers, keeps notes and logs; what to do is `replica`'s to say. `Member` joins them.

mod admissions;
mod auditor;
mod auth;
mod backup;
mod compactor;
mod dispatch;
mod founding;
mod inspected;
mod integrity;
mod kv;
mod leases;
mod lifecycle;
mod maintenance;
mod members;
mod monitor;
mod observer;
mod peer_host;
mod peer_hosts;
mod peers;
mod pipeline;
mod quota;
mod refusals;
mod replies;
mod timeouts;
mod v2_host;
mod values;
mod versions;
mod watch;
mod wiring;
mod writer;

use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

use crate::runtime::Runtime;
pub(crate) use auth::check_token_options;
pub(crate) use backup::BackupSite;
pub(crate) use lifecycle::RunningMember;
#[cfg(test)]
pub(crate) use pipeline::Witness;
pub(crate) use versions::remember_joined_version;
pub(crate) use wiring::{Surroundings, local_rules};

pub(crate) struct Member {
    /// Locks and elections are its own clients.
    this: Weak<Self>,
    runtime: Runtime,
    board: Arc<pipeline::Board>,
    log: Arc<pipeline::Log>,
    peers: Arc<peers::Peers>,
    snapshots: Arc<pipeline::SnapshotReceiver>,
    values: Arc<values::Values>,
    access: Arc<auth::Access>,
    /// Present with `--audit-log`.
    auditor: Option<auditor::Auditor>,
    accounts: auth::Accounts,
    kv: Arc<kv::Kv>,
    watches: Arc<watch::Watches>,
    leases: Arc<leases::Leases>,
    quota: Arc<quota::Quota>,
    versions: Arc<versions::Versions>,
    integrity: Arc<integrity::Integrity>,
    members: Arc<members::Members>,
    admissions: admissions::Admissions,
    mark: Arc<founding::FoundingMark>,
    maintenance: Arc<maintenance::Maintenance>,
    monitor: Arc<monitor::Monitor>,
    peer_hosts: crate::net::PeerHosts,
    /// Present with `--backup-url`.
    trail: Option<Arc<crate::backup::Trail>>,
    stopping: CancellationToken,
}
