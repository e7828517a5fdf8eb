//! One run: its hosts, the clusters that they form, and the loop that moves them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorate_proto::MemberInfo;

use super::archive::SimulatedStore;
use super::clients::Crowd;
use super::host::{Endpoint, Host};
use super::journal;
use super::ledger::{Ledger, Witnessed};
use super::network::{Address, Network};
use super::scheduler::{Clock, Lane, Pid, Scheduler, WORLD};
use super::stored_values::StoredValues;
use crate::bootstrap::stored::Stored;
use crate::config::Config;
use crate::replica::driver::Halt;
use crate::v2::V2Host;

/// Far more than any run needs, unless some task spins.
const MOST_STEPS: u64 = 5_000_000;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq)]
pub(super) struct Summary {
    steps: u64,
    took: Duration,
    pub paths: BTreeSet<&'static str>,
}

pub(super) type SharedLedger = Arc<Mutex<Ledger>>;

pub(super) struct World {
    pub scheduler: Scheduler,
    pub clock: Clock,
    pub network: Arc<Network>,
    pub crowd: Crowd,
    pub store: Arc<SimulatedStore>,
    hosts: RefCell<Vec<Rc<Host>>>,
    /// One for each founding, in order.
    ledgers: RefCell<Vec<SharedLedger>>,
    /// By address and member ID.
    ledger_of: RefCell<BTreeMap<(Address, u64), SharedLedger>>,
    addresses: RefCell<BTreeMap<Pid, Address>>,
    paths: RefCell<BTreeSet<&'static str>>,
}

