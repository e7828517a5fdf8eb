//! A client, and one of its connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::crowding::Activity;
use super::fair_queue::Place;
use super::limits::Allowance;
use super::{Budget, Shares, Work};

/// What a client or a connection has now. Each count changes under the lock of its pool or crew.
#[derive(Default)]
pub(super) struct Usage {
    pub held: [AtomicUsize; Budget::ALL.len()],
    pub threads: [AtomicUsize; Work::ALL.len()],
}

pub(super) struct Client {
    pub name: Arc<str>,
    pub id: u64,
    pub usage: Usage,
    pub allowance: Allowance,
}

impl Client {
    pub(super) fn new(name: Arc<str>, id: u64) -> Self {
        Self { name, id, usage: Usage::default(), allowance: Allowance::default() }
    }
}

/// One connection of one client. Clones are the same party.
#[derive(Clone)]
pub(crate) struct Party(pub(super) Arc<Connection>);

pub(super) struct Connection {
    pub shares: Arc<Shares>,
    pub client: Arc<Client>,
    pub id: u64,
    pub usage: Usage,
    /// What it holds outside each budget. See `Budget::petty`.
    pub petty: [AtomicUsize; Budget::ALL.len()],
    pub activity: Arc<Activity>,
}

impl Party {
    pub(super) fn new(shares: Arc<Shares>, client: Arc<Client>) -> Self {
        let (usage, petty, activity) = Default::default();
        Self(Arc::new(Connection { id: shares.new_id(), shares, client, usage, petty, activity }))
    }

    /// The name of a client that has no other.
    pub(crate) fn name_of_address(remote: Option<SocketAddr>) -> String {
        remote.map_or("(unix)".into(), |remote| remote.ip().to_canonical().to_string())
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.client.name
    }

    pub(crate) fn place(&self) -> Place {
        Place { client: self.0.client.id, connection: self.0.id }
    }

    /// False if this is the last clone.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}
