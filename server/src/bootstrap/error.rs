//! Why a first start fails, and what to do about it.

use std::time::Duration;

use semver::Version;

use crate::disk::DiskError;
use crate::net::{ResolveError, TlsError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BootstrapError {
    #[error(
        "{flag}: {cause}. Gave up after {waited:?} (--resolve-timeout); \
         publish the name in DNS or /etc/hosts, or allow more time"
    )]
    Unresolved { flag: &'static str, cause: ResolveError, waited: Duration },

    #[error(
        "couldn't find local name {name:?} in the initial cluster configuration, \
         which has {listed}; correct --name or --initial-cluster"
    )]
    NotListed { name: String, listed: String },

    #[error(
        "--initial-advertise-peer-urls has {advertised}, but {flag} has {listed} \
         for {name:?}; they must be the same places"
    )]
    Mismatch { flag: &'static str, name: String, advertised: String, listed: String },

    #[error(
        "member {id:x} has already been bootstrapped, but its --data-dir is empty. If the directory \
         is merely not mounted, mount it. If the data is lost, run `etcdctl member remove {id:x}` \
         and `etcdctl member add`, and start with --initial-cluster-state=existing"
    )]
    AlreadyBootstrapped { id: u64 },

    #[error(
        "this member's data has never been served, but it has already run in the cluster of the \
         member at {url}, which would replace that data. To finish a restore, stop that member and \
         restore it too. To join it, remove this member and add it again with an empty --data-dir"
    )]
    RestoredAgain { url: String },

    #[error(
        "--force-new-cluster is refused, because the cluster works: member {witness} has a leader. \
         To start as one of its members, remove the flag. To replace the cluster with this \
         member's data, stop the other members first. To copy it, restore a snapshot"
    )]
    ClusterIsWorking { witness: String },

    #[error(
        "the running cluster has another --initial-cluster-token, says {hosts}. To join it, give \
         this member the same; to found another, correct --initial-cluster"
    )]
    OtherToken { hosts: String },

    #[error("--initial-cluster-state=existing needs a running member in --initial-cluster")]
    NobodyToJoin,

    #[error("cannot fetch cluster info from peer urls: {causes}")]
    Unreachable { causes: String },

    #[error(
        "the cluster has no member with the peer URLs {own}; it has {running}. \
         Run `etcdctl member add {name} --peer-urls={own}` first"
    )]
    NotAdded { name: String, own: String, running: String },

    #[error(
        "the cluster's members are {running}, but --initial-cluster has {listed}; \
         list exactly the members, as `etcdctl member add` printed them"
    )]
    DifferentMembers { running: String, listed: String },

    #[error("the cluster runs at version {found}, and this release can join one up to {newest}")]
    ClusterTooNew { found: Version, newest: Version },

    #[error(
        "a discovery service only founds clusters; with --initial-cluster-state=existing \
         or auto, use --initial-cluster or --discovery-srv"
    )]
    DiscoveryWhileJoining,

    #[error(
        "discovery: the cluster is full with {size} members. Join it with `etcdctl member add`, \
         use a new token for a new cluster, or set --discovery-fallback=proxy"
    )]
    Full { size: usize },

    #[error("discovery: {0}")]
    Discovery(String),

    #[error(transparent)]
    Disk(#[from] DiskError),

    #[error(transparent)]
    Tls(#[from] TlsError),
}
