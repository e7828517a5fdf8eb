//! A cluster of the real consensus, WAL, recovery, state and lease-timer code, in which one seed
//! decides every delay, loss, partition, crash and request. It is compiled into the server's unit
//! tests, since those parts are private.
//!
//! `SIMULATION_SEEDS=17..18` replays one seed.

mod checker;
mod clients;
mod disk;
mod faults;
mod node;
mod rejoin;
mod stuck;
pub(crate) mod volume;
mod world;

use std::ops::Range;
use std::panic;

use world::{Coverage, World};

/// A fault planted in how the parts are joined, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    SkippedFsync,
    ReplyBeforeCommit,
    StaleRead,
    LostEvent,
    LeaseNotRestarted,
    OldIdAfterWipe,
}

/// Why a run is wrong.
type Verdict<T = ()> = Result<T, String>;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return 0..200 };
    let (start, end) = range.split_once("..").expect("SIMULATION_SEEDS is like 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_seed_is_safe_and_recovers() {
    let mut total = Coverage::new();
    for seed in seeds() {
        let run = panic::catch_unwind(|| World::new(seed, None).run());
        match run.unwrap_or_else(|_| Err("a panic".into())) {
            Ok(coverage) => {
                coverage.into_iter().for_each(|(what, n)| *total.entry(what).or_default() += n)
            }
            Err(fault) => panic!("seed {seed}: {fault}"),
        }
    }
    println!("{total:#?}");
    if seeds().count() >= 100 {
        let paths = ["write", "read", "renewal", "expiry", "event", "snapshot", "removal"];
        let disks = ["torn tail", "failed fsync", "full disk", "lost disk", "lost majority"];
        let rejoins = ["wait while empty", "refused application", "rejoin", "rejoin amid faults"];
        for path in paths.into_iter().chain(disks).chain(rejoins) {
            assert!(total.contains_key(path), "no seed reached a {path}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(World::new(seed, None).run(), World::new(seed, None).run());
    }
}

#[test]
fn a_voter_stranded_by_the_removal_of_the_only_other_has_every_committed_entry() {
    assert_eq!(World::new(71812, None).run().unwrap().get("stranded voter"), Some(&1));
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, symptom) in [
        (Bug::SkippedFsync, "differs from the committed"),
        (Bug::ReplyBeforeCommit, "acknowledged but never committed"),
        (Bug::StaleRead, "stale read"),
        (Bug::LostEvent, "watch"),
        (Bug::LeaseNotRestarted, "expired early"),
        (Bug::OldIdAfterWipe, "differs from the committed"),
    ] {
        let shows = |seed| World::new(seed, Some(bug)).run().is_err_and(|f| f.contains(symptom));
        assert!((0..500).any(shows), "{bug:?} went unnoticed");
    }
}
