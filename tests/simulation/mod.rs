//! Whole members on a simulated clock, network and disk. One seed decides every delay, loss, crash
//! and request, and which thread of which member moves next. It is compiled into the server's unit
//! tests, since those parts are private.
//!
//! `SIMULATION_SEEDS=17..18` replays one seed, and `SIMULATION_LOG=1` shows the members' logs.

mod archive;
mod clients;
mod faults;
mod host;
mod journal;
mod ledger;
mod links;
mod network;
mod operator;
mod process;
mod scheduler;
mod script;
mod stored_values;
mod storm;
pub(crate) mod volume;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use world::{Summary, World};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One seed in this many plays a transcript. The others are storms, and one of those has backup.
const TRANSCRIPT_EVERY: u64 = 4;

/// What the seeds must reach between them, or the checks would prove little.
const PATHS: [&str; 23] = [
    "a bare majority",
    "a write",
    "a read",
    "an event",
    "a compacted watch",
    "a renewal",
    "an expiry",
    "a lock",
    "a proclamation",
    "a snapshot",
    "entries from the WAL",
    "a full quota",
    "a removal",
    "two voters shrinking to one",
    "a disk that ends a member",
    "lost entries",
    "a damaged value",
    "a rejoin",
    "a volume that returns",
    "a restore",
    "a second base",
    "a gap in the archive",
    "an archive past its retention",
];

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return 0..300 };
    let (start, end) = range.split_once("..").expect("SIMULATION_SEEDS is like 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

fn run(seed: u64) -> Summary {
    if seed.is_multiple_of(TRANSCRIPT_EVERY) {
        let transcripts = script::transcripts();
        let transcript = &transcripts[(seed / TRANSCRIPT_EVERY) as usize % transcripts.len()];
        World::run(seed, &transcript.name, |world| script::play(world, transcript))
    } else {
        World::run(seed, "a storm", |world| storm::blow(world, seed % TRANSCRIPT_EVERY == 1))
    }
}

#[test]
fn every_seed_is_safe_and_recovers() {
    let mut seeds_by_path = BTreeMap::<_, u64>::new();
    for path in seeds().flat_map(|seed| run(seed).paths) {
        *seeds_by_path.entry(path).or_default() += 1;
    }
    println!("{seeds_by_path:#?}");
    if seeds().count() >= 300 {
        for path in PATHS {
            assert!(seeds_by_path.contains_key(path), "no seed reached {path}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in seeds().take(8) {
        assert_eq!(run(seed), run(seed), "seed {seed}");
    }
}
