//! Which client was granted each lease through this member, for its limit on open leases.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::service::shares::{Counted, Limit};
use crate::service::{Party, RpcResult};
use crate::state::View;

/// A grant whose caller has gone counts for this long, in case it is still applied.
const DOUBT: Duration = Duration::from_secs(7);

#[derive(Default)]
pub(in crate::member) struct Owners {
    by_lease: HashMap<i64, Claim>,
    /// The recent claims, oldest first.
    recent: VecDeque<(Instant, i64)>,
}

struct Claim {
    _counted: Counted,
    is_granted: bool,
}

impl Owners {
    /// Before a grant is proposed. False if the lease is someone's already.
    pub(super) fn claim(&mut self, party: &Party, id: i64, now: Instant) -> RpcResult<bool> {
        while let Some((_, old)) = self.recent.pop_front_if(|(since, _)| now - *since > DOUBT) {
            self.withdraw(old);
        }
        let Entry::Vacant(vacant) = self.by_lease.entry(id) else { return Ok(false) };
        vacant.insert(Claim { _counted: party.open(Limit::Leases)?, is_granted: false });
        self.recent.push_back((now, id));
        Ok(true)
    }

    /// Unless the lease has been granted after all.
    pub(super) fn withdraw(&mut self, id: i64) {
        if self.by_lease.get(&id).is_some_and(|claim| !claim.is_granted) {
            self.by_lease.remove(&id);
        }
    }

    pub(in crate::member) fn granted(&mut self, id: i64) {
        self.by_lease.entry(id).and_modify(|claim| claim.is_granted = true);
    }

    pub(in crate::member) fn revoked(&mut self, id: i64) {
        self.by_lease.remove(&id);
    }

    /// A snapshot has taken the place of grants and revocations.
    pub(in crate::member) fn inherit(&mut self, view: &View) {
        self.by_lease.retain(|id, claim| {
            let was_granted = std::mem::replace(&mut claim.is_granted, view.lease(*id).is_some());
            claim.is_granted || !was_granted
        });
    }
}
