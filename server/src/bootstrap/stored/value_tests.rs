//! The segments of a whole directory: their collection, damage, conversion and transfer.

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_wal::Fault;

use super::power_cuts::{start, stop_at_every_step};
use super::tests::{entry, found, leaders_snapshot, log, receive};
use super::*;
use crate::disk::{DirSettings, snapshot, transfer};
use crate::simulation::volume::SimulatedVolume;
use crate::state::tests::{Rows, compact, delete, key_value, put, rows_of};
use crate::state::{Record, View, no_pause};

const KEYS: usize = 24;

/// Short enough to be stored as it is.
fn numbered_put(number: usize) -> Operation {
    put(&format!("key-{number:02}"), &format!("value-{number:02}.").repeat(5))
}

/// Logs, commits and applies, then trims and checkpoints.
fn run(stored: &mut Stored, operations: impl IntoIterator<Item = Operation>) {
    for operation in operations {
        let last = stored.entries.last().map_or(0, |entry| entry.index);
        log(stored, entry(last.max(applied(&stored.state).index) + 1, 1, operation));
    }
    let before = applied(&stored.state).index;
    for entry in stored.entries.iter().filter(|entry| entry.index > before) {
        stored.state.apply(entry, |_| false).unwrap().unwrap();
    }
    stored.state.take_effects();
    while stored.state.trim(100) {}
    stored
        .store
        .commit(&[stored.state.take_changes(), stored.state.meta_changes()].concat())
        .unwrap();
}

fn filled(settings: &DirSettings) -> Stored {
    let mut stored = found(settings);
    run(&mut stored, (0..KEYS).map(numbered_put));
    stored
}

/// Two of every three values are dead.
fn sparse(settings: &DirSettings) -> Stored {
    let mut stored = filled(settings);
    run(&mut stored, (0..KEYS).filter(|n| n % 3 > 0).map(|n| delete(&format!("key-{n:02}"), "")));
    let revision = stored.state.view().revision();
    run(&mut stored, [compact(revision)]);
    stored
}

fn collect(stored: &mut Stored) -> Result<(), DiskError> {
    while stored.store.is_sparse(false) {
        stored.store.collect(false)?;
    }
    stored.store.free_segments().map(drop)
}

fn expected_rows(prepare: fn(&DirSettings) -> Stored) -> Rows {
    rows_of(prepare(&SimulatedVolume::default().settings()).state.view())
}

fn segment_bytes(volume: &SimulatedVolume) -> usize {
    volume.files(&volume.settings().layout().values()).iter().map(|(_, len)| len).sum()
}

fn unreadable(view: &View) -> Vec<Record> {
    view.events_from(0).filter(|record| record.verify(&mut Vec::new()).is_err()).cloned().collect()
}

#[test]
fn collection_gives_space_back_and_loses_nothing_at_any_step() {
    let volume = SimulatedVolume::default();
    let mut stored = sparse(&volume.settings());
    let live: usize = stored.state.view().events_from(0).map(|it| it.value().len()).sum();
    assert!(segment_bytes(&volume) > 2 * live);
    collect(&mut stored).unwrap();
    assert!(segment_bytes(&volume) < live * 3 / 2, "{} for {live}", segment_bytes(&volume));

    let expected = expected_rows(sparse);
    let check =
        |stored: Option<Stored>, _| assert_eq!(rows_of(stored.unwrap().state.view()), expected);
    stop_at_every_step(|it| drop(sparse(it)), |it| collect(&mut start(it)?), check);
}

#[test]
fn values_that_were_stored_in_a_hurry_are_compressed_afterwards() {
    let volume = SimulatedVolume::default();
    let mut stored = found(&volume.settings());
    stored.dir.pace.hurry(true);
    run(&mut stored, (0..10).map(|number| put(&number.to_string(), &"text".repeat(500))));
    collect(&mut stored).unwrap();
    assert!(segment_bytes(&volume) >= 20_000);
    stored.dir.pace.hurry(false);
    collect(&mut stored).unwrap();
    assert!(segment_bytes(&volume) < 2000 && unreadable(stored.state.view()).is_empty());
}

