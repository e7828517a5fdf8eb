//! Backup in a storm, and the check that every point of the archive restores to the ledger's state.

mod store;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;

use super::clients::keys::{put, write};
use super::host::Host;
use super::process::Process;
use super::scheduler::Lane;
use super::volume::SimulatedVolume;
use super::world::{SharedLedger, World};
use crate::backup::read::{Catalog, Checks, Reader, Rebuilt, Span, Stop, Target, Timeline};
use crate::backup::store::Location;
use crate::backup::{Archive, Time, WriterSettings};
use crate::config::BackupConfig;
use crate::disk::DataDir;
use crate::state::no_pause;
use crate::state::tests::key_value;
pub(super) use store::SimulatedStore;

const INTERVAL: Duration = Duration::from_secs(1);

/// For a writer that rests after failures, and then has a base to take.
const CATCHING_UP: Duration = Duration::from_secs(40);

const RANDOM_POINTS: usize = 4;

/// For the first founder, and by chance for the others.
pub(super) fn give_flags(world: &World) {
    let clock = &world.clock;
    let retention = Duration::from_secs(if clock.one_in(3) { 6 } else { 3600 });
    let writer = WriterSettings {
        object_bytes: clock.pick(500..20_000),
        long_replay: clock.pick(200_000..3_000_000),
        hash_interval: Duration::from_secs(2),
        ..WriterSettings::new(INTERVAL, retention, Vec::new())
    };
    let is_for_all = clock.one_in(2);
    for host in world.hosts().iter().filter(|host| host.address == 1 || is_for_all) {
        make_writer(host, writer.clone());
    }
}

/// It takes a new base as soon as replaying would cost more than the base does.
pub(super) fn make_eager_writer(host: &Host) {
    let usual = WriterSettings::new(INTERVAL, Duration::from_secs(3600), Vec::new());
    make_writer(host, WriterSettings { long_replay: 0, ..usual });
}

fn make_writer(host: &Host, writer: WriterSettings) {
    let location = Location::Directory("/archive".into());
    host.config.borrow_mut().backup = Some(BackupConfig { location, writer });
}

async fn catalog(world: &World) -> (Reader, Catalog) {
    let runtime = Process::start(&world.clock, 0).runtime(Lane::Chores);
    let archive = Archive(Arc::new(world.store.frozen()));
    let catalog = Catalog::read(&archive).await.unwrap();
    (Reader { runtime, archive, identities: Arc::default(), progress: Arc::new(()) }, catalog)
}

async fn restores_entry(world: &World, index: u64) -> bool {
    catalog(world).await.1.0.iter().flat_map(Timeline::spans).any(|span| span.end.index >= index)
}

/// Call once the cluster has recovered.
pub(super) async fn check(world: &Rc<World>) {
    let (ledger, clock) = (world.ledger().expect("it has recovered"), &world.clock);
    let writers = world.hosts().into_iter().filter(|host| host.config.borrow().backup.is_some());
    let is_member = |host: &Rc<Host>| world.member_at(host.address).is_some();
    world.store.mend();
    if let Some(writer) = writers.filter(is_member).find(|host| host.ready_endpoint().is_some()) {
        let (index, deadline) = (ledger.lock().view().applied_index(), clock.now() + CATCHING_UP);
        while !restores_entry(world, index).await {
            assert!(clock.now() < deadline, "backup does not catch up");
            clock.sleep(INTERVAL).await;
        }
        // Calls that were slow are over by then, and their times forgotten.
        for is_timed in [false, false, true] {
            let endpoint = world.any_endpoint().expect("it has recovered");
            let probe = Operation::Put(put("probe", world.crowd.next_serial().to_string(), 0));
            let _a_learner_refuses = write(world, &endpoint, probe).await;
            let index = writer.endpoint().expect("it runs").seen.applied_index();
            clock.sleep(if is_timed { INTERVAL } else { 6 * INTERVAL }).await;
            assert!(!is_timed || restores_entry(world, index).await, "a write is archived late");
        }
        // Writers that missed each other's first chunks meet at their next look.
        let deadline = clock.now() + CATCHING_UP;
        while !has_one_uploader(world).await {
            assert!(clock.now() < deadline, "several members go on uploading");
        }
    }

    let (reader, catalog) = catalog(world).await;
    for timeline in &catalog.0 {
        let verdict = reader.verify(timeline, &scratch()).await.unwrap();
        assert_eq!(verdict.faults, [""; 0]);
        check_retention(world, timeline);
        for span in timeline.spans() {
            check_span(world, (&reader, timeline), &span, &ledger).await;
        }
        if !timeline.breaks().is_empty() {
            world.reach("a gap in the archive");
        }
    }
}

