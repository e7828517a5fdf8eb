//! What every client and member is held to: one log, and a naive model of what it does.
//!
//! Replies carry their place in that log, so checking linearizability needs no search: a call must
//! take effect no earlier than anything that finished before it began, and agree with the model.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_proto::raftpb::Entry;

use super::clients::{Call, LEASE_TTL, Request};
use super::{Verdict, require};
use crate::state::{View, no_pause};

/// Each key's value, the revision that wrote it, and its lease.
type Keys = BTreeMap<u8, (u64, i64, i64)>;

/// A key and its new value. `None` is a deletion.
pub(super) type Event = (u8, Option<u64>);

/// A moment in true time, with the sum of all clock jumps until then.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub time: Duration,
    pub jumped: Duration,
}

#[derive(Default)]
pub(super) struct Checker {
    log: Vec<Entry>,
    proposed: BTreeMap<u64, Request>,
    /// The index at which each proposal was applied, and the revision after it.
    results: BTreeMap<u64, (u64, i64)>,
    /// The keys at each revision from 2, and the events that led there.
    history: Vec<(Keys, Vec<Event>)>,
    /// When the last acknowledged grant or renewal of each live lease was asked for.
    pub leases: BTreeMap<i64, Option<Moment>>,
    expired_at: BTreeMap<i64, Duration>,
    acknowledged: Vec<u64>,
    pub finished_index: u64,
    hashes: BTreeMap<u64, u32>,
    leaders: BTreeMap<u64, u64>,
}

impl Checker {
    pub(super) fn proposed(&mut self, id: u64, request: Request) {
        self.proposed.insert(id, request);
    }

    pub(super) fn last_index(&self) -> u64 {
        self.log.len() as u64
    }

    pub(super) fn revision(&self) -> i64 {
        self.history.len() as i64 + 1
    }

    pub(super) fn expiries(&self) -> usize {
        self.expired_at.len()
    }

    pub(super) fn mod_revision(&self, key: u8) -> i64 {
        self.keys_at(self.revision()).get(&key).map_or(0, |&(_, revision, _)| revision)
    }

    fn keys_at(&self, revision: i64) -> Keys {
        self.history.get((revision - 2) as usize).map(|(keys, _)| keys.clone()).unwrap_or_default()
    }

    pub(super) fn leads(&mut self, member: u64, term: u64) -> Verdict {
        let first = *self.leaders.entry(term).or_insert(member);
        require(first == member, || format!("term {term} has two leaders"))
    }

    pub(super) fn applied(&mut self, entry: &Entry, id: u64, now: Moment) -> Verdict {
        let index = entry.index;
        if let Some(committed) = self.log.get(index as usize - 1) {
            return require(committed == entry, || {
                format!("entry {index} differs from the committed")
            });
        }
        require(index == self.last_index() + 1, || format!("entry {index} skips others"))?;
        self.log.push(entry.clone());
        require(!self.results.contains_key(&id), || format!("request {id} was applied twice"))?;
        if let Some(request) = self.proposed.remove(&id) {
            self.model(id, request, now)?;
            self.results.insert(id, (index, self.revision()));
        }
        Ok(())
    }

    fn model(&mut self, id: u64, request: Request, now: Moment) -> Verdict {
        let mut keys = self.keys_at(self.revision());
        let (events, lease): (Vec<Event>, _) = match request {
            Request::Put { key, lease } if lease == 0 || self.leases.contains_key(&lease) => {
                (vec![(key, Some(id))], lease)
            }
            Request::Swap { key, expected } if self.mod_revision(key) == expected => {
                (vec![(key, Some(id))], 0)
            }
            Request::Delete { key } if keys.contains_key(&key) => (vec![(key, None)], 0),
            Request::Grant => {
                self.leases.insert(id as i64, None);
                return Ok(());
            }
            Request::Expire { lease } => {
                self.expire(lease, now)?;
                let attached = keys.iter().filter(|(_, (_, _, held_by))| *held_by == lease);
                (attached.map(|(&key, _)| (key, None)).collect(), 0)
            }
            _ => return Ok(()),
        };
        for &(key, value) in &events {
            match value {
                Some(value) => keys.insert(key, (value, self.revision() + 1, lease)),
                None => keys.remove(&key),
            };
        }
        if !events.is_empty() {
            self.history.push((keys, events));
        }
        Ok(())
    }

    fn expire(&mut self, lease: i64, now: Moment) -> Verdict {
        let Some(renewed) = self.leases.remove(&lease) else { return Ok(()) };
        self.expired_at.insert(lease, now.time);
        // A leader whose clock jumps ahead cannot know that less time has passed.
        let age = |at: Moment| (now.time - at.time) + (now.jumped - at.jumped);
        require(renewed.is_none_or(|at| age(at) >= LEASE_TTL), || {
            format!("lease {lease} expired early")
        })
    }

    pub(super) fn write_acknowledged(&mut self, call: &Call, revision: i64) -> Verdict {
        let id = call.id;
        let &(index, expected) = self.results.get(&id).ok_or("a reply to no applied entry")?;
        require(revision == expected, || format!("write {id} got {revision}, not {expected}"))?;
        require(index > call.finished_index, || format!("write {id} overtook a finished call"))?;
        self.finished_index = self.finished_index.max(index);
        if call.request == Request::Grant {
            self.renewed(id as i64, call)?;
        }
        Ok(())
    }

    /// For a reply that does not say where in the log its write is.
    pub(super) fn write_promised(&mut self, id: u64) {
        self.acknowledged.push(id);
    }

    pub(super) fn renewed(&mut self, lease: i64, call: &Call) -> Verdict {
        if let Some(last) = self.leases.get_mut(&lease) {
            *last = last.filter(|last| last.time > call.began.time).or(Some(call.began));
        }
        let was_gone = self.expired_at.get(&lease).is_some_and(|&at| at < call.began.time);
        require(!was_gone, || format!("lease {lease} was renewed after it expired"))
    }

    pub(super) fn read(&mut self, call: &Call, key: u8, view: &View) -> Verdict {
        let index = view.applied_index();
        require(index >= call.finished_index, || format!("stale read {} at {index}", call.id))?;
        self.finished_index = self.finished_index.max(index);
        let found = view
            .get(&[key])
            .map(|found| (super::clients::value_of(found), found.mod_revision(), found.lease()));
        let expected = self.keys_at(view.revision()).get(&key).copied();
        require(found == expected, || format!("read {found:?}, not {expected:?}"))
    }

    /// `seen` is all that a watcher got for the revisions `from..=through`.
    pub(super) fn watched(&self, from: i64, through: i64, seen: &[(i64, Event)]) -> Verdict {
        let events_at = |revision: i64| {
            self.history[revision as usize - 2].1.iter().map(move |&event| (revision, event))
        };
        let expected: Vec<_> = (from..=through).flat_map(events_at).collect();
        require(seen == expected, || format!("a watch saw {seen:?}, not {expected:?}"))
    }

    pub(super) fn compare_hash(&mut self, view: &View) -> Verdict {
        let (index, hash) = (view.applied_index(), view.hash(no_pause));
        let first = *self.hashes.entry(index).or_insert(hash);
        require(first == hash, || format!("members' hashes differ at index {index}"))
    }

    pub(super) fn finish(&self) -> Verdict {
        let lost = self.acknowledged.iter().find(|id| !self.results.contains_key(id));
        require(lost.is_none(), || format!("write {lost:?} was acknowledged but never committed"))
    }
}
