//! What the simulation cannot show: limits that it never nears, etcd peers, and timing.

mod checkpoints;
mod driver;
mod members;
mod purity;
mod quota;
mod versions;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prost::Message;
use quorate_proto::MemberInfo;
use quorate_proto::etcdserverpb::InternalRaftRequest;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::Entry;

use super::members::{ChangeRules, RollCall};
use super::waiter::Caller;
use crate::state::{LocalRules, Membership, State};

const RULES: ChangeRules = ChangeRules {
    is_strict: true,
    election_timeout: Duration::from_secs(1),
    request_timeout: Duration::from_secs(7),
};

/// Whether it still waits.
impl Caller for bool {
    fn has_gone(&self) -> bool {
        !self
    }
}

fn at(millis: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_millis(millis)
}

fn voters(ids: impl IntoIterator<Item = u64>) -> Membership {
    let mut membership = Membership::default();
    for id in ids {
        let (name, peer_urls) = (format!("m{id}"), vec![format!("http://m{id}:2380")]);
        membership.insert(MemberInfo { id, name, peer_urls, ..Default::default() });
    }
    membership
}

/// As member 1 of three sees it, with each connection's age in seconds.
fn roll_call(connected: &[(u64, u64)]) -> RollCall {
    let connected_for = connected.iter().map(|&(id, age)| (id, Duration::from_secs(age))).collect();
    RollCall { own_id: 1, membership: voters(1..=3), connected_for }
}

fn entry_of(operation: Operation) -> Entry {
    let request = InternalRaftRequest { id: 1, header: None, operation: Some(operation) };
    Entry { term: 1, data: Some(request.encode_to_vec().into()), ..Entry::default() }
}

fn apply(state: &mut State, operation: Operation) {
    let entry = Entry { index: state.view().applied_index() + 1, ..entry_of(operation) };
    state.apply(&entry, |_| false).unwrap().unwrap();
}

fn state_after(operations: impl IntoIterator<Item = Operation>) -> State {
    let mut state = State::new(LocalRules::default());
    operations.into_iter().for_each(|operation| apply(&mut state, operation));
    state
}
