//! The hosts in the members' peer URLs. A wildcard certificate may call from those that it covers.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use quorate_proto::MemberInfo;
use tokio::sync::Notify;

use crate::net::Url;

/// Clones share one list.
#[derive(Clone, Default)]
pub(crate) struct PeerHosts {
    known: Arc<Mutex<Known>>,
    missed: Arc<Notify>,
}

#[derive(Default)]
struct Known {
    expected: Vec<Url>,
    members: Vec<Url>,
    reported: Vec<Url>,
    removed: Vec<u64>,
}

impl PeerHosts {
    /// The members that a first start was told of. They count until the log names this member.
    pub(crate) fn expect(&self, urls: impl IntoIterator<Item = Url>) {
        self.known.lock().expected = urls.into_iter().collect();
    }

    /// Follows the applied membership.
    pub(crate) fn follow(&self, own_id: u64, members: &[MemberInfo], removed: Vec<u64>) {
        let mut known = self.known.lock();
        if members.iter().any(|member| member.id == own_id) {
            known.expected.clear();
        }
        (known.members, known.reported, known.removed) = (urls_of(members), Vec::new(), removed);
    }

    /// The members that a peer lists. They count until the applied membership changes.
    pub(crate) fn take_report(&self, mut members: Vec<MemberInfo>) {
        let mut known = self.known.lock();
        members.retain(|member| !known.removed.contains(&member.id));
        known.reported = urls_of(&members);
    }

    /// Waits until a wildcard certificate has been refused, since the last call.
    pub(crate) async fn missed(&self) {
        self.missed.notified().await;
    }

    pub(super) fn note_miss(&self) {
        self.missed.notify_one();
    }

    pub(super) fn names(&self) -> BTreeSet<String> {
        let known = self.known.lock();
        let urls = known.expected.iter().chain(&known.members).chain(&known.reported);
        let named = urls.filter(|url| url.ip().is_none() && !url.is_unix());
        named.map(|url| url.host().into()).collect()
    }
}

fn urls_of(members: &[MemberInfo]) -> Vec<Url> {
    members.iter().flat_map(|member| &member.peer_urls).flat_map(|url| url.parse()).collect()
}
