//! A machine with a volume and a command line, and the server's life on it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use quorate_proto::MemberInfo;
use quorate_wal::Fault;
use tokio::sync::{Notify, mpsc};

use super::ledger::Witnessed;
use super::links::SimulatedLinks;
use super::network::{Address, Port, Socket, peer_url};
use super::process::Process;
use super::scheduler::Lane;
use super::volume::SimulatedVolume;
use super::world::World;
use crate::backup::Archive;
use crate::config::{self, ClusterSource, Config, InitialState};
use crate::ending::{self, Cause, Ending};
use crate::member::{BackupSite, Member, RunningMember, Surroundings};
use crate::net::{BoxError, PeerHosts, Resolver};
use crate::peer::PeerClient;
use crate::replica::driver::Halt;
use crate::service::Shares;
use crate::startup::{Found, Site, find_member};

const EVENT_SLOTS: usize = 256;

/// Every URL holds an address, so it is never asked.
static RESOLVER: LazyLock<Resolver> = LazyLock::new(Resolver::system);

pub(super) fn default_config() -> Config {
    static DEFAULT: LazyLock<Config> = LazyLock::new(|| {
        let flags = [
            "--resolve-timeout=0s",
            "--bcrypt-cost=4",
            "--max-wals=1",
            "--snapshot-count=10",
            "--scrub-interval=5s",
        ];
        let arguments = config::SERVER.parse(&flags.map(String::from)).unwrap();
        config::load(arguments, &Default::default()).unwrap().0
    });
    DEFAULT.clone()
}

/// A member whose ports are open.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub process: Process,
    pub member: Arc<Member>,
    pub seen: Arc<Witnessed>,
}

pub(super) struct Run {
    pub socket: Socket,
    pub endpoint: Option<Endpoint>,
    pub is_ready: bool,
    links: Option<Arc<SimulatedLinks>>,
    signals: Rc<Notify>,
}

pub(super) struct Host {
    pub address: Address,
    pub config: RefCell<Config>,
    pub volume: RefCell<SimulatedVolume>,
    pub run: RefCell<Option<Run>>,
    /// How the last run ended, if it did so by itself.
    pub last_exit: RefCell<Option<Result<Ending, String>>>,
    /// Something was done to its disk or its flags, so the server may have to give up.
    pub may_fail: Cell<bool>,
    /// For the next run's random numbers.
    pub entropy: Cell<Option<u64>>,
    /// That of its last run, or 0.
    pub member_id: Cell<u64>,
    pub may_have_lost_data: Cell<bool>,
    pub has_rotten_disk: Arc<AtomicBool>,
    pub was_told_to_stop: Cell<bool>,
    /// It has no right to join.
    pub is_stranger: Cell<bool>,
    /// The one that it used while its own was missing.
    pub spare_volume: RefCell<Option<SimulatedVolume>>,
}

impl Host {
    pub(super) fn new(address: Address, mut config: Config) -> Self {
        config.member.name = format!("m{address}");
        config.peer.advertise = vec![peer_url(address)];
        config.client.advertise = vec![format!("http://10.0.0.{address}:2379").parse().unwrap()];
        let (volume, run, last_exit, may_fail, entropy) = Default::default();
        let (member_id, may_have_lost_data, is_stranger, spare_volume) = Default::default();
        Self {
            address,
            config: config.into(),
            volume,
            run,
            last_exit,
            may_fail,
            entropy,
            member_id,
            may_have_lost_data,
            has_rotten_disk: Arc::default(),
            was_told_to_stop: false.into(),
            is_stranger,
            spare_volume,
        }
    }

    pub(super) fn list(&self, state: InitialState, addresses: impl IntoIterator<Item = Address>) {
        let entry = |address| (format!("m{address}"), vec![peer_url(address)]);
        let cluster = &mut self.config.borrow_mut().cluster;
        (cluster.state, cluster.source) =
            (state, ClusterSource::Static(addresses.into_iter().map(entry).collect()));
    }

