//! A run in which the seed makes up the cluster, and all that befalls it.

use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use quorate_proto::Method;
use quorate_proto::etcdserverpb as pb;

use super::clients::{gather_crowd, spawn_client};
use super::host::{Endpoint, Host, default_config};
use super::network::{Address, peer_url};
use super::world::World;
use super::{archive, operator};
use crate::config::{AutoCompaction, Config, InitialState};
use crate::replica::ids;

const SMALL_QUOTA: u64 = 40 << 10;
const MOST_HOSTS: usize = 8;

/// A cluster that loses a volume while its members change may lose its majority, and then nothing
/// is promised. So a storm brings one or the other.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Theme {
    /// The operator replaces a member that has lost its data.
    Losses,
    /// With `auto`, it replaces itself.
    SelfJoining,
    /// With `auto` too. A namesake may have a place that is vacant, so no data is lost here.
    Strangers,
    Reshaping,
}

/// With this token, the IDs of the first two founders share their low 16 bits.
static TOKEN_OF_TWINS: LazyLock<String> = LazyLock::new(|| {
    let low_bits = |address, token: &str| ids::member_id(&[peer_url(address)], token) as u16;
    (0..).map(|n| format!("twins-{n}")).find(|it| low_bits(1, it) == low_bits(2, it)).unwrap()
});

/// They also draw the same numbers at their next start, so their request counters meet.
pub(super) fn make_twins(world: &World) {
    for host in world.hosts() {
        host.config.borrow_mut().cluster.token = TOKEN_OF_TWINS.clone();
        host.entropy.set((host.address <= 2).then_some(0));
    }
}

fn random_config(world: &World, theme: Theme) -> Config {
    let (clock, mut config) = (&world.clock, default_config());
    config.raft.pre_vote = !clock.one_in(10);
    config.raft.snapshot_catchup_entries = clock.pick(0..40);
    if clock.one_in(2) {
        config.raft.applied_entry_bytes = clock.pick(0..2000);
    }
    config.cluster.strict_reconfig_check = theme != Theme::Reshaping || clock.one_in(2);
    config.member.watch_progress_interval = Duration::from_secs(2);
    config.checks.periodic = clock.one_in(4).then_some(Duration::from_secs(2));
    config.checks.compact_hash = clock.one_in(4).then_some(Duration::from_secs(2));
    if clock.one_in(4) {
        config.storage.quota_bytes = SMALL_QUOTA;
        world.crowd.is_greedy.set(true);
    } else if clock.one_in(4) {
        config.storage.auto_compaction = Some(AutoCompaction::Periodic(Duration::from_secs(3)));
    }
    config
}

pub(super) async fn blow(world: Rc<World>, is_backed_up: bool) {
    let clock = &world.clock;
    let theme = match clock.pick(0..9) {
        0..3 => Theme::Losses,
        3..5 => Theme::SelfJoining,
        5 => Theme::Strangers,
        _ => Theme::Reshaping,
    };
    let founders: Address = [1, 2, 3, 3, 3, 3, 5][clock.pick(0..7)];
    let is_auto = matches!(theme, Theme::SelfJoining | Theme::Strangers);
    let state = if is_auto { InitialState::Auto } else { InitialState::New };
    let config = random_config(&world, theme);
    world.note(format!("{theme:?}, with {founders} founders and {:?}", config.raft));
    (0..founders).for_each(|_| world.add_host(config.clone()).list(state, 1..=founders));
    if state == InitialState::New && clock.one_in(4) {
        make_twins(&world);
    }
    if is_backed_up {
        archive::give_flags(&world);
    }
    world.hosts().iter().filter(|_| !clock.one_in(8)).for_each(|host| world.revive(host));
    // The founding is hit by faults in some runs, and in the others is over first.
    let is_settled = !clock.one_in(4);
    if is_settled {
        world.recover().await;
    }
    for round in 0..clock.pick(1..=2) {
        rage(&world, theme, founders, founders >= 3 && (is_settled || round > 0)).await;
        let is_intact = !world
            .hosts()
            .iter()
            .any(|host| host.may_have_lost_data.get() || host.has_rotten_disk.load(Relaxed));
        if theme == Theme::Losses && is_intact {
            let minority: Vec<_> = (0..(founders - 1) / 2).map(|_| world.victim()).collect();
            world.serve_without(&minority).await;
        }
        world.recover().await;
    }
    assert_eq!(world.foundings(), 1, "a second cluster was founded");
    if is_backed_up {
        archive::check(&world).await;
    }
}

