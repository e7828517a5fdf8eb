//! Every test here runs on both engines.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use quorate_proto::Bucket;
use tempfile::TempDir;

use super::panics::blame_file;
use super::rows::Edit;
use super::{RowStore, Table};
use crate::disk::engine::{Engine, Fill, Visit};
use crate::disk::{Backend, DiskError, Pace, files, os};
use crate::state::tests::seeded;

type Rows = BTreeMap<(Table, Vec<u8>), Vec<u8>>;
type Change = ((Table, Vec<u8>), Option<Vec<u8>>);

const BACKENDS: [Backend; 2] = [Backend::Redb, Backend::Sled];

fn create(backend: Backend, rows: &Rows) -> (TempDir, PathBuf, RowStore) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("store");
    let rows: Vec<_> = rows.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
    let store = RowStore::create(&os::volume(), &path, backend, &Pace::default(), edits(&rows));
    (dir, path, store.unwrap())
}

fn open(path: &Path, backend: Backend) -> Result<(RowStore, Rows), DiskError> {
    let mut rows = Vec::new();
    let store =
        RowStore::open(&os::volume(), path, backend, &Pace::default(), |bucket, key, value| {
            rows.push(((bucket, key.to_vec()), value.to_vec()));
            Ok(())
        })?;
    assert!(rows.is_sorted_by(|(a, _), (b, _)| a < b));
    Ok((store, rows.into_iter().collect()))
}

fn numbered(count: u16, value_bytes: usize) -> Rows {
    let row = |n: u16| {
        ((Table::Bucket(Bucket::Key), n.to_be_bytes().into()), vec![n as u8 | 1; value_bytes])
    };
    (0..count).map(row).collect()
}

fn put(bucket: Bucket, key: Vec<u8>, value: Vec<u8>) -> Change {
    ((Table::Bucket(bucket), key), Some(value))
}

fn delete(bucket: Bucket, key: Vec<u8>) -> Change {
    ((Table::Bucket(bucket), key), None)
}

fn edits(changes: &[Change]) -> impl Iterator<Item = Edit<'static>> {
    let last_of_each: BTreeMap<_, _> = changes.iter().cloned().collect();
    last_of_each.into_iter().map(|((table, key), value)| (table, key.into(), value.map(Into::into)))
}

fn apply(rows: &mut Rows, changes: &[Change]) {
    for (key, value) in changes.iter().cloned() {
        match value {
            Some(value) => rows.insert(key, value),
            None => rows.remove(&key),
        };
    }
}

fn change() -> impl Strategy<Value = Change> {
    let bucket = prop::sample::select(vec![Bucket::Auth, Bucket::AuthRoles, Bucket::Key]);
    let len = prop_oneof![4 => 0..50usize, 4 => 1000..12_000usize, 1 => Just(70_000)];
    let value = prop::option::weighted(0.6, (any::<u8>(), len));
    (bucket, prop::collection::vec(0..4u8, 0..3), value).prop_map(
        |(bucket, key, value)| match value {
            Some((fill, len)) => put(bucket, key, vec![fill; len]),
            None => delete(bucket, key),
        },
    )
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn commits_give_the_rows_of_a_plain_map(
        batches in prop::collection::vec((prop::collection::vec(change(), 0..60), any::<bool>()), 4..8),
    ) {
        for backend in BACKENDS {
            let mut expected = numbered(20, 3000);
            let (_dir, path, mut store) = create(backend, &expected);
            for (changes, reopens) in &batches {
                store.commit(edits(changes)).unwrap();
                apply(&mut expected, changes);
                if *reopens {
                    drop(store);
                    store = open(&path, backend).unwrap().0;
                }
            }
            drop(store);
            prop_assert!(open(&path, backend).unwrap().1 == expected, "{backend}");
        }
    }
}

#[test]
fn a_store_larger_than_one_batch_is_built_whole() {
    let rows = numbered(90, 100_000);
    for backend in BACKENDS {
        let (_dir, path, store) = create(backend, &rows);
        drop(store);
        assert!(open(&path, backend).unwrap().1 == rows, "{backend}");
    }
}

#[test]
fn a_block_that_the_engine_loses_alters_or_rolls_back_is_caught() {
    for (backend, fault) in
        BACKENDS.into_iter().flat_map(|it| [(it, "lost"), (it, "altered"), (it, "stale")])
    {
        let (_dir, path, mut store) = create(backend, &numbered(40, 2000));
        let mut first = None;
        let scanned = store.engine.as_ref().unwrap().scan(&mut |key, value| {
            first.get_or_insert((key.to_vec(), value.to_vec()));
            Ok(())
        });
        let (key, mut old) = scanned.map(|()| first.unwrap()).unwrap();
        let edit = [put(Bucket::Key, vec![0, 0], vec![9; 2000])];
        store.commit(edits(&edit)).unwrap();
        old[100] ^= u8::from(fault == "altered");
        let engine = store.engine.as_mut().unwrap();
        engine
            .commit(&mut |to| if fault == "lost" { to.remove(&key) } else { to.put(&key, &old) })
            .unwrap();

        // Rewriting the block must not give it a good checksum.
        assert!(store.commit(edits(&edit)).unwrap_err().is_damage(), "{backend} {fault}");
        assert!(open(&path, backend).is_err_and(|error| error.is_damage()), "{backend} {fault}");
    }
}