#[test]
fn a_view_keeps_its_segments_and_no_longer_than_it_lives() {
    let volume = SimulatedVolume::default();
    let mut stored = filled(&volume.settings());
    let (view, rows) = (stored.state.view().clone(), rows_of(stored.state.view()));
    run(&mut stored, [delete("a", "z"), compact(view.revision() + 1)]);
    assert!(stored.store.free_segments().unwrap());
    assert_eq!((rows_of(&view), stored.dir.cache.bytes()), (rows, 0));
    drop(view);
    assert!(!stored.store.free_segments().unwrap());
    assert_eq!(segment_bytes(&volume), 0);
}

#[test]
fn the_cache_stays_within_its_size_and_a_scan_evicts_nothing() {
    let stored = filled(&SimulatedVolume::default().settings());
    let (cache, view) = (&stored.dir.cache, stored.state.view());
    let in_memory = || Vec::from_iter(view.events_from(0).filter(|it| it.value().is_in_memory()));
    let (before, first) = (in_memory(), view.get(b"key-00").unwrap());
    assert!((4..KEYS / 2 + 2).contains(&before.len()) && cache.bytes() <= cache.capacity());
    cache.offer(first, &key_value(first).value, true);
    assert_eq!(in_memory(), before);
    assert!(before[0].value().peek().bytes().is_some());
    cache.offer(first, &key_value(first).value, false);
    assert_eq!(in_memory()[..3], [first, before[0], before[2]]);
    cache.set_backlog(cache.capacity());
    assert!(in_memory().is_empty());
}

#[test]
fn damage_to_any_byte_costs_one_value_which_can_be_stored_again() {
    let volume = SimulatedVolume::default();
    let good = filled(&volume.settings());
    let hash = good.state.view().hash_kv(0, no_pause);
    for (path, len) in volume.files(&good.dir.layout.values()) {
        for offset in (0..len).step_by(7) {
            let damaged = volume.copy();
            damaged.damage(&path, offset);
            let mut stored = start(&damaged.settings()).unwrap();
            let [record] = &unreadable(stored.state.view())[..] else { panic!("not one") };
            let error = record.with_value(<[u8]>::to_vec).unwrap_err().to_string();
            let key = str::from_utf8(record.key()).unwrap();
            assert!(error.contains(key) && error.contains(path.to_str().unwrap()), "{error}");
            assert!(snapshot::write(stored.state.view(), Vec::new()).is_err());
            assert_eq!(stored.state.view().hash_kv(0, no_pause), hash);

            record.value().hold(&key_value(good.state.view().get(record.key()).unwrap()).value);
            stored.store.mend(vec![record.clone()]).unwrap();
            drop(stored);
            damaged.crash(|| false);
            let stored = start(&damaged.settings()).unwrap();
            assert_eq!(rows_of(stored.state.view()), rows_of(good.state.view()));
        }
    }
}

#[test]
fn collection_goes_around_a_segment_that_is_missing() {
    let volume = SimulatedVolume::default();
    let layout = sparse(&volume.settings()).dir.layout.clone();
    layout.volume.remove(&layout.values().join("2.segment")).unwrap();
    let mut stored = start(&volume.settings()).unwrap();
    collect(&mut stored).unwrap();
    drop(stored);
    let lost = unreadable(start(&volume.settings()).unwrap().state.view());
    assert_eq!(lost.iter().map(Record::key).collect::<Vec<_>>(), [b"key-03"]);
}

fn prepare_format_1(settings: &DirSettings) {
    let Stored { store, state, .. } = sparse(settings);
    store.write_format_1(state.view());
}

#[test]
fn a_conversion_survives_a_crash_at_any_step_and_a_full_disk() {
    let expected = expected_rows(sparse);
    let check = |stored: Option<Stored>, _| {
        let Stored { store, state, .. } = stored.unwrap();
        assert_eq!((store.manifest().format, &rows_of(state.view())), (2, &expected));
    };
    stop_at_every_step(prepare_format_1, |settings| start(settings).map(drop), check);

    let prepared = SimulatedVolume::default();
    prepare_format_1(&prepared.settings());
    for steps in 0.. {
        let (volume, settings) = (prepared.copy(), |volume: &SimulatedVolume| volume.settings());
        volume.fill_after(steps);
        let Err(error) = start(&settings(&volume)) else { return assert!(steps > 10) };
        assert!(error.is_out_of_space(), "{error}");
        assert_eq!(Manifest::read(&settings(&volume).layout()).unwrap().unwrap().format, 1);
        volume.set_fault(None);
        check(Some(start(&settings(&volume)).unwrap()), true);
    }
}