/// `can_spare_one`: every member is a voter, knows that of the others, and has all the data.
async fn rage(world: &Rc<World>, theme: Theme, founders: Address, mut can_spare_one: bool) {
    let clock = &world.clock;
    world.network.weather.lock().is_stormy = true;
    gather_crowd(world, 120);
    let (end, most_millis_apart) = (clock.now() + Duration::from_secs(10), clock.pick(600..2400));
    while clock.now() < end {
        clock.nap(most_millis_apart / 2).await;
        for host in world.hosts().iter().filter(|host| !host.is_running() && clock.one_in(2)) {
            if clock.one_in(2) {
                host.set_disk_fault(None);
            }
            world.revive(host);
        }
        if world.is_backed_up() && clock.one_in(2) {
            world.note(world.store.change_weather());
        }
        match (clock.pick(0..8), theme) {
            (0..4, _) => world.inject_fault(),
            (4, _) => call_admins(world, tend),
            (_, Theme::Reshaping) => call_admins(world, reshape),
            // One that lists only itself would found a cluster of its own.
            (5..7, Theme::Strangers) if founders > 1 => admit_stranger(world),
            (6, _) if std::mem::take(&mut can_spare_one) => lose_data(world).await,
            _ => {}
        }
    }
    world.hosts().iter().filter(|host| host.is_stranger.get()).for_each(|host| host.kill(world));
}

/// Up to three at the same moment.
fn call_admins<F: Future<Output = ()> + 'static>(
    world: &Rc<World>,
    call: impl Fn(Rc<World>, Endpoint) -> F,
) {
    for endpoint in (0..world.clock.pick(1..=3)).filter_map(|_| world.any_endpoint()) {
        spawn_client(world, call(world.clone(), endpoint));
    }
}

async fn tend(world: Rc<World>, endpoint: Endpoint) {
    let (leader, target) = (world.leader().and_then(|it| it.ready_endpoint()), endpoint.seen.id);
    let _may_fail = match (world.clock.pick(0..5), leader) {
        (0..3, Some(leader)) => operator::move_leader(&leader, target).await,
        (3, _) if world.crowd.is_greedy.get() => operator::make_room(&world, &endpoint).await,
        _ => endpoint.call_raw(Method::Defragment, &pb::DefragmentRequest {}).await.map(drop),
    };
}

async fn reshape(world: Rc<World>, endpoint: Endpoint) {
    let (clock, members) = (&world.clock, world.members());
    let learner = members.iter().find(|member| member.is_learner).filter(|_| !clock.one_in(4));
    let (what, outcome) = match learner {
        Some(learner) => ("a promotion", operator::promote(&endpoint, learner.id).await),
        None if clock.one_in(2) && world.hosts().len() < MOST_HOSTS => (
            "an addition",
            operator::add(&endpoint, world.add_joiner().address, clock.one_in(2)).await,
        ),
        None => (
            "a removal",
            operator::remove(&endpoint, members[clock.pick(0..members.len())].id).await,
        ),
    };
    world.note(format!("{what} ends: {outcome:?}"));
}

