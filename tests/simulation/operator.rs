//! Whoever runs the cluster: the admin calls, the restarts, and the repairs that the manual asks for.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{self as pb, AlarmType};
use quorate_proto::{MemberInfo, Method};

use super::clients::keys::{compact, delete, put, write};
use super::host::{Endpoint, Host};
use super::network::{Address, address_in, peer_url};
use super::scheduler::Lane;
use super::storm::damage_store;
use super::world::World;
use crate::config::InitialState;
use crate::ending::Ending;
use crate::service::{Probe, RpcResult, Service};
use crate::state::no_pause;

const ROUND_INTERVAL: Duration = Duration::from_millis(500);
const RECOVERY: Duration = Duration::from_secs(90);

pub(super) async fn add(endpoint: &Endpoint, address: Address, is_learner: bool) -> RpcResult<()> {
    let request =
        pb::MemberAddRequest { peer_ur_ls: vec![peer_url(address).to_string()], is_learner };
    let added: pb::MemberAddResponse = endpoint.call(Method::MemberAdd, &request).await?;
    let (id, members) = (added.member.unwrap().id, endpoint.seen.ledger.lock().membership());
    assert!(members.get(id).is_some() || members.is_removed(id), "an addition was lost");
    Ok(())
}

pub(super) async fn remove(endpoint: &Endpoint, id: u64) -> RpcResult<()> {
    endpoint.seen.ledger.lock().removable.insert(id);
    endpoint.call_raw(Method::MemberRemove, &pb::MemberRemoveRequest { id }).await?;
    assert!(endpoint.seen.ledger.lock().membership().is_removed(id), "a removal was lost");
    Ok(())
}

pub(super) async fn promote(endpoint: &Endpoint, id: u64) -> RpcResult<()> {
    endpoint.call_raw(Method::MemberPromote, &pb::MemberPromoteRequest { id }).await?;
    let is_learner =
        endpoint.seen.ledger.lock().membership().get(id).is_some_and(|it| it.is_learner);
    assert!(!is_learner, "a promotion was lost");
    Ok(())
}

pub(super) async fn move_leader(leader: &Endpoint, target_id: u64) -> RpcResult<()> {
    leader.call_raw(Method::MoveLeader, &pb::MoveLeaderRequest { target_id }).await.map(drop)
}

pub(super) async fn make_room(world: &World, endpoint: &Endpoint) -> RpcResult<()> {
    let revision = write(world, endpoint, delete(world, "a", "z")).await?;
    compact(endpoint, revision, true).await
}

impl World {
    pub(super) fn members(&self) -> Vec<MemberInfo> {
        self.ledger()
            .map(|it| it.lock().membership().members().cloned().collect())
            .unwrap_or_default()
    }

    pub(super) fn member_at(&self, address: Address) -> Option<MemberInfo> {
        self.members().into_iter().find(|member| address_in(&member.peer_urls[0]) == address)
    }

    fn has_removed(&self, host: &Host) -> bool {
        self.ledger().is_some_and(|it| it.lock().membership().is_removed(host.member_id.get()))
    }

    /// A host for a member that is about to be added.
    pub(super) fn add_joiner(&self) -> Rc<Host> {
        let config = self.host(1).config.borrow().clone();
        let host = self.add_host(config);
        host.list(InitialState::Existing, []);
        host
    }

    /// Starts it as its service manager would, unless it has left for good or is yet to be added.
    pub(super) fn revive(self: &Rc<Self>, host: &Rc<Host>) {
        // One that a signal stopped while the others may have needed it is started once more.
        let has_left = !host.is_running()
            && !host.was_told_to_stop.take()
            && self.has_removed(host)
            && host.last_exit.borrow().as_ref() == Some(&Ok(Ending::Stopped));
        if host.is_running() || host.is_stranger.get() || has_left && !host.is_auto() {
            return;
        }
        if has_left {
            host.volume.replace(host.spare_volume.take().unwrap_or_default());
        }
        if host.config.borrow().cluster.state == InitialState::Existing {
            if host.member_id.get() == 0 && self.member_at(host.address).is_none() {
                return;
            }
            // As `member list` gives it there. That member may not know of the latest change.
            let asked = self.clock.choose(self.hosts().iter().filter_map(|it| it.endpoint()));
            let listed = asked.map_or_else(|| self.members(), |it| it.seen.members());
            let listed = listed.into_iter().map(|member| address_in(&member.peer_urls[0]));
            host.list(InitialState::Existing, listed.chain([host.address]));
        }
        host.start(self);
    }

    /// Every fault ends, but these hosts stay cut off. The others must take a write without them.
    pub(super) async fn serve_without(self: &Rc<Self>, minority: &[Rc<Host>]) {
        self.note("a majority is to serve");
        self.mend();
        minority.iter().for_each(|host| self.isolate(host.address));
        let is_in_majority = |host: &Rc<Host>| !minority.iter().any(|it| Rc::ptr_eq(it, host));
        let deadline = self.clock.now() + RECOVERY / 2;
        loop {
            let majority: Vec<_> = self.hosts().into_iter().filter(is_in_majority).collect();
            majority.iter().for_each(|host| self.revive(host));
            if let Some(endpoint) =
                self.clock.choose(majority.iter().flat_map(|it| it.ready_endpoint()))
                && write(self, &endpoint, delete(self, "absent", "")).await.is_ok()
            {
                return self.reach("a bare majority");
            }
            assert!(self.clock.now() < deadline, "a majority does not serve");
            self.clock.sleep(ROUND_INTERVAL).await;
        }
    }