#[test]
fn a_snapshot_file_that_format_1_accepted_is_installed_unless_it_is_damaged() {
    let (leader, raft) = leaders_snapshot();
    let (mut bytes, trailer) = (Vec::new(), raft.encode_to_vec());
    snapshot::write(leader.view(), &mut bytes).unwrap();
    bytes.extend(trailer.iter().chain(&(trailer.len() as u32).to_le_bytes()));
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    for is_damaged in [false, true] {
        let volume = SimulatedVolume::default();
        let Stored { store, state, dir, .. } = found(&volume.settings());
        store.write_format_1(state.view());
        let path = dir.layout.checkpoints().join("0000000000000032.snapshot");
        disk::files::write_atomically(&dir.layout.volume, &path, &bytes).unwrap();
        drop(dir);
        if is_damaged {
            volume.damage(&path, 9000);
        }
        match start(&volume.settings()) {
            Ok(stored) => {
                assert!(!is_damaged && rows_of(stored.state.view()) == rows_of(leader.view()))
            }
            Err(error) => {
                assert!(is_damaged && error.to_string().contains("0032.snapshot is damaged"))
            }
        }
    }
}

#[test]
fn a_commit_that_finds_the_disk_full_at_any_step_can_be_repeated() {
    for steps in 0.. {
        let volume = SimulatedVolume::default();
        let mut stored = filled(&volume.settings());
        for number in 0..8 {
            let entry = entry(applied(&stored.state).index + 1, 1, numbered_put(number));
            stored.state.apply(&entry, |_| false).unwrap().unwrap();
            log(&mut stored, entry);
        }
        let changes = [stored.state.take_changes(), stored.state.meta_changes()].concat();
        volume.fill_after(steps);
        let Err(error) = stored.store.commit(&changes) else { return assert!(steps > 5) };
        assert!(error.is_out_of_space() && volume.fault() == Some(Fault::DiskFull), "{error}");
        volume.set_fault(None);
        stored.store.commit(&changes).unwrap();
        let rows = rows_of(stored.state.view());
        drop(stored);
        volume.crash(|| false);
        assert_eq!(rows_of(start(&volume.settings()).unwrap().state.view()), rows);
    }
}

#[test]
fn a_transfer_resumes_after_a_break_and_a_restart_and_never_trusts_a_torn_part() {
    let leader = filled(&SimulatedVolume::default().settings());
    let (view, mut raft) = (leader.state.view(), leaders_snapshot().1);
    (raft.metadata.index, raft.metadata.term) = (view.applied_index(), 1);
    let send_to = |follower: &Stored| {
        let (held, mut bytes) = (follower.dir.segments.parts_from(2).unwrap(), Vec::new());
        transfer::write(view, &held, &mut bytes).map(|()| bytes).unwrap()
    };
    let values_in = |bytes: &[u8]| bytes.windows(6).filter(|it| it == b"value-").count() / 5;
    for is_torn in [false, true] {
        let volume = SimulatedVolume::default();
        let follower = found(&volume.settings());
        let whole = send_to(&follower);
        assert!(receive(&follower, &whole[..whole.len() * 3 / 4], &raft).is_err());
        drop(follower);
        let follower = start(&volume.settings()).unwrap();
        if is_torn {
            volume.damage(&volume.files(&follower.dir.layout.values())[1].0, 3);
            let refusal = receive(&follower, &send_to(&follower), &raft).map(drop).unwrap_err();
            assert!(matches!(refusal, DiskError::Unreadable(_)), "{refusal}");
        }
        let rest = send_to(&follower);
        assert!(values_in(&whole) == KEYS && values_in(&rest) < KEYS / 2, "{}", values_in(&rest));
        let (_incoming, state) = receive(&follower, &rest, &raft).unwrap();
        assert_eq!(rows_of(state.view()), rows_of(view));
        assert!(follower.dir.segments.parts_from(2).unwrap().is_empty());
    }
}