/// It has a member's name and another URL, or a name of its own and another token.
fn admit_stranger(world: &Rc<World>) {
    if world.hosts().len() >= MOST_HOSTS {
        return;
    }
    let config = world.host(1).config.borrow().clone();
    let founders = world.hosts().into_iter().filter(|host| !host.is_stranger.get());
    let Some(model) = world.clock.choose(founders).filter(|_| world.ledger().is_some()) else {
        return;
    };
    let host = world.add_host(config);
    host.is_stranger.set(true);
    host.may_fail.set(true);
    if world.clock.one_in(2) {
        host.take_name_of(&model);
        model.kill(world);
    } else {
        host.config.borrow_mut().cluster.token = "another".into();
    }
    world.note(format!(
        "m{} is a stranger named {}",
        host.address,
        host.config.borrow().member.name
    ));
    host.start(world);
}

async fn lose_data(world: &Rc<World>) {
    let host = world.clock.choose(world.hosts()).expect("there are founders");
    if world.clock.one_in(3) {
        host.has_rotten_disk.store(true, Relaxed);
        return world.spawn(rot(world.clone(), host).boxed_local());
    }
    host.allow_loss(world);
    match world.clock.pick(0..4) {
        0 => damage_store(world, &host),
        1 if host.is_auto() => vanish_and_return(world, &host).await,
        2 if host.is_auto() => {
            world.note(format!("m{} is wiped", host.address));
            world.wipe(&host);
            world.reach("a rejoin");
        }
        _ => roll_back(world, &host).await,
    }
}

pub(super) fn damage_store(world: &World, host: &Host) {
    host.cut_power(world);
    let volume = host.volume.borrow();
    let stores = volume.files(Path::new("/data")).into_iter();
    let stores = stores.filter(|(path, _)| path.extension().is_some_and(|kind| kind == "sled"));
    if let Some((path, len)) = world.clock.choose(stores) {
        world.note(format!("m{} has a damaged {}", host.address, path.display()));
        volume.damage(&path, world.clock.pick(0..len));
    }
}

/// Flips bits in its segments for a while. It keeps its ID, and mends them.
async fn rot(world: Rc<World>, host: Rc<Host>) {
    while world.network.weather.lock().is_stormy {
        damage_value(&world, &host);
        world.clock.nap(300).await;
    }
}

pub(super) fn damage_value(world: &World, host: &Host) {
    host.has_rotten_disk.store(true, Relaxed);
    let volume = host.volume.borrow();
    if let Some((path, len)) = world.clock.choose(volume.files(Path::new("/data/member/values"))) {
        world.note(format!("m{} has a damaged {}", host.address, path.display()));
        volume.damage(&path, world.clock.pick(0..len));
        world.reach("a damaged value");
    }
}

async fn vanish_and_return(world: &Rc<World>, host: &Rc<Host>) {
    world.note(format!("m{}'s volume is not mounted", host.address));
    host.kill(world);
    let mounted = host.volume.take();
    host.start(world);
    world.clock.nap(4000).await;
    world.note(format!("m{}'s volume is back", host.address));
    host.kill(world);
    let meanwhile = host.volume.replace(mounted);
    [&meanwhile, &*host.volume.borrow()].iter().for_each(|volume| volume.set_fault(None));
    host.spare_volume.replace(Some(meanwhile));
    world.reach("a volume that returns");
}

/// Nothing is promised if the member votes before a leader that remembers has reached it. So until
/// then it hears only that leader, and if it learns nothing its own volume is put back.
async fn roll_back(world: &Rc<World>, host: &Rc<Host>) {
    world.mend();
    world.revive(host);
    let copy = host.volume.borrow().copy();
    world.clock.nap(2500).await;
    let Some(leader) = world.leader().filter(|leader| leader.address != host.address) else {
        return;
    };
    world.note(format!("m{} is rolled back beside m{}", host.address, leader.address));
    host.kill(world);
    let current = host.volume.replace(copy);
    world.isolate(host.address);
    world.network.weather.lock().cuts.remove(&(leader.address, host.address));
    host.start(world);
    let (ledger, id) = (world.ledger().expect("it has a leader"), host.member_id.get());
    let has_learnt = || ledger.lock().barred.contains(&id).then_some(());
    if world.until(Duration::from_secs(2), has_learnt).await.is_none() {
        host.kill(world);
        host.volume.replace(current);
    }
    world.mend_network();
}
