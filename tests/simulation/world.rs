//! Time, the network, and the order in which everything happens.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use quorate_proto::raftpb::Message;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::checker::{Checker, Moment};
use super::clients::{Call, Request};
use super::disk::{Disk, Rows};
use super::node::Node;
use super::rejoin::{self, Rejoins};
use super::{Bug, Verdict};

pub(super) const TICK: Duration = Duration::from_millis(100);
pub(super) const ELECTION_TICKS: usize = 10;

/// Faults and requests go on for this long; then the cluster has `RECOVERY` to be whole again.
const STORM: Duration = Duration::from_secs(12);
const RECOVERY: Duration = Duration::from_secs(60);

/// How often each path was taken.
pub(super) type Coverage = BTreeMap<&'static str, usize>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Tick,
    Poll,
    Write,
    Apply,
    Checkpoint,
}

pub(super) enum Event {
    Run(Stage),
    Receive { sender: u64, message: Box<Message>, rows: Option<Rows> },
    SnapshotSent { to: u64, delivered: bool },
    PeerDown(u64),
    Call(Call),
    Rejoin(rejoin::Step),
    Restart,
    Client,
    Fault,
}

/// What a node may touch outside itself.
pub(super) struct Context {
    pub rng: StdRng,
    pub now: Moment,
    pub checker: Checker,
    pub pre_vote: bool,
    pub is_stormy: bool,
    /// Sender and receiver.
    pub cut_links: BTreeSet<(u64, u64)>,
    pub loss_percent: u32,
    bug: Option<Bug>,
    agenda: BTreeMap<(Duration, u64), (u64, Event)>,
    scheduled: BTreeSet<(u64, Stage)>,
    serial: u64,
    coverage: Coverage,
}

impl Context {
    pub(super) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub(super) fn count(&mut self, path: &'static str) {
        *self.coverage.entry(path).or_default() += 1;
    }

    pub(super) fn count_if(&mut self, taken: bool, path: &'static str) {
        if taken {
            self.count(path);
        }
    }

    pub(super) fn begin(&mut self, request: Request) -> Call {
        self.serial += 1;
        Call {
            id: self.serial,
            request,
            began: self.now,
            finished_index: self.checker.finished_index,
        }
    }

    pub(super) fn after(&mut self, delay: Duration, member: u64, event: Event) {
        self.serial += 1;
        self.agenda.insert((self.now.time + delay, self.serial), (member, event));
    }

    pub(super) fn millis(&mut self, most: u64) -> Duration {
        Duration::from_micros(self.rng.random_range(1..=most * 1000))
    }

    /// Mostly short, and in a storm now and then longer than an election.
    pub(super) fn latency(&mut self) -> Duration {
        match self.rng.random_range(0..300) {
            0 if self.is_stormy => self.millis(2500),
            1..20 => self.millis(80),
            _ => self.millis(5),
        }
    }

    pub(super) fn wake(&mut self, member: u64, stage: Stage) {
        if self.scheduled.insert((member, stage)) {
            let delay = match stage {
                Stage::Tick => TICK,
                Stage::Poll => TICK / 10,
                Stage::Checkpoint => self.millis(1500),
                Stage::Write | Stage::Apply => self.latency(),
            };
            self.after(delay, member, Event::Run(stage));
        }
    }

    pub(super) fn send(&mut self, sender: u64, message: Message, rows: Option<Rows>) {
        let (to, delay) = (message.to, self.latency());
        let delivered = !self.cut_links.contains(&(sender, to))
            && !self.rng.random_ratio(self.loss_percent, 100);
        if rows.is_some() {
            self.after(delay, sender, Event::SnapshotSent { to, delivered });
        }
        if delivered {
            self.after(delay, to, Event::Receive { sender, message: message.into(), rows });
        }
    }
}

pub(super) struct Machine {
    pub disk: Disk,
    pub node: Option<Node>,
    pub clock_ahead: Duration,
    pub paused_until: Duration,
    pub started_at: Duration,
}

