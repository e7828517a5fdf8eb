//! A write reads, plans, and commits a guarded txn. If the guard fails, it starts over.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::Method;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::{LeaseGrantResponse, RangeRequest, TxnResponse};
use quorate_proto::mvccpb::KeyValue;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::error::{self, KeyError, KeyResult};
use super::event::{Event, now_unix_ms};
use super::layout::{Space, Stored};
use super::plan;
use super::read::{Lookup, was_overtaken};
use super::request::KeyRequest;
use super::v3_client::{At, V3Client, revision_of};

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// Writes that contend for a path take turns on this member, so that each does not spoil the
/// others' attempts. Correctness rests on the txn's guard alone.
pub(super) struct Turns {
    hasher: RandomState,
    locks: [Mutex<()>; 64],
}

impl Turns {
    pub(super) fn new() -> Self {
        Self { hasher: RandomState::new(), locks: std::array::from_fn(|_| Mutex::new(())) }
    }

    fn of(&self, request: &KeyRequest) -> &Mutex<()> {
        &self.locks[self.hasher.hash_one(&request.path) as usize % self.locks.len()]
    }
}

/// With the index of the write.
pub(super) async fn write(
    v3: &V3Client,
    turns: &Turns,
    request: &KeyRequest,
) -> KeyResult<(Event, i64)> {
    let mut write = KeyWrite { v3, request, lease: None };
    let result = timeout(WRITE_TIMEOUT, write.until_settled(turns)).await;
    let result = result.unwrap_or(Err(quorate_proto::error::TIMEOUT.into()));
    match (&result, write.lease, request.ttl) {
        // Leases have a least TTL. If this member stops first, the lease still runs out.
        (Ok(_), Some(lease), Some(ttl)) if lease.ttl > ttl => {
            let v3 = V3Client::as_member(v3.service.clone());
            revoke_after(v3, vec![lease.id], Duration::from_secs(ttl.unsigned_abs()));
        }
        // After a v3 error the txn may yet commit, so its lease has to stay.
        (Err(KeyError::V2 { .. }), Some(lease), _) => v3.revoke(lease.id).await,
        _ => {}
    }
    result
}

fn revoke_after(v3: V3Client, leases: Vec<i64>, wait: Duration) {
    tokio::spawn(async move {
        sleep(wait).await;
        for lease in leases {
            v3.revoke(lease).await;
        }
    });
}

struct KeyWrite<'a> {
    v3: &'a V3Client,
    request: &'a KeyRequest,
    /// Granted when it is first needed, and kept across attempts.
    lease: Option<LeaseGrantResponse>,
}

/// `None` if something else was written meanwhile.
type Attempt = KeyResult<Option<(Event, i64)>>;

impl KeyWrite<'_> {
    async fn until_settled(&mut self, turns: &Turns) -> KeyResult<(Event, i64)> {
        // In-order keys made at once always collide.
        if self.request.method != Method::POST
            && let Some(done) = self.attempt().await?
        {
            return Ok(done);
        }
        let _turn = turns.of(self.request).lock().await;
        loop {
            if let Some(done) = self.attempt().await? {
                return Ok(done);
            }
        }
    }

    async fn attempt(&mut self) -> Attempt {
        let is_delete = self.request.method == Method::DELETE;
        match if is_delete { self.try_delete().await } else { self.try_put().await } {
            Err(failure) if was_overtaken(&failure) => Ok(None),
            Err(KeyError::V3(refusal)) if refusal == quorate_proto::error::LEASE_NOT_FOUND => {
                self.lease = None;
                Ok(None)
            }
            attempt => attempt,
        }
    }

    async fn try_put(&mut self) -> Attempt {
        let (v3, request) = (self.v3, self.request);
        let mut lookup = Lookup::new(v3, At::Quorum, request.path.clone()).await?;
        if request.method == Method::POST {
            let path = plan::next_in_order(&request.path, lookup.revision);
            lookup = Lookup::new(v3, At::Revision(lookup.revision), path).await?;
        }
        let mut new = plan::new_node(request, &lookup, now_unix_ms())?;
        if let (Some(ttl), None) = (request.ttl, &self.lease) {
            self.lease = Some(v3.grant(ttl.max(1)).await?);
        }
        let lease = self.lease.as_ref().map_or(0, |lease| lease.id);
        let done = v3.txn(&plan::write(request, &lookup, &new, lease)).await?;
        if !done.succeeded {
            return Ok(None);
        }
        new.revision = revision_of(done.header);
        self.release(replaced(&done).map(|old| old.lease));
        let previous = replaced(&done).find_map(Stored::decode);
        Ok(Some((Event::written(&new, previous.as_ref()), new.revision)))
    }

    async fn try_delete(&self) -> Attempt {
        let (v3, request) = (self.v3, self.request);
        let lookup = Lookup::new(v3, At::Quorum, request.path.clone()).await?;
        let old = plan::doomed(request, &lookup)?;
        if old.is_dir && !request.recursive {
            let (key, range_end) = (Space::Nodes.inside(&old.path), Space::Nodes.end(&old.path));
            let inside = RangeRequest { key, range_end, count_only: true, ..Default::default() };
            if v3.range(At::Revision(lookup.revision), inside).await?.count > 0 {
                return Err(error::NOT_EMPTY.at(lookup.revision, &old.path));
            }
        }
        let now = now_unix_ms();
        let done = v3.txn(&plan::deletion(request, old, now)).await?;
        if !done.succeeded {
            return Ok(None);
        }
        self.release(replaced(&done).map(|timer| timer.lease).chain([old.lease]));
        let revision = revision_of(done.header);
        Ok(Some((Event::deleted(plan::action_of(request), old, revision, now), revision)))
    }

    /// Otherwise a long TTL that is often refreshed would pile up empty leases.
    fn release(&self, leases: impl Iterator<Item = i64>) {
        let leases: Vec<_> = leases.filter(|&lease| lease != 0).collect();
        if !leases.is_empty() {
            revoke_after(self.v3.clone(), leases, Duration::ZERO);
        }
    }
}

fn replaced(txn: &TxnResponse) -> impl Iterator<Item = &KeyValue> {
    txn.responses.iter().flat_map(|op| match &op.response {
        Some(Response::ResponsePut(put)) => put.prev_kv.as_slice(),
        Some(Response::ResponseDeleteRange(delete)) => &delete.prev_kvs,
        _ => &[],
    })
}
