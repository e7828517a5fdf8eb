//! The headers by which members introduce themselves, and the checks on them.

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use semver::Version;

use crate::net::Url;
use crate::replica::founding::{Founding, Mark};

pub(super) const CLUSTER_ID: HeaderName = HeaderName::from_static("x-etcd-cluster-id");
pub(super) const RAFT_TO: HeaderName = HeaderName::from_static("x-raft-to");
pub(super) const SERVER_FROM: HeaderName = HeaderName::from_static("x-server-from");
pub(super) const SERVER_VERSION: HeaderName = HeaderName::from_static("x-server-version");
pub(super) const PEER_URLS: HeaderName = HeaderName::from_static("x-peerurls");
const FOUNDING: HeaderName = HeaderName::from_static("x-quorate-founding");
const DROPPED: HeaderName = HeaderName::from_static("x-quorate-dropped");
const MIN_CLUSTER_VERSION: HeaderName = HeaderName::from_static("x-min-cluster-version");

const OLDEST_PEER: Version = Version::new(3, 0, 0);

/// Announced until the member knows better. Every supported etcd knows this version's streams,
/// and ignores the streams of an older version that it does not know.
const FIRST_ANNOUNCED: Version = Version::new(3, 4, 0);

/// Why a request comes from no member of this cluster.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stranger {
    #[error("its version {0:?} cannot share a cluster with this member")]
    Version(String),
    #[error(
        "it belongs to cluster {theirs:?}, not {ours:x}, which was founded separately; compare \
         --initial-cluster and --initial-cluster-token, and look for a stale or emptied --data-dir"
    )]
    Cluster { theirs: String, ours: u64 },
    #[error(
        "it has this cluster's ID, but the two were founded separately: on an emptied --data-dir, \
         from a backup or by --force-new-cluster. Choose the one to keep, and add the other's \
         members to it with empty directories"
    )]
    Founding,
    #[error("it gives no member ID")]
    Nameless,
}

impl Stranger {
    /// etcd matches these texts.
    pub(super) fn reply(&self) -> &'static str {
        match self {
            Self::Version(_) => "incompatible version",
            Self::Cluster { .. } | Self::Founding => "cluster ID mismatch",
            Self::Nameless => "invalid from",
        }
    }
}

pub(crate) struct Handshake {
    pub member_id: u64,
    pub cluster_id: u64,
    founding: Mutex<Founding>,
    peer_urls: Option<HeaderValue>,
    version: Mutex<Version>,
}

impl Handshake {
    pub(crate) fn new(member_id: u64, cluster_id: u64, peer_urls: &[Url]) -> Self {
        let urls: Vec<_> = peer_urls.iter().map(ToString::to_string).collect();
        Self {
            member_id,
            cluster_id,
            founding: Mutex::default(),
            peer_urls: urls.join(",").try_into().ok(),
            version: Mutex::new(FIRST_ANNOUNCED),
        }
    }

    pub(crate) fn founding(&self) -> Founding {
        self.founding.lock().clone()
    }

    pub(crate) fn set_founding(&self, founding: Founding) {
        *self.founding.lock() = founding;
    }

    pub(crate) fn set_version(&self, version: Version) {
        *self.version.lock() = version;
    }

    /// What `check_cluster` reads.
    pub(super) fn cluster_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::from_iter([(CLUSTER_ID, id_header(self.cluster_id))]);
        let mark = self.founding.lock().mark.and_then(|mark| mark.to_string().try_into().ok());
        headers.extend(mark.map(|mark| (FOUNDING, mark)));
        headers
    }

    /// For any answer to that request. etcd parses the version, whatever the status.
    pub(crate) fn reply_headers(&self, request: &HeaderMap) -> HeaderMap {
        let mut headers = self.own_headers();
        headers.extend(self.notice_for(request));
        headers
    }

    fn own_headers(&self) -> HeaderMap {
        let mut headers = self.cluster_headers();
        headers.insert(SERVER_VERSION, version_header(&self.version.lock()));
        headers
    }

    /// Tells a caller that `--force-new-cluster` has dropped it. A 410 would stop etcd at once,
    /// even with a majority.
    fn notice_for(&self, request: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
        let sender = id(request, &SERVER_FROM)?;
        self.founding.lock().dropped.contains(&sender).then(|| (DROPPED, id_header(sender)))
    }

    pub(crate) fn is_dropped_in(&self, reply: &HeaderMap) -> bool {
        cluster_id_in(reply) == Some(self.cluster_id) && id(reply, &DROPPED) == Some(self.member_id)
    }

    pub(crate) fn request_headers(&self) -> HeaderMap {
        let mut headers = self.own_headers();
        headers.insert(SERVER_FROM, id_header(self.member_id));
        headers.insert(MIN_CLUSTER_VERSION, version_header(&OLDEST_PEER));
        headers.extend(self.peer_urls.clone().map(|urls| (PEER_URLS, urls)));
        headers
    }

    /// Gives the ID of the member that sent a raft request.
    pub(crate) fn check_request(&self, headers: &HeaderMap) -> Result<u64, Stranger> {
        let minor = |version: &Version| (version.major, version.minor);
        let stated = |name| Version::parse(text(headers, &name)).ok().map(|found| minor(&found));
        let is_new_enough = stated(SERVER_VERSION) >= Some(minor(&OLDEST_PEER));
        let accepts_ours = stated(MIN_CLUSTER_VERSION) <= Some(minor(&self.version.lock()));
        if !is_new_enough || !accepts_ours {
            return Err(Stranger::Version(excerpt(text(headers, &SERVER_VERSION).as_bytes())));
        }
        self.check_cluster(headers)?;
        let sender = id(headers, &SERVER_FROM).ok_or(Stranger::Nameless)?;
        let was_dropped = self.founding.lock().dropped.contains(&sender);
        if was_dropped { Err(Stranger::Founding) } else { Ok(sender) }
    }

    pub(crate) fn check_cluster(&self, headers: &HeaderMap) -> Result<(), Stranger> {
        if cluster_id_in(headers) == Some(self.cluster_id) {
            return self.check_mark(mark(headers));
        }
        let theirs = excerpt(text(headers, &CLUSTER_ID).as_bytes());
        Err(Stranger::Cluster { theirs, ours: self.cluster_id })
    }

    /// Also for a stream that is open, since this member's own mark may have been sealed since.
    pub(crate) fn check_mark(&self, theirs: Option<Mark>) -> Result<(), Stranger> {
        match theirs.zip(self.founding.lock().mark) {
            Some((theirs, ours)) if theirs.contradicts(ours) => Err(Stranger::Founding),
            _ => Ok(()),
        }
    }
}

pub(crate) fn cluster_id_in(headers: &HeaderMap) -> Option<u64> {
    id(headers, &CLUSTER_ID)
}

pub(super) fn mark(headers: &HeaderMap) -> Option<Mark> {
    Mark::parse(text(headers, &FOUNDING))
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