pub(super) struct World {
    pub cx: Context,
    pub machines: BTreeMap<u64, Machine>,
    pub founders: usize,
    pub last_member_id: u64,
    pub rejoins: Rejoins,
    epoch: Instant,
}

impl World {
    pub(super) fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let founders: Vec<u64> = (1..=[1, 3, 3, 3, 5][rng.random_range(0..5)]).collect();
        let rejoins = Rejoins::new(founders.len() > 1 && rng.random_ratio(2, 5));
        let cx = Context {
            pre_vote: rng.random_ratio(9, 10),
            rng,
            now: Moment::default(),
            checker: Checker::default(),
            is_stormy: true,
            cut_links: BTreeSet::new(),
            loss_percent: 0,
            bug,
            agenda: BTreeMap::new(),
            scheduled: BTreeSet::new(),
            serial: 0,
            coverage: Coverage::new(),
        };
        let (machines, last_member_id) = (BTreeMap::new(), founders.len() as u64);
        let mut world = Self {
            cx,
            machines,
            founders: founders.len(),
            last_member_id,
            rejoins,
            epoch: Instant::now(),
        };
        founders.iter().for_each(|&id| world.add_machine(id, &founders));
        world.cx.after(Duration::ZERO, 0, Event::Client);
        world.cx.after(TICK, 0, Event::Fault);
        world
    }

    pub(super) fn add_machine(&mut self, id: u64, founders: &[u64]) {
        let (clock_ahead, paused_until, started_at) = Default::default();
        let disk = Disk::format(id, founders);
        self.machines
            .insert(id, Machine { disk, node: None, clock_ahead, paused_until, started_at });
        self.cx.after(Duration::ZERO, id, Event::Restart);
    }

    pub(super) fn run(mut self) -> Verdict<Coverage> {
        self.run_until(STORM)?;
        self.heal();
        let stormy_index = self.cx.checker.last_index();
        while !self.has_recovered(stormy_index) {
            // Such a cluster must only stay safe.
            if self.rejoins.may_have_lost_majority && self.cx.now.time > STORM + STORM / 2 {
                self.cx.count("lost majority");
                break;
            }
            if self.cx.now.time >= STORM + RECOVERY {
                self.excuse_stranded_voter()?;
                break;
            }
            self.call_anyone(Request::Put { key: 1, lease: 0 });
            self.run_until(self.cx.now.time + TICK * 5)?;
        }
        for node in self.machines.values().filter_map(|machine| machine.node.as_ref()) {
            self.cx.checker.compare_hash(node.state.view())?;
        }
        self.cx.checker.finish()?;
        self.cx.count_if(self.cx.checker.expiries() > 0, "expiry");
        Ok(self.cx.coverage)
    }

    /// A new write has been acknowledged, every member has it, and abandoned leases are gone.
    fn has_recovered(&self, stormy_index: u64) -> bool {
        let checker = &self.cx.checker;
        let has_everything = |id| {
            let node = self.machines.get(&id).and_then(|machine| machine.node.as_ref());
            node.is_some_and(|node| node.state.view().applied_index() == checker.last_index())
        };
        checker.finished_index > stormy_index
            && checker.leases.is_empty()
            && self.has_every_host_back()
            && self
                .newest_membership()
                .is_some_and(|now| now.members().all(|m| has_everything(m.id)))
    }

    pub(super) fn newest_membership(&self) -> Option<crate::state::Membership> {
        let views = self.machines.values().filter_map(|m| m.node.as_ref()).map(|n| n.state.view());
        views.max_by_key(|view| view.applied_index()).map(|view| view.membership().clone())
    }

    pub(super) fn any_member(&mut self) -> u64 {
        self.machines.keys().copied().choose(&mut self.cx.rng).expect("the last is never removed")
    }

    pub(super) fn call_anyone(&mut self, request: Request) {
        let (call, member) = (self.cx.begin(request), self.any_member());
        self.cx.after(Duration::ZERO, member, Event::Call(call));
    }

    fn run_until(&mut self, end: Duration) -> Verdict {
        while let Some(next) = self.cx.agenda.first_entry().filter(|next| next.key().0 < end) {
            let ((time, _), (member, event)) = next.remove_entry();
            self.cx.now.time = time;
            self.handle(member, event)
                .map_err(|fault| format!("at {time:?} on m{member}: {fault}"))?;
        }
        self.cx.now.time = end;
        Ok(())
    }

    fn handle(&mut self, id: u64, event: Event) -> Verdict {
        match event {
            Event::Client if self.cx.is_stormy => {
                let request = Request::random(&mut self.cx.rng, &self.cx.checker);
                self.call_anyone(request);
                let pause = self.cx.millis(80);
                self.cx.after(pause, 0, Event::Client);
            }
            Event::Fault if self.cx.is_stormy => {
                self.inject_fault();
                let pause = self.cx.millis(1200);
                self.cx.after(pause, 0, Event::Fault);
            }
            Event::Rejoin(step) => return self.take_rejoin_step(id, step),
            event => return self.run_on_machine(id, event),
        }
        Ok(())
    }

    fn run_on_machine(&mut self, id: u64, event: Event) -> Verdict {
        let (cx, Some(machine)) = (&mut self.cx, self.machines.get_mut(&id)) else { return Ok(()) };
        if let Some(wait) = machine.paused_until.checked_sub(cx.now.time).filter(|w| !w.is_zero()) {
            cx.after(wait, id, event);
            return Ok(());
        }
        let now = self.epoch + cx.now.time + machine.clock_ahead;
        if let Event::Run(stage) = event {
            cx.scheduled.remove(&(id, stage));
        }
        if matches!(event, Event::Restart) && machine.node.is_none() {
            machine.disk.log.set_fault(None);
            machine.started_at = cx.now.time;
            machine.node = Some(Node::start(id, &machine.disk, now, cx)?);
        }
        let Some(node) = &mut machine.node else { return Ok(()) };
        let (mut offered, mut written) = (None, Ok(()));
        match event {
            Event::Run(Stage::Tick) => node.tick(now, cx)?,
            Event::Run(Stage::Write) => written = node.write(&mut machine.disk, cx)?,
            Event::Run(Stage::Apply) => node.apply(now, cx)?,
            Event::Run(Stage::Checkpoint) => written = node.checkpoint(&mut machine.disk, cx),
            // The transport tells a removed member so, and it stops.
            Event::Receive { sender, .. } if node.state.view().membership().is_removed(sender) => {
                self.retire(sender);
                return Ok(());
            }
            Event::Receive { message, rows, .. } => {
                offered = rows;
                let stepped = node.consensus.step(*message, now);
                // A lost write shows in the end, whether or not a member notices it.
                let loses_writes = cx.has(Bug::SkippedFsync) || cx.has(Bug::OldIdAfterWipe);
                if let Some(refusal) = stepped.err().filter(|_| !loses_writes) {
                    return Err(format!("a sound peer's message was refused: {refusal}"));
                }
            }
            Event::SnapshotSent { to, delivered } => node.consensus.snapshot_sent(to, delivered),
            Event::PeerDown(peer) => node.consensus.peer_down(peer, now),
            Event::Call(call) => node.call(call, now, cx)?,
            Event::Run(Stage::Poll) | Event::Restart => {}
            Event::Client | Event::Fault | Event::Rejoin(_) => {}
        }
        match written {
            Err(error) if error.is_out_of_space() => cx.count("full disk"),
            Err(error) => {
                cx.count_if(matches!(error, quorate_wal::Error::SyncFailed { .. }), "failed fsync");
                self.crash(id, true);
                return Ok(());
            }
            Ok(()) => {}
        }
        node.advance(offered, now, cx)?;
        cx.wake(id, Stage::Tick);
        cx.wake(id, Stage::Checkpoint);
        if node.consensus.next_deadline().is_some() {
            cx.wake(id, Stage::Poll);
        }
        let answered = std::mem::take(&mut node.answered);
        if node.state.view().membership().is_removed(id) {
            self.retire(id);
        } else {
            answered.into_iter().for_each(|call| self.resume_errand(id, call));
        }
        Ok(())
    }
}
