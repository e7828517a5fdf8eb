//! Each change to a directory, stopped after every one of its steps on a simulated volume.

use quorate_wal::Fault;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::tests::{
    both_forms, checkpoint_files, entry, found, leaders_snapshot, log, member, open_with, receive,
};
use super::*;
use crate::disk::DirSettings;
use crate::simulation::volume::SimulatedVolume;
use crate::state::tests::{put, rows_of};

/// For each step, how many ways of losing unsynced writes are tried.
const SEEDS: u64 = 24;
/// About as many as the longest start takes.
const RECOVERY_STEPS: usize = 40;

type Outcome = Result<(), DiskError>;

/// Stops `change` at each step, by a power cut or by killing the process. The next start is cut
/// short too. `check` gets what the start after that finds, and whether `change` succeeded.
pub(super) fn stop_at_every_step(
    prepare: impl Fn(&DirSettings),
    change: impl Fn(&DirSettings) -> Outcome,
    check: impl Fn(Option<Stored>, bool),
) {
    for wal_dir in [None, Some("/log")] {
        let settings = |volume: &SimulatedVolume| DirSettings {
            wal_dir: wal_dir.map(Into::into),
            ..volume.settings()
        };
        let prepared = SimulatedVolume::default();
        prepare(&settings(&prepared));
        for steps in 0.. {
            let stopped = prepared.copy();
            stopped.set_fault(Some(Fault::StopAfter(steps)));
            let succeeded = change(&settings(&stopped)).is_ok();
            for seed in 0..SEEDS {
                println!("--wal-dir {wal_dir:?}, {steps} steps, seed {seed}");
                let (volume, mut random) = (stopped.copy(), StdRng::seed_from_u64(seed));
                let was_only_killed = seed % 2 == 1;
                if !was_only_killed {
                    volume.crash(|| random.random());
                }
                volume.set_fault(Some(Fault::StopAfter(random.random_range(0..RECOVERY_STEPS))));
                drop(open_with(&settings(&volume)));
                volume.crash(|| random.random());
                let stored = open_with(&settings(&volume)).unwrap();
                assert!(stored.as_ref().is_none_or(|stored| checkpoint_files(stored) == 2));
                check(stored, succeeded);
            }
            if stopped.fault() != Some(Fault::StopAfter(0)) {
                assert!(succeeded);
                break;
            }
        }
    }
}

pub(super) fn start(settings: &DirSettings) -> Result<Stored, DiskError> {
    open_with(settings).map(|stored| stored.expect("a member was prepared"))
}

fn create_founder(settings: &DirSettings) -> Result<Stored, DiskError> {
    create(DataDir::open(settings)?, LocalRules::default(), 1, 9, &[1, 2, 3].map(member))
}

/// A member whose log ends at index 40 and spans several segments.
fn prepare_long_log(settings: &DirSettings) {
    let mut stored = found(settings);
    (5..=40).for_each(|index| log(&mut stored, entry(index, 1, put("key", &"v".repeat(150)))));
}

fn apply_log(stored: &mut Stored) {
    let applied = applied(&stored.state).index;
    for entry in stored.entries.iter().filter(|entry| entry.index > applied) {
        stored.state.apply(entry, |_| false).unwrap().unwrap();
    }
}

fn check_long_log(stored: Option<Stored>, is_checkpointed: bool) {
    let mut stored = stored.unwrap();
    let index = applied(&stored.state).index;
    assert!(index == 40 || (index == 0 && !is_checkpointed), "{index}");
    apply_log(&mut stored);
    assert_eq!((stored.state.view().revision(), stored.state.view().key_count()), (38, 2));
    assert_eq!(rows_of(stored.state.view()).values().filter(|row| row.len() > 150).count(), 36);
}

#[test]
fn a_member_is_created_whole_or_not_at_all() {
    let check = |stored: Option<Stored>, is_created: bool| match stored {
        Some(stored) => assert_eq!((stored.hard_state.commit, stored.entries.len()), (3, 3)),
        None => assert!(!is_created),
    };
    stop_at_every_step(|_| (), |settings| create_founder(settings).map(drop), check);
}