    /// Every fault ends, and the cluster must become whole: every member has the same data, a new
    /// write among it, and no client, abandoned lease or alarm is left.
    pub(super) async fn recover(self: &Rc<Self>) {
        self.note("the operator sets to work");
        self.mend();
        self.network.weather.lock().is_stormy = false;
        self.crowd.send_home();
        let deadline = self.clock.now() + RECOVERY;
        while let Err(obstacle) = self.repair().await {
            assert!(self.clock.now() < deadline, "the healed cluster is stuck: {obstacle}");
            if self.clock.now() > deadline - RECOVERY * 2 / 3 {
                self.give_up_blocked_members().await;
            }
            self.clock.sleep(ROUND_INTERVAL).await;
        }
    }

    async fn repair(self: &Rc<Self>) -> Result<(), String> {
        for host in self.hosts() {
            self.replace_if_lost(&host).await;
            self.revive(&host);
        }
        let ledger = self.ledger().ok_or("there is no cluster")?;
        let members = self.members();
        let endpoints = members.iter().map(|member| {
            let host = self.host(address_in(&member.peer_urls[0]));
            let is_in_place =
                |it: &Endpoint| it.seen.id == member.id && !(host.is_auto() && member.is_learner);
            host.ready_endpoint()
                .filter(is_in_place)
                .ok_or(format!("m{} does not serve", host.address))
        });
        let endpoints: Vec<_> = endpoints.collect::<Result<_, _>>()?;
        let is_missing = |it: &Rc<Host>| {
            let belongs = it.is_auto() && !it.is_stranger.get() || it.may_have_lost_data.get();
            belongs && self.member_at(it.address).is_none()
        };
        if self.hosts().iter().any(is_missing) {
            return Err("a host has not joined".into());
        }
        let voters = endpoints.iter().zip(&members).filter(|(_, member)| !member.is_learner);
        let (voter, _) = self.clock.choose(voters).ok_or("there are no members")?;
        if ledger.lock().view().has_alarm(AlarmType::Nospace) {
            let _repeated = make_room(self, voter).await;
            return Err("the alarm stands".into());
        }
        if self.crowd.busy() > 0 {
            return Err(format!("{} clients wait", self.crowd.busy()));
        }
        if ledger.lock().view().leases().any(|lease| lease.ttl < RECOVERY.as_secs() as i64 / 2) {
            return Err("an abandoned lease lives".into());
        }
        let probe = Operation::Put(put("probe", self.crowd.next_serial().to_string(), 0));
        write(self, voter, probe).await.map_err(|error| format!("a write fails: {error}"))?;
        self.check_agreement(&endpoints).await?;
        if self.members() == members { Ok(()) } else { Err("the members keep changing".into()) }
    }

    async fn check_agreement(&self, endpoints: &[Endpoint]) -> Result<(), String> {
        for endpoint in endpoints {
            let expected = endpoint.seen.ledger.lock().view().clone();
            let has_all =
                || (endpoint.seen.applied_index() >= expected.applied_index()).then_some(());
            self.until(ROUND_INTERVAL, has_all).await.ok_or("a member lags")?;
            if !endpoint.seen.stored_values.are_whole() {
                return Err("a value is damaged".into());
            }
            let request = pb::HashKvRequest { revision: 0 };
            let found: pb::HashKvResponse =
                endpoint.call(Method::HashKV, &request).await.map_err(|it| it.to_string())?;
            let revisions = (expected.revision(), expected.compact_revision());
            if (found.hash_revision, found.compact_revision) != revisions {
                return Err("the data keeps changing".into());
            }
            assert_eq!(
                found.hash,
                expected.hash_kv(0, no_pause).unwrap().hash,
                "a member's HashKV differs"
            );
            assert!(!expected.has_alarm(AlarmType::Corrupt), "a sound member was called corrupt");
        }
        Ok(())
    }

    /// One whose next entry needs a damaged value that the others have compacted cannot go on.
    async fn give_up_blocked_members(&self) {
        for host in self.hosts().iter().filter(|it| it.has_rotten_disk.load(Relaxed)) {
            let Some(Endpoint { process, member, .. }) = host.endpoint() else { continue };
            let probe = async move { member.probe(Probe::DiskResponds).await };
            if let Some(Err(fault)) = process.run(Lane::Clients, probe).await {
                self.note(format!("m{} is given up: {fault}", host.address));
                host.allow_loss(self);
                // It then refuses to start, and is replaced like any other.
                damage_store(self, host);
            }
        }
    }

    /// A member without `auto` that has lost data is removed, and added again with an empty volume.
    async fn replace_if_lost(&self, host: &Host) {
        let has_failed = (host.last_exit.borrow().as_ref())
            .is_some_and(|exit| exit.is_err() || self.has_removed(host));
        if host.is_auto() || !host.may_have_lost_data.get() || !has_failed {
            return;
        }
        let Some(endpoint) = self.any_endpoint() else { return };
        let is_mending = |other: &Rc<Host>| {
            other.address != host.address
                && other.endpoint().is_some_and(|it| !it.seen.stored_values.are_whole())
        };
        let _repeated = match self.member_at(host.address) {
            // It may yet start, and have the last good copy.
            Some(_) if self.hosts().iter().any(is_mending) && !self.has_removed(host) => return,
            Some(member) if member.id == host.member_id.get() => remove(&endpoint, member.id).await,
            None => add(&endpoint, host.address, false).await,
            Some(_) => {
                self.wipe(host);
                host.list(InitialState::Existing, []);
                host.may_have_lost_data.set(false);
                host.last_exit.take();
                Ok(())
            }
        };
    }
}
