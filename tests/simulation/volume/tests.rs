//! The volume must be as harsh as `docs/storage.md` allows a disk to be, and no harsher.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use quorate_wal::Fault;

use super::SimulatedVolume;
use crate::bootstrap::stored::{self, Stored};
use crate::disk::file_system::FileSystem;
use crate::disk::{DataDir, DiskError, FreshStore};
use crate::state::LocalRules;

/// What `look` finds after each way in which a power cut could decide its first four questions.
fn outcomes<T: Ord>(volume: &SimulatedVolume, look: impl Fn(&SimulatedVolume) -> T) -> Vec<T> {
    let outcome = |answers: u32| {
        let (copy, mut bits) = (volume.copy(), (0..).map(|bit| answers >> bit & 1 == 1));
        copy.crash(|| bits.next().unwrap());
        look(&copy)
    };
    (0..16).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

fn create(volume: &SimulatedVolume) -> Stored {
    let dir = DataDir::open(&volume.settings()).unwrap();
    stored::create(dir, LocalRules::default(), 1, 9, &[]).unwrap()
}

#[test]
fn each_unsynced_sector_survives_or_not_and_synced_ones_always_do() {
    let (volume, path) = (SimulatedVolume::default(), Path::new("/file"));
    let mut file = volume.create(path).unwrap();
    file.write_all(&[1; 1024]).unwrap();
    volume.settings().volume.sync(Path::new("/")).unwrap();
    let sectors = |volume: &SimulatedVolume| -> Vec<u8> {
        volume.settings().volume.read(path).unwrap().into_iter().step_by(512).collect()
    };
    assert_eq!(outcomes(&volume, sectors), [&[][..], &[0, 0], &[0, 1], &[1, 0], &[1, 1]]);
    file.sync_data().unwrap();
    assert_eq!(outcomes(&volume, sectors), [[1, 1]]);
}

#[test]
fn each_unsynced_name_survives_or_not_and_a_rename_is_atomic() {
    let volume = SimulatedVolume::default();
    volume.settings().volume.create_dir(Path::new("/a")).unwrap();
    volume.rename(Path::new("/a"), Path::new("/b")).unwrap();
    volume.create(Path::new("/c")).unwrap();
    let names = |volume: &SimulatedVolume| -> String {
        volume.0.lock().list(Path::new("/")).unwrap().cloned().collect()
    };
    assert_eq!(outcomes(&volume, names), ["a", "ac", "b", "bc"]);
    volume.settings().volume.sync(Path::new("/")).unwrap();
    assert_eq!(outcomes(&volume, names), ["bc"]);
}

#[test]
fn a_lock_lasts_until_it_is_dropped_and_is_not_copied() {
    let volume = SimulatedVolume::default();
    let dir = DataDir::open(&volume.settings()).unwrap();
    assert!(matches!(DataDir::open(&volume.settings()), Err(DiskError::Locked { .. })));
    assert!(DataDir::open(&volume.copy().settings()).is_ok());
    drop(dir);
    assert!(DataDir::open(&volume.settings()).is_ok());
}

#[test]
fn only_a_full_disk_invites_another_attempt() {
    for fault in [Fault::DiskFull, Fault::SyncFails, Fault::StopAfter(0)] {
        let volume = SimulatedVolume::default();
        let Stored { dir, mut wal, mut store, state, .. } = create(&volume);
        wal.append_entry(1, 1, 0, &[7; 4096]);
        volume.set_fault(Some(fault));
        for error in [
            wal.sync().unwrap_err().into(),
            store.commit(&state.meta_changes()).unwrap_err(),
            FreshStore::build(&dir, state.view(), |_| ()).map(drop).unwrap_err(),
            dir.write_note("note", b"text").unwrap_err(),
        ] {
            assert_eq!(error.is_out_of_space(), fault == Fault::DiskFull, "{error}");
            assert!(!error.is_damage(), "{error}");
        }
        assert_eq!(volume.fault(), Some(fault));
    }
}

#[test]
fn damage_to_any_byte_of_the_store_is_reported_as_damage() {
    let volume = SimulatedVolume::default();
    let checkpoints = create(&volume).dir.layout.checkpoints();
    let (store, len) = &volume.files(&checkpoints)[0];
    for offset in 0..*len {
        let damaged = volume.copy();
        damaged.damage(store, offset);
        damaged.crash(|| false);
        let dir = DataDir::open(&damaged.settings()).unwrap();
        assert!(stored::open(dir, LocalRules::default()).is_err_and(|error| error.is_damage()));
    }
}

#[test]
fn removed_files_are_freed() {
    let volume = SimulatedVolume::default();
    let Stored { dir, mut store, state, .. } = create(&volume);
    let counts = [(); 20].map(|()| {
        store.adopt(FreshStore::build(&dir, state.view(), |_| ()).unwrap()).unwrap();
        volume.0.lock().node_count()
    });
    assert_eq!(counts[19], counts[0]);
}
