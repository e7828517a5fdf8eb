//! etcd's v2 API, as a view over the v3 store. A v2 index is a v3 revision.

mod error;
mod event;
mod expiry;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod host;
mod key_write;
mod layout;
mod listing_room;
mod login;
mod members;
mod path;
mod plan;
mod read;
mod request;
mod stats;
mod v3_client;
mod view;
mod watch;

use http::HeaderName;
use http::header::CONTENT_TYPE;
use http::request::Parts;

pub(crate) use host::{V2Host, V2Status};
pub(crate) use layout::{stored_key, stored_prefix};
pub(crate) use view::V2View;

const INDEX: HeaderName = HeaderName::from_static("x-etcd-index");
const CLUSTER_ID: HeaderName = HeaderName::from_static("x-etcd-cluster-id");
const RAFT_INDEX: HeaderName = HeaderName::from_static("x-raft-index");
const RAFT_TERM: HeaderName = HeaderName::from_static("x-raft-term");

fn has_content_type(head: &Parts, wanted: &str) -> bool {
    let sent =
        head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    sent.is_some_and(|sent| sent.trim().eq_ignore_ascii_case(wanted))
}