/// Reports a full disk, either before or after the commit reaches it.
struct Full(Box<dyn Engine>, bool);

impl Engine for Full {
    fn scan(&self, visit: &mut Visit) -> Result<(), DiskError> {
        self.0.scan(visit)
    }

    fn commit(&mut self, fill: &mut Fill) -> Result<Duration, DiskError> {
        if self.1 {
            self.0.commit(fill)?;
        }
        Err(DiskError::io("use", Path::new("store"), ErrorKind::StorageFull.into()))
    }
}

#[test]
fn a_commit_that_met_a_full_disk_can_be_repeated() {
    for (backend, took_effect) in BACKENDS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut expected = numbered(40, 2000);
        let (_dir, path, mut store) = create(backend, &expected);
        let changes = [delete(Bucket::Key, vec![0, 3]), put(Bucket::Key, vec![1], vec![2; 40_000])];
        store.engine = Some(Box::new(Full(store.engine.take().unwrap(), took_effect)));
        assert!(store.commit(edits(&changes)).unwrap_err().is_out_of_space());
        store.commit(edits(&changes)).unwrap();
        drop(store);
        apply(&mut expected, &changes);
        assert!(open(&path, backend).unwrap().1 == expected, "{backend}");
    }
}

#[test]
fn sled_reports_a_failed_write_for_good_instead_of_hanging() {
    let (_dir, path, mut store) = create(Backend::Sled, &numbered(3, 3));
    os::volume().remove(&path.join("blobs")).unwrap();
    let error = store.commit(edits(&[put(Bucket::Key, vec![1], vec![2; 1 << 20])])).unwrap_err();
    assert!(!error.is_out_of_space() && error.to_string().contains("restart"), "{error}");
}

/// Flips every so many of the bytes in use. `QUORATE_FLIPS` asks for more than a few.
#[test]
fn a_flipped_byte_gives_an_error_that_names_the_store_or_the_rows_of_a_whole_commit() {
    let flips = std::env::var("QUORATE_FLIPS").map_or(40, |flips| flips.parse().unwrap());
    for backend in BACKENDS {
        let before = numbered(12, 20);
        let (dir, path, mut store) = create(backend, &before);
        let changes = [put(Bucket::Meta, "consistent_index".into(), vec![7; 8])];
        store.commit(edits(&changes)).unwrap();
        drop(store);
        let mut after = before.clone();
        apply(&mut after, &changes);

        let main_file = |store: &Path| if store.is_dir() { store.join("db") } else { store.into() };
        let whole = fs::read(main_file(&path)).unwrap();
        let in_use: Vec<_> =
            (0..whole.len()).filter(|&at| ![0, 0xff].contains(&whole[at])).collect();
        let mut refusals = 0;
        for &at in in_use.iter().step_by(in_use.len().div_ceil(flips)) {
            let (copy, mut bytes) = (dir.path().join(format!("copy-{at}")), whole.clone());
            os::copy(&path, &copy).unwrap();
            bytes[at] ^= 1 << (at % 8);
            fs::write(main_file(&copy), bytes).unwrap();
            match open(&copy, backend) {
                Ok((_, rows)) => assert!(rows == before || rows == after, "{backend}, byte {at}"),
                Err(error) => {
                    refusals += 1;
                    assert!(error.is_damage(), "{backend}, byte {at}: {error}");
                    assert!(error.to_string().contains(files::name(&copy)), "{error}");
                }
            }
            os::volume().remove(&copy).unwrap();
        }
        assert!(refusals > 0, "{backend}");
    }
}

#[test]
fn an_emptied_or_missing_store_is_not_taken_for_a_new_one() {
    for backend in BACKENDS {
        let (_dir, path, store) = create(backend, &numbered(3, 3));
        drop(store);
        fs::write(if path.is_dir() { path.join("db") } else { path.clone() }, "").unwrap();
        assert!(open(&path, backend).is_err_and(|error| error.is_damage()), "{backend}");
        os::volume().remove(&path).unwrap();
        assert!(open(&path, backend).is_err_and(|error| error.is_damage()), "{backend}");
    }
}

#[test]
fn an_engines_panic_becomes_an_error_that_names_the_file() {
    let error = blame_file::<()>(Path::new("7.redb"), || panic!("page out of range")).unwrap_err();
    assert!(error.to_string().starts_with("7.redb is damaged"), "{error}");
}