/// Whether some seconds of steady writes end with one member uploading them.
async fn has_one_uploader(world: &World) -> bool {
    const WRITES: usize = 40;
    let chunks = || {
        world
            .store
            .ever_put
            .lock()
            .iter()
            .filter(|it| it.contains("/log/"))
            .cloned()
            .collect::<BTreeSet<_>>()
    };
    let mut settled = BTreeSet::new();
    for number in 0..WRITES {
        if number == WRITES / 2 {
            settled = chunks();
        }
        let probe = Operation::Put(put("probe", world.crowd.next_serial().to_string(), 0));
        let _a_learner_refuses =
            write(world, &world.any_endpoint().expect("it has recovered"), probe).await;
        world.clock.sleep(INTERVAL / 8).await;
    }
    let later = chunks();
    let timeline_and_writer = |path: &str| {
        (path.split("/log/").next().map(String::from), path.split('-').nth(5).map(String::from))
    };
    let writers: BTreeSet<_> =
        later.difference(&settled).map(|it| timeline_and_writer(it)).collect();
    let timelines: BTreeSet<_> = writers.iter().map(|(timeline, _)| timeline).collect();
    writers.len() == timelines.len()
}

fn retention(world: &World) -> Duration {
    world.host(1).config.borrow().backup.as_ref().unwrap().writer.retention
}

fn scratch() -> Arc<DataDir> {
    DataDir::open(&SimulatedVolume::default().settings()).unwrap()
}

/// A base may go only if a later one is older than the retention too.
fn check_retention(world: &World, timeline: &Timeline) {
    let retention = retention(world);
    let oldest = timeline.spans().first().map(Span::start);
    let ever_put = world.store.ever_put.lock();
    let mut bases = ever_put.iter().filter(|it| it.starts_with(&format!("{}/bases/", timeline.id)));
    if let Some(gone) = bases.rfind(|path| !world.store.has(path)) {
        let age =
            Time(world.clock.now().as_micros() as i64).since(oldest.expect("no base is left").time);
        assert!(age >= retention, "{gone} was removed, and the archive reaches back only {age:?}");
        world.reach("an archive past its retention");
    }
}

async fn check_span(
    world: &World,
    (reader, timeline): (&Reader, &Timeline),
    span: &Span,
    ledger: &SharedLedger,
) {
    let (start, end, clock) = (span.start(), span.end, &world.clock);
    let mut timeline = timeline.clone();
    timeline.expect_hashes((start.index..=end.index).map(|it| (it, ledger.lock().marks[&it].hash)));
    let rebuild = async |stop, checks| {
        let rebuilt = reader.rebuild(&timeline, stop, &scratch(), checks).await.unwrap();
        assert_eq!(rebuilt.avoided, [""; 0]);
        compare(&rebuilt, ledger);
        rebuilt
    };

    // On the way from each base to the next, every entry's state is compared by its hash.
    let bases = span.bases.iter().map(|base| base.place.index);
    for (base, next) in
        bases.clone().zip(bases.skip(1).chain([end.index + 1])).filter(|(a, b)| a < b)
    {
        let rebuilt = rebuild(Stop::Index(next - 1), Checks::All).await;
        assert_eq!(rebuilt.hashes_compared as u64, next - base);
    }
    if span.bases.len() > 1 {
        world.reach("a second base");
    }

    for _ in 0..RANDOM_POINTS {
        let revision = clock.pick(start.revision..=end.revision.max(start.revision));
        let stop = reader.locate(&timeline, Target::Revision(revision)).await.unwrap();
        assert_eq!(rebuild(stop, Checks::None).await.place.revision, revision);

        let time = Time(clock.pick(start.time.0..=end.time.0.max(start.time.0)));
        let stop = reader.locate(&timeline, Target::Time(time)).await.unwrap();
        let place = rebuild(stop, Checks::None).await.place;
        let committed = ledger.lock().marks[&place.index].committed;
        assert!(
            committed.as_micros() as i64 <= time.0,
            "a restore holds a write made after its time"
        );
        world.reach("a restore");
    }
}

fn compare(rebuilt: &Rebuilt, ledger: &SharedLedger) {
    let (view, ledger) = (rebuilt.state.view(), ledger.lock());
    let index = view.applied_index();
    assert_eq!(
        view.hash(no_pause),
        ledger.marks[&index].whole_hash,
        "entry {index} restores wrongly"
    );
    let keys: Vec<_> = view.records_in(b"", b"\0").map(key_value).collect();
    assert!(
        keys == ledger.keys_at(view.revision(), b"", b"\xff"),
        "the keys at entry {index} differ"
    );
}
