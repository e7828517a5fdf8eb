//! The clients that use one connection. A proxy's has many, and so has one that carries the tokens
//! of several users.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::net::ConnectionInfo;
use crate::service::{Party, Shares};

/// Up to this many are kept between their calls.
const LEAST_KEPT: usize = 1024;

pub(super) struct Parties {
    shares: Arc<Shares>,
    /// By the connection's certificate, or else its address.
    pub own: Party,
    others: Mutex<Others>,
}

#[derive(Default)]
struct Others {
    /// By name, and by the number that a proxy gives their connection to it.
    known: HashMap<(Arc<str>, u64), Party>,
    forget_at: usize,
}

impl Parties {
    pub(super) fn new(shares: Arc<Shares>, connection: &ConnectionInfo) -> Self {
        let own = match connection.certificate.as_ref().and_then(|it| it.name.as_ref()) {
            Some(name) => shares.party(name),
            None => shares.party(&Party::name_of_address(connection.remote)),
        };
        Self { shares, own, others: Mutex::default() }
    }

    pub(super) fn named(&self, name: Arc<str>, connection: u64) -> Party {
        let Others { known, forget_at } = &mut *self.others.lock();
        if known.len() > *forget_at + LEAST_KEPT {
            known.retain(|_, party| party.is_in_use());
            *forget_at = 2 * known.len();
        }
        known
            .entry((name, connection))
            .or_insert_with_key(|(name, _)| self.shares.party(name))
            .for_new_call()
    }
}
