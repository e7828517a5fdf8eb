//! Leases and the keys attached to them. When one runs out is for the leader's clock to say.

use std::sync::Arc;

use prost::Message;
use quorate_proto::etcdserverpb::{LeaseCheckpointRequest, LeaseGrantRequest};
use quorate_proto::{Bucket, error, leasepb};

use super::tree::{Item, Tree, Unguided};
use super::{Body, Change, Effect, Record, RpcResult, State, View};

const MAX_TTL_SECONDS: i64 = 9_000_000_000;

/// About what a lease takes in a snapshot file.
pub(super) const LEASE_ROW_BYTES: u64 = 40;

#[derive(Clone)]
pub(crate) struct Lease {
    pub id: i64,
    pub ttl: i64,
    /// What a leader last logged as left of the TTL, or 0 for all of it.
    pub remaining_ttl: i64,
    keys: Tree<Attached>,
}

/// A key's current record, which spares the lease a copy of the key.
#[derive(Clone)]
struct Attached(Record);

impl Item for Lease {
    type Key = i64;
    type Separator = i64;
    type Guide = Unguided;

    fn key(&self) -> &i64 {
        &self.id
    }

    fn separator(&self) -> i64 {
        self.id
    }
}

impl Item for Attached {
    type Key = [u8];
    type Separator = Arc<[u8]>;
    type Guide = Unguided;

    fn key(&self) -> &[u8] {
        self.0.key()
    }

    fn separator(&self) -> Arc<[u8]> {
        self.0.key().into()
    }
}

impl Lease {
    pub(super) fn new(id: i64, ttl: i64, remaining_ttl: i64) -> Self {
        let (ttl, remaining_ttl) = (ttl.min(MAX_TTL_SECONDS), remaining_ttl.min(MAX_TTL_SECONDS));
        Self { id, ttl, remaining_ttl, keys: Tree::default() }
    }

    /// In key order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(Item::key)
    }

    pub(crate) fn key_count(&self) -> usize {
        self.keys.weight()
    }

    pub(super) fn row(&self) -> (Vec<u8>, Vec<u8>) {
        let stored =
            leasepb::Lease { id: self.id, ttl: self.ttl, remaining_ttl: self.remaining_ttl };
        (self.id.to_be_bytes().into(), stored.encode_to_vec())
    }
}

impl Tree<Lease> {
    /// Files a key's current record under its lease, if it has one.
    pub(super) fn attach(&mut self, record: &Record) {
        self.edit_keys(record.lease(), |keys| {
            keys.update(record.key(), |_| Some(Attached(record.clone())));
        });
    }

    pub(super) fn detach(&mut self, record: &Record) {
        self.edit_keys(record.lease(), |keys| drop(keys.remove(record.key())));
    }

    fn edit_keys(&mut self, id: i64, edit: impl FnOnce(&mut Tree<Attached>)) {
        if id != 0 {
            self.update(&id, |lease| {
                let mut lease = lease?;
                edit(&mut lease.keys);
                Some(lease)
            });
        }
    }
}

impl View {
    pub(crate) fn lease(&self, id: i64) -> Option<&Lease> {
        self.leases.get(&id)
    }

    /// In ascending order of ID.
    pub(crate) fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.leases.iter()
    }

    /// In key order; none if there is no such lease.
    pub(crate) fn lease_keys(&self, id: i64) -> impl Iterator<Item = &[u8]> {
        self.lease(id).into_iter().flat_map(Lease::keys)
    }
}

impl State {
    pub(super) fn grant_lease(&mut self, request: &LeaseGrantRequest) -> RpcResult<Body> {
        let id = request.id;
        if id == 0 {
            return Err(error::LEASE_NOT_FOUND);
        }
        if request.ttl > MAX_TTL_SECONDS {
            return Err(error::LEASE_TTL_TOO_LARGE);
        }
        if self.view.lease(id).is_some() {
            return Err(error::LEASE_EXISTS);
        }
        let ttl = request.ttl.max(self.rules.least_lease_ttl);
        self.store_lease(Lease::new(id, ttl, 0));
        self.effects.push(Effect::LeaseGranted { id, ttl });
        Ok(Body::LeaseGranted { id, ttl })
    }

    pub(super) fn revoke_lease(&mut self, id: i64) -> RpcResult<Body> {
        let lease = self.view.leases.remove(&id).ok_or(error::LEASE_NOT_FOUND)?;
        let mut write = self.write(false);
        lease.keys.iter().for_each(|attached| write.delete(attached.key()));
        self.changes.push(Change::delete(Bucket::Lease, id.to_be_bytes().into()));
        self.effects.push(Effect::LeaseRevoked { id });
        Ok(Body::LeaseRevoked(lease.into()))
    }

    pub(super) fn checkpoint_leases(&mut self, request: &LeaseCheckpointRequest) {
        for checkpoint in &request.checkpoints {
            if let Some(Lease { id, ttl, keys, .. }) = self.view.lease(checkpoint.id).cloned() {
                self.store_lease(Lease { keys, ..Lease::new(id, ttl, checkpoint.remaining_ttl) });
            }
        }
    }

    fn store_lease(&mut self, lease: Lease) {
        let (key, value) = lease.row();
        self.changes.push(Change::put(Bucket::Lease, key, value));
        self.view.leases.insert(lease);
    }
}
