//! The headers by which members introduce themselves, and the checks on them.

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use semver::Version;

use super::TransportSettings;

pub(super) const CLUSTER_ID: HeaderName = HeaderName::from_static("x-etcd-cluster-id");
pub(super) const RAFT_TO: HeaderName = HeaderName::from_static("x-raft-to");
pub(super) const SERVER_FROM: HeaderName = HeaderName::from_static("x-server-from");
pub(super) const SERVER_VERSION: HeaderName = HeaderName::from_static("x-server-version");
pub(super) const PEER_URLS: HeaderName = HeaderName::from_static("x-peerurls");
const MIN_CLUSTER_VERSION: HeaderName = HeaderName::from_static("x-min-cluster-version");

const OLDEST_PEER: Version = Version::new(3, 0, 0);

/// Announced until the member knows better. Every supported etcd knows this version's streams,
/// and ignores the streams of an older version that it does not know.
const FIRST_ANNOUNCED: Version = Version::new(3, 4, 0);

/// Why a request comes from no member of this cluster.
#[derive(Debug, thiserror::Error)]
pub(super) enum Stranger {
    #[error("its version {0:?} cannot share a cluster with this member")]
    Version(String),
    #[error(
        "it belongs to cluster {theirs:?}, not {ours:x}; compare --initial-cluster and \
         --initial-cluster-token, and look for a stale --data-dir"
    )]
    Cluster { theirs: String, ours: u64 },
    #[error("it gives no member ID")]
    Nameless,
}

impl Stranger {
    /// etcd matches these texts.
    pub(super) fn reply(&self) -> &'static str {
        match self {
            Self::Version(_) => "incompatible version",
            Self::Cluster { .. } => "cluster ID mismatch",
            Self::Nameless => "invalid from",
        }
    }
}

pub(super) struct Handshake {
    pub member_id: u64,
    pub cluster_id: u64,
    peer_urls: Option<HeaderValue>,
    version: Mutex<Version>,
}

impl Handshake {
    pub(super) fn new(settings: &TransportSettings) -> Self {
        let urls: Vec<_> = settings.peer_urls.iter().map(ToString::to_string).collect();
        Self {
            member_id: settings.member_id,
            cluster_id: settings.cluster_id,
            peer_urls: urls.join(",").try_into().ok(),
            version: Mutex::new(FIRST_ANNOUNCED),
        }
    }

    pub(super) fn set_version(&self, version: Version) {
        *self.version.lock() = version;
    }

    pub(super) fn reply_headers(&self) -> HeaderMap {
        HeaderMap::from_iter([
            (CLUSTER_ID, id_header(self.cluster_id)),
            (SERVER_VERSION, version_header(&self.version.lock())),
        ])
    }

    pub(super) fn request_headers(&self) -> HeaderMap {
        let mut headers = self.reply_headers();
        headers.insert(SERVER_FROM, id_header(self.member_id));
        headers.insert(MIN_CLUSTER_VERSION, version_header(&OLDEST_PEER));
        headers.extend(self.peer_urls.clone().map(|urls| (PEER_URLS, urls)));
        headers
    }

    /// Gives the ID of the member that sent a raft request.
    pub(super) fn check_request(&self, headers: &HeaderMap) -> Result<u64, Stranger> {
        let minor = |version: &Version| (version.major, version.minor);
        let stated = |name| Version::parse(text(headers, &name)).ok().map(|found| minor(&found));
        let is_new_enough = stated(SERVER_VERSION) >= Some(minor(&OLDEST_PEER));
        let accepts_ours = stated(MIN_CLUSTER_VERSION) <= Some(minor(&self.version.lock()));
        if !is_new_enough || !accepts_ours {
            return Err(Stranger::Version(excerpt(text(headers, &SERVER_VERSION).as_bytes())));
        }
        self.check_cluster(headers)?;
        id(headers, &SERVER_FROM).ok_or(Stranger::Nameless)
    }

    pub(super) fn check_cluster(&self, headers: &HeaderMap) -> Result<(), Stranger> {
        if id(headers, &CLUSTER_ID) == Some(self.cluster_id) {
            return Ok(());
        }
        let theirs = excerpt(text(headers, &CLUSTER_ID).as_bytes());
        Err(Stranger::Cluster { theirs, ours: self.cluster_id })
    }
}

/// Empty if the header is absent or not text.
pub(super) fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(super) fn id(headers: &HeaderMap, name: &HeaderName) -> Option<u64> {
    u64::from_str_radix(text(headers, name), 16).ok()
}

pub(super) fn id_header(id: u64) -> HeaderValue {
    format!("{id:x}").try_into().expect("hex digits make a valid header")
}

fn version_header(version: &Version) -> HeaderValue {
    version.to_string().try_into().expect("a semantic version makes a valid header")
}

/// As much of a peer's words as belongs in an error.
pub(super) fn excerpt(words: &[u8]) -> String {
    String::from_utf8_lossy(&words[..words.len().min(512)]).trim().to_owned()
}