    /// It then lists itself in that host's place, as a copy of its command line would.
    pub(super) fn take_name_of(&self, model: &Self) {
        let (mut config, name) =
            (self.config.borrow_mut(), model.config.borrow().member.name.clone());
        if let ClusterSource::Static(listed) = &mut config.cluster.source {
            listed.insert(name.clone(), vec![peer_url(self.address)]);
        }
        config.member.name = name;
    }

    /// Its member may now give up, and be replaced.
    pub(super) fn allow_loss(&self, world: &World) {
        self.may_fail.set(true);
        self.may_have_lost_data.set(true);
        world
            .ledger()
            .iter()
            .for_each(|ledger| _ = ledger.lock().removable.insert(self.member_id.get()));
    }

    pub(super) fn is_auto(&self) -> bool {
        self.config.borrow().cluster.state == InitialState::Auto
    }

    pub(super) fn is_running(&self) -> bool {
        self.run.borrow().is_some()
    }

    pub(super) fn process(&self) -> Option<Process> {
        self.run.borrow().as_ref().map(|run| run.socket.process.clone())
    }

    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        self.run.borrow().as_ref()?.endpoint.clone()
    }

    /// Once it serves clients.
    pub(super) fn ready_endpoint(&self) -> Option<Endpoint> {
        self.run.borrow().as_ref().filter(|run| run.is_ready)?.endpoint.clone()
    }

    pub(super) fn set_disk_fault(&self, fault: Option<Fault>) {
        self.may_fail.set(self.may_fail.get() || fault.is_some());
        self.volume.borrow().set_fault(fault);
    }

    /// Does nothing if it runs.
    pub(super) fn start(self: &Rc<Self>, world: &Rc<World>) {
        if self.is_running() {
            return;
        }
        let entropy = self.entropy.take().unwrap_or_else(|| world.clock.pick(0..u64::MAX));
        let process = Process::start(&world.clock, entropy);
        let socket = Socket {
            network: world.network.clone(),
            address: self.address,
            process: process.clone(),
        };
        let signals = Rc::new(Notify::new());
        let life = self.clone().live(world.clone(), socket.clone(), signals.clone());
        self.run.replace(Some(Run {
            socket,
            endpoint: None,
            is_ready: false,
            links: None,
            signals,
        }));
        self.last_exit.take();
        world.name_process(process.pid, self.address);
        let (this, scheduler, world) = (self.clone(), &world.scheduler, world.clone());
        scheduler.spawn(process.pid, Lane::Chores, async move {
            let exit = life.await.map_err(|error| error.to_string());
            this.exit(&world, exit);
        });
    }

    /// The steps of `server.rs`, without its sockets.
    async fn live(
        self: Rc<Self>,
        world: Rc<World>,
        socket: Socket,
        signals: Rc<Notify>,
    ) -> Result<Ending, BoxError> {
        let (config, peer_hosts) = (Arc::new(self.config.borrow().clone()), PeerHosts::default());
        let site = Site {
            dir: self.volume.borrow().settings(),
            resolver: &RESOLVER,
            peers: PeerClient::over(
                socket.process.runtime(Lane::Chores),
                Arc::new(socket.clone()),
                None,
            ),
            peer_hosts: &peer_hosts,
            bind_peers: &|| Ok(Box::new(socket.clone())),
        };
        let found = tokio::select! {
            biased;
            () = signals.notified() => return Ok(Ending::Stopped),
            found = find_member(&config, site) => found,
        };
        let Found::Member { stored, known } = found? else { unreachable!("there is no discovery") };
        assert!(!self.is_stranger.get(), "m{} was let in", self.address);
        let seen = world.witness(&self, &stored, &known);
        let archive = Archive(world.store.clone());
        let running =
            self.join_network(&config, *stored, &known, (&socket, archive), seen.clone())?;
        let serve = async { self.edit_run(|run| run.is_ready = true) };
        let cause = ending::serve_until_cause(&running, serve, signals.notified()).await;
        if let Cause::Halt(halt) = &cause {
            world.check_halt(&self, &seen, halt);
        }
        let is_loss = matches!(cause, Cause::Halt(Halt::LostEntries(_)));
        let drain = || {
            self.edit_run(|run| run.is_ready = false);
            std::future::ready(())
        };
        let ending = ending::stop(running, cause, &config, drain, signals.notified()).await;
        if is_loss && self.volume.borrow().fault().is_none() {
            seen.ledger.lock().barred.insert(seen.id);
        }
        ending
    }

    fn join_network(
        &self,
        config: &Arc<Config>,
        stored: crate::bootstrap::stored::Stored,
        known: &[MemberInfo],
        (socket, archive): (&Socket, Archive),
        seen: Arc<Witnessed>,
    ) -> Result<RunningMember, BoxError> {
        let ((reports, events), process) = (mpsc::channel(EVENT_SLOTS), socket.process.clone());
        let links = SimulatedLinks::new(socket.clone(), stored.cluster_id, reports, seen.clone());
        let around = Surroundings {
            insight: Arc::default(),
            runtime: process.runtime(Lane::Chores),
            raft_runtime: process.runtime(Lane::Raft),
            shares: Shares::new(process.runtime(Lane::Chores), usize::MAX),
            links: links.clone(),
            events,
            peer_hosts: PeerHosts::default(),
            backup: Some(BackupSite { runtime: process.runtime(Lane::Chores), archive }),
            witness: Some(seen.clone()),
        };
        let running = RunningMember::start(config.clone(), stored, known, around)?;
        socket.listen(Port::Member(links.clone(), running.member.clone()));
        let endpoint = Endpoint { process, member: running.member.clone(), seen };
        self.edit_run(|run| (run.endpoint, run.links) = (Some(endpoint), Some(links)));
        Ok(running)
    }

    fn edit_run(&self, edit: impl FnOnce(&mut Run)) {
        edit(self.run.borrow_mut().as_mut().expect("its own task runs"));
    }

    fn exit(self: &Rc<Self>, world: &Rc<World>, exit: Result<Ending, String>) {
        world.note(format!("m{} exits: {exit:?}", self.address));
        if let Err(cause) = &exit {
            let is_joining = self.endpoint().is_none()
                && self.config.borrow().cluster.state == InitialState::Existing;
            assert!(self.may_fail.get() || is_joining, "m{} gave up: {cause}", self.address);
        }
        // What a failed sync left unsynced may never reach the disk.
        let has_disk_failed =
            matches!(self.volume.borrow().fault(), Some(Fault::SyncFails | Fault::StopAfter(_)));
        if has_disk_failed {
            self.cut_power(world)
        } else {
            self.kill(world)
        }
        if exit == Ok(Ending::Rejoin) {
            return self.start(world);
        }
        self.last_exit.replace(Some(exit));
    }

    pub(super) fn send_stop_signal(&self) {
        self.was_told_to_stop.set(self.was_told_to_stop.get() || self.is_running());
        self.run.borrow().iter().for_each(|run| run.signals.notify_one());
    }

    /// The disk keeps all that was written.
    pub(super) fn kill(&self, world: &World) {
        let Some(run) = self.run.take() else { return };
        let volume = self.volume.borrow();
        let fault = volume.fault();
        // No destructor may tidy up.
        volume.set_fault(Some(Fault::StopAfter(0)));
        run.socket.close();
        run.links.iter().for_each(|links| links.hang_up());
        let pid = run.socket.process.pid;
        drop(run);
        world.scheduler.end(pid);
        volume.close_files();
        volume.set_fault(fault);
    }

    /// What was not synced is dropped or torn.
    pub(super) fn cut_power(&self, world: &World) {
        self.kill(world);
        let survival = world.clock.pick(0..=4);
        self.volume.borrow().crash(|| world.clock.pick(0..4) < survival);
    }

    /// Waits until it serves clients.
    pub(super) async fn ready_within(&self, world: &World, limit: Duration) -> Option<Endpoint> {
        world.until(limit, || self.ready_endpoint()).await
    }
}
