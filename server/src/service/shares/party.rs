//! A client, and one of its connections.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::crowding::Activity;
use super::fair_queue::Place;
use super::limits::Allowance;
use super::{Budget, Shares, Work};

/// What a client or a connection has now. Each count changes under the lock of its pool or crew.
/// Aligned, so that the counting does not slow those who read what lies beside it.
#[derive(Default)]
#[repr(align(64))]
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
pub(crate) struct Party(pub(super) Arc<Call>);

pub(super) struct Call {
    connection: Arc<Connection>,
    /// How many rooms it has in each budget.
    pub rooms: [AtomicU32; Budget::ALL.len()],
}

impl Deref for Call {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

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
        let connection = Connection { id: shares.new_id(), shares, client, usage, petty, activity };
        Self(Arc::new(Call { connection: connection.into(), rooms: Default::default() }))
    }

    /// The same party. What the result and its clones take is known to be one call's.
    pub(crate) fn for_new_call(&self) -> Self {
        Self(Arc::new(Call { connection: self.0.connection.clone(), rooms: Default::default() }))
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

    /// Whether any of its calls is under way.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0.connection) > 1
    }
}