#[test]
fn a_member_is_restored_whole_or_not_at_all() {
    let change = |settings: &DirSettings| {
        let owner = Metadata { member_id: 1, cluster_id: 9 };
        let build = |dir: &_, view: &_| FreshStore::build_first(dir, view, |_| ());
        Restoration::prepare(
            DataDir::open(settings)?,
            leaders_snapshot().0,
            build,
            owner,
            &[member(1)],
        )?
        .finish()
    };
    let check = |stored: Option<Stored>, is_restored: bool| match stored {
        Some(stored) => {
            assert_eq!((stored.hard_state.commit, stored.state.view().revision()), (1, 3))
        }
        None => assert!(!is_restored),
    };
    stop_at_every_step(|_| (), change, check);
}

#[test]
fn a_first_start_that_follows_a_killed_one_is_durable() {
    for steps in 0.. {
        let volume = SimulatedVolume::default();
        let settings = DirSettings { wal_dir: Some("/disk/log".into()), ..volume.settings() };
        let first_start = || {
            let dir = DataDir::open(&settings)?;
            dir.write_note("note", b"text")?;
            if open(dir, LocalRules::default())?.is_none() {
                create_founder(&settings)?;
            }
            Outcome::Ok(())
        };
        volume.set_fault(Some(Fault::StopAfter(steps)));
        if first_start().is_ok() {
            break;
        }
        volume.set_fault(None);
        first_start().unwrap();
        volume.crash(|| false);
        println!("{steps} steps");
        assert_eq!(start(&settings).unwrap().dir.read_note("note").unwrap().unwrap(), b"text");
    }
}

#[test]
fn a_commit_and_the_purge_after_it_lose_no_entry() {
    let change = |settings: &DirSettings| {
        let mut stored = start(settings)?;
        apply_log(&mut stored);
        stored
            .store
            .commit(&[stored.state.take_changes(), stored.state.meta_changes()].concat())?;
        Ok(stored.wal.purge(40, 1)?)
    };
    stop_at_every_step(prepare_long_log, change, check_long_log);
}

#[test]
fn an_adoption_leaves_the_old_store_or_the_new() {
    let change = |settings: &DirSettings| {
        let mut stored = start(settings)?;
        apply_log(&mut stored);
        let fresh = stored.store.reindex(stored.state.view())?;
        stored.store.adopt(fresh)?;
        Ok(stored.wal.purge(40, 1)?)
    };
    stop_at_every_step(prepare_long_log, change, check_long_log);
}

#[test]
fn a_snapshot_replaces_the_state_and_the_log_together() {
    let (leader, raft) = leaders_snapshot();
    let change = |settings: &DirSettings, bytes: &[u8]| {
        let mut stored = start(settings)?;
        let (incoming, state) = receive(&stored, bytes, &raft)?;
        incoming.accept()?;
        restart_log(&mut stored.wal, &state, raftpb::HardState { term: 3, vote: 0, commit: 50 })?;
        stored.store.adopt_snapshot(50)
    };
    let check = |stored: Option<Stored>, is_installed: bool| {
        let Stored { state, hard_state, entries, .. } = stored.unwrap();
        let log = (hard_state.term, hard_state.commit, entries.len());
        if applied(&state).index == 0 && !is_installed {
            return assert_eq!(log, (1, 3, 40));
        }
        assert_eq!((rows_of(state.view()), log), (rows_of(leader.view()), (3, 50, 0)));
    };
    for bytes in both_forms(&leader) {
        stop_at_every_step(prepare_long_log, |settings| change(settings, &bytes), check);
    }
}

#[test]
fn a_member_is_set_aside_whole_or_not_at_all() {
    let check = |stored: Option<Stored>, is_set_aside: bool| {
        assert!(stored.is_none_or(|stored| !is_set_aside && stored.entries.len() == 40));
    };
    stop_at_every_step(prepare_long_log, |settings| settings.set_aside().map(drop), check);
}