impl World {
    pub(super) fn run<F: Future<Output = ()> + 'static>(
        seed: u64,
        name: &str,
        plot: impl FnOnce(Rc<Self>) -> F,
    ) -> Summary {
        let scheduler = Scheduler::new(seed);
        let clock = scheduler.clock.clone();
        let network = Network {
            clock: clock.clone(),
            weather: Default::default(),
            ports: Default::default(),
        }
        .into();
        let (crowd, hosts, ledgers, ledger_of, addresses, paths) = Default::default();
        let world = Rc::new(Self {
            store: SimulatedStore::new(clock.clone()).into(),
            scheduler,
            clock,
            network,
            crowd,
            hosts,
            ledgers,
            ledger_of,
            addresses,
            paths,
        });
        let (is_over, plot, logs) =
            (Rc::new(Cell::new(false)), plot(world.clone()), journal::capture_logs());
        let ends = is_over.clone();
        world.spawn(async move {
            plot.await;
            ends.set(true);
        });
        let steps = panic::catch_unwind(AssertUnwindSafe(|| world.step_until(&is_over)));
        journal::note("the end");
        let journal = journal::take();
        if steps.is_err() || logs.is_some() {
            println!("{journal}");
        }
        let steps = steps.unwrap_or_else(|cause| {
            let cause = cause
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(cause.downcast_ref().copied());
            panic!("seed {seed} ({name}) failed: {}", cause.unwrap_or_default())
        });
        world.hosts().iter().for_each(|host| host.kill(&world));
        world.scheduler.end_all();
        let mut paths = world.paths.take();
        world.ledgers.take().iter().for_each(|ledger| paths.append(&mut ledger.lock().paths));
        Summary { steps, took: world.clock.now(), paths }
    }

    fn step_until(&self, is_over: &Cell<bool>) -> u64 {
        let enter = |pid| {
            journal::enter(
                self.clock.now(),
                self.addresses.borrow().get(&pid).copied().unwrap_or(0),
            )
        };
        let last = (0..MOST_STEPS).find(|_| {
            self.scheduler.step(enter);
            is_over.get()
        });
        last.expect("some task spins")
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.scheduler.spawn(WORLD, Lane::Clients, task);
    }

    pub(super) fn name_process(&self, pid: Pid, address: Address) {
        self.addresses.borrow_mut().insert(pid, address);
    }

    pub(super) fn note(&self, line: impl AsRef<str>) {
        journal::note(line.as_ref());
    }

    pub(super) fn reach(&self, path: &'static str) {
        self.paths.borrow_mut().insert(path);
    }

    pub(super) async fn until<T>(
        &self,
        limit: Duration,
        mut find: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline = self.clock.now() + limit;
        loop {
            let found = find();
            if found.is_some() || self.clock.now() >= deadline {
                return found;
            }
            self.clock.sleep(POLL_INTERVAL).await;
        }
    }

    pub(super) fn add_host(&self, config: Config) -> Rc<Host> {
        let mut hosts = self.hosts.borrow_mut();
        let host = Rc::new(Host::new(hosts.len() as Address + 1, config));
        hosts.push(host.clone());
        host
    }

    pub(super) fn hosts(&self) -> Vec<Rc<Host>> {
        self.hosts.borrow().clone()
    }

    pub(super) fn host(&self, address: Address) -> Rc<Host> {
        self.hosts.borrow()[usize::from(address) - 1].clone()
    }

    pub(super) fn ready_endpoints(&self) -> Vec<Endpoint> {
        self.hosts.borrow().iter().filter_map(|host| host.ready_endpoint()).collect()
    }

    pub(super) fn any_endpoint(&self) -> Option<Endpoint> {
        self.clock.choose(self.ready_endpoints())
    }

    /// Of the same cluster, or else this one again.
    pub(super) fn other_endpoint_of(&self, endpoint: &Endpoint) -> Endpoint {
        let others = self.ready_endpoints().into_iter();
        let others = others.filter(|other| Arc::ptr_eq(&other.seen.ledger, &endpoint.seen.ledger));
        self.clock.choose(others).unwrap_or_else(|| endpoint.clone())
    }

    /// The one in the latest term, of those that think that they lead.
    pub(super) fn leader(&self) -> Option<Rc<Host>> {
        let term_led = |host: &Rc<Host>| {
            let status = host.endpoint()?.member.status();
            (status.leader == status.member_id).then_some(status.raft_term)
        };
        self.hosts().into_iter().filter(|host| term_led(host).is_some()).max_by_key(term_led)
    }

    /// That of the first founding.
    pub(super) fn ledger(&self) -> Option<SharedLedger> {
        self.ledgers.borrow().first().cloned()
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.host(1).config.borrow().backup.is_some()
    }

    pub(super) fn foundings(&self) -> usize {
        self.ledgers.borrow().len()
    }

    /// The host's volume is gone for good.
    pub(super) fn wipe(&self, host: &Host) {
        host.kill(self);
        host.volume.take();
        self.ledger_of.borrow_mut().retain(|(address, _), _| *address != host.address);
    }

    /// Finds the cluster that a starting member belongs to, or notes that it founds one.
    pub(super) fn witness(
        &self,
        host: &Host,
        stored: &Stored,
        known: &[MemberInfo],
    ) -> Arc<Witnessed> {
        let (id, config) = (stored.member_id, host.config.borrow());
        let (mut ledger_of, mut ledgers) = (self.ledger_of.borrow_mut(), self.ledgers.borrow_mut());
        let awaits_it = |ledger: &&SharedLedger| {
            let ledger = ledger.lock();
            let is_listed = ledger.view().membership().get(id).is_some()
                || ledger.view().membership().is_removed(id);
            // Its first founder may have died before it applied the list of members.
            let is_blank = ledger.view().applied_index() == 0;
            ledger.cluster_id == stored.cluster_id
                && (is_listed || is_blank)
                && !ledger.started.contains(&id)
        };
        let ledger = ledger_of.get(&(host.address, id)).or_else(|| ledgers.iter().find(awaits_it));
        let ledger = ledger.filter(|_| !config.cluster.force_new).cloned().unwrap_or_else(|| {
            assert!(known.is_empty(), "m{} joins a cluster that never added it", host.address);
            let is_repeated =
                ledgers.iter().any(|other| other.lock().cluster_id == stored.cluster_id);
            assert!(
                !(is_repeated && host.is_auto()) || config.cluster.force_new,
                "two foundings have one cluster ID"
            );
            let ledger = Ledger::new(
                stored.cluster_id,
                stored.state.view(),
                &config,
                self.clock.clone(),
                self.is_backed_up(),
            );
            ledgers.push_mut(Arc::new(ledger.into())).clone()
        });
        ledger_of.insert((host.address, id), ledger.clone());
        host.member_id.set(id);
        self.note(format!("m{} runs as {id:x}", host.address));
        Arc::new(Witnessed::new(
            id,
            ledger,
            StoredValues::new(stored.state.view(), host.has_rotten_disk.clone()),
        ))
    }

    /// A member must have a reason to stop.
    pub(super) fn check_halt(&self, host: &Host, seen: &Witnessed, halt: &Halt) {
        let is_sound = match halt {
            Halt::Removed if seen.ledger.lock().view().membership().is_removed(seen.id) => true,
            Halt::Removed | Halt::Dropped { .. } => self.foundings() > 1,
            Halt::LostEntries(_) => {
                self.reach("lost entries");
                host.may_have_lost_data.get()
            }
            Halt::Failed(_) => {
                self.reach("a disk that ends a member");
                host.may_fail.get()
            }
        };
        assert!(is_sound, "m{} stops without cause: {halt:?}", host.address);
    }
}
