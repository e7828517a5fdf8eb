//! The state as a bbolt file, which is what etcd sends as a snapshot and saves as a backup.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use aws_lc_rs::digest;
use crc32c::crc32c_append;
use prost::Message;
use quorate_proto::Bucket;
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::raftpb::ConfState;
use serde::Serialize;

use super::bbolt::{self, ReadError};
use super::borrowed_values::BorrowedValues;
use super::{DiskError, OnPath, Volume, os};
use crate::background;
use crate::state::auth::predates;
use crate::state::{
    CONF_STATE, Loader, LocalRules, Membership, RowKey, STORAGE_VERSION, State, V2StoreError, View,
    parse_conf_state,
};

/// A backup is a snapshot followed by its SHA-256.
pub(crate) const BACKUP_TRAILER_BYTES: u64 = 32;

impl bbolt::Source for View {
    fn buckets(&self) -> Vec<&[u8]> {
        Bucket::ALL.map(|bucket| bucket.name().as_bytes()).into()
    }

    fn rows(
        &self,
        bucket: usize,
        visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.for_each_row(Bucket::ALL[bucket], background::give_way, visit)
    }

    fn lengths(
        &self,
        bucket: usize,
        mut visit: impl FnMut(&[u8], usize) -> io::Result<()>,
    ) -> io::Result<()> {
        if Bucket::ALL[bucket] != Bucket::Key {
            return self.rows(bucket, |key, value| visit(key, value.len()));
        }
        self.retained_records(background::give_way)
            .try_for_each(|record| visit(record.row_key().to_bytes().as_ref(), record.row_len()))
    }
}

/// Exactly how many bytes `write` gives.
pub(crate) fn size(view: &View) -> u64 {
    bbolt::size(view)
}

/// Writes a page or a few at a time, so `out` should buffer.
pub(crate) fn write(view: &View, out: impl Write) -> io::Result<()> {
    bbolt::write(view, out)
}

pub(crate) fn write_backup(view: &View, out: impl Write) -> io::Result<()> {
    let mut hashing = Hashing { out, hash: digest::Context::new(&digest::SHA256) };
    write(view, &mut hashing)?;
    hashing.out.write_all(hashing.hash.finish().as_ref())?;
    hashing.out.flush()
}

struct Hashing<W> {
    out: W,
    hash: digest::Context,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Checks a backup's hash as its bytes go by.
pub(crate) struct BackupHash {
    body: digest::Context,
    /// The last bytes so far, which may turn out to be the trailer.
    held: Vec<u8>,
}

impl Default for BackupHash {
    fn default() -> Self {
        Self { body: digest::Context::new(&digest::SHA256), held: Vec::new() }
    }
}

impl BackupHash {
    pub(crate) fn update(&mut self, bytes: &[u8]) {
        let kept = BACKUP_TRAILER_BYTES as usize;
        let (passed, last) = bytes.split_at(bytes.len().saturating_sub(kept));
        let released = (self.held.len() + last.len()).saturating_sub(kept);
        self.body.update(self.held.drain(..released).as_slice());
        self.body.update(passed);
        self.held.extend_from_slice(last);
    }

    pub(crate) fn matches(self) -> bool {
        self.body.finish().as_ref() == self.held
    }
}

/// Checks a backup's hash. False if the file has none, as one copied from etcd's directory.
pub(crate) fn verify_hash(path: &Path) -> Result<bool, DiskError> {
    let mut file = File::open(path).on("open", path)?;
    if file.metadata().on("read", path)?.len() % 512 != BACKUP_TRAILER_BYTES {
        return Ok(false);
    }
    let (mut hash, mut buffer) = (BackupHash::default(), vec![0; 256 << 10]);
    while let len @ 1.. = file.read(&mut buffer).on("read", path)? {
        hash.update(&buffer[..len]);
    }
    if !hash.matches() {
        let reason = "it does not match the SHA-256 at its end, so it was damaged after it was \
            made; use another copy or an earlier backup";
        return Err(DiskError::bad_snapshot(path, reason));
    }
    Ok(true)
}

/// Visits the rows of etcd's buckets, in the order of `Bucket::ALL`.
pub(crate) fn for_each_row(
    volume: &Volume,
    path: &Path,
    mut visit: impl FnMut(Bucket, &[u8], &[u8]) -> Result<(), String>,
) -> Result<(), DiskError> {
    let read = for_each_bucket(volume, path, |reader, stored| match Bucket::named(&stored.name) {
        Some(bucket) => reader.rows(stored, |key, value| visit(bucket, key, value)),
        None => Ok(()),
    });
    read.map(drop)
}

/// Decodes a row of the key bucket.
fn parse_key_row(key: &[u8], value: &[u8]) -> Result<(RowKey, KeyValue), String> {
    let row = RowKey::parse(key).zip(KeyValue::decode(value).ok());
    row.ok_or_else(|| "a row of its keys is malformed".into())
}

/// Visits every bucket of one of etcd's files, and returns how many of the file's bytes are pages.
fn for_each_bucket(
    volume: &Volume,
    path: &Path,
    mut visit: impl FnMut(&mut bbolt::Reader, &bbolt::StoredBucket) -> Result<(), ReadError>,
) -> Result<u64, DiskError> {
    read_bbolt(volume, path, |reader| {
        let buckets = reader.buckets()?;
        let has = |wanted| buckets.iter().any(|bucket| Bucket::named(&bucket.name) == Some(wanted));
        if !has(Bucket::Key) || !has(Bucket::Meta) {
            return Err(ReadError::Invalid("it is a bbolt file, but not one of etcd's".into()));
        }
        buckets.iter().try_for_each(|bucket| visit(reader, bucket))?;
        Ok(reader.size())
    })
}

/// True for the database of an etcd whose first start ended before it made the bucket for keys.
pub(crate) fn is_unfinished(volume: &Volume, path: &Path) -> Result<bool, DiskError> {
    let buckets = read_bbolt(volume, path, |reader| reader.buckets())?;
    Ok(buckets.iter().all(|bucket| Bucket::named(&bucket.name).is_some_and(|it| it != Bucket::Key)))
}

fn read_bbolt<T>(
    volume: &Volume,
    path: &Path,
    read: impl FnOnce(&mut bbolt::Reader) -> Result<T, ReadError>,
) -> Result<T, DiskError> {
    let file = volume.open(path)?;
    let outcome = bbolt::Reader::open(&*file).and_then(|mut reader| read(&mut reader));
    outcome.map_err(|error| match error {
        ReadError::Io(error) => DiskError::io("read", path, error),
        ReadError::Invalid(_) if super::layout::is_guard(volume, path) => DiskError::bad_snapshot(
            path,
            "it is quorate's member/snap/db, which holds no data and only keeps etcd out. Give \
             `quorate snapshot restore` the stopped member's whole data directory instead, and \
             take backups with `quorate snapshot save`",
        ),
        ReadError::Invalid(reason) => DiskError::bad_snapshot(path, reason),
    })
}

/// What `etcdutl snapshot status` reports, under its names.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// The CRC-32C of every bucket's name and rows.
    pub hash: u32,
    /// That of the last row.
    pub revision: i64,
    pub total_key: usize,
    pub total_size: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
}

/// Holds only the live keys in memory.
pub(crate) fn status(path: &Path) -> Result<Status, DiskError> {
    let (mut status, mut live) = (Status::default(), HashSet::new());
    let total_size = for_each_bucket(&os::volume(), path, |reader, stored| {
        let bucket = Bucket::named(&stored.name);
        status.hash = crc32c_append(status.hash, &stored.name);
        reader.rows(stored, |key, value| {
            status.hash = crc32c_append(crc32c_append(status.hash, key), value);
            if bucket == Some(Bucket::Key) {
                let (row, KeyValue { key, .. }) = parse_key_row(key, value)?;
                status.revision = row.revision;
                _ = if row.is_tombstone { live.remove(&key) } else { live.insert(key) };
            } else if bucket == Some(Bucket::Meta) && key == STORAGE_VERSION {
                status.version = String::from_utf8_lossy(value).into();
            }
            Ok(())
        })
    })?;
    Ok(Status { total_key: live.len(), total_size, ..status })
}

pub(crate) struct Loaded {
    pub state: State,
    /// False before etcd 3.6, where the v2 store has the true members and this file's may be stale.
    pub lists_its_members: bool,
    /// The true voters and learners, which etcd records from 3.5 on.
    pub conf_state: Option<ConfState>,
    /// The term of the applied entry, which etcd records from 3.5 on.
    pub term: Option<u64>,
}

/// The state reads its values from the file, which must not change while it is in use.
pub(crate) fn load(volume: &Volume, path: &Path, rules: LocalRules) -> Result<Loaded, DiskError> {
    load_watched(volume, path, rules, |_| ())
}

/// `progress` hears the size of each row.
pub(crate) fn load_watched(
    volume: &Volume,
    path: &Path,
    rules: LocalRules,
    mut progress: impl FnMut(usize),
) -> Result<Loaded, DiskError> {
    let (mut loader, mut has_storage_version, mut conf_state) = (Loader::new(rules), false, None);
    let mut values = BorrowedValues::new(path, volume.open(path)?);
    for_each_bucket(volume, path, |reader, stored| {
        let Some(bucket) = Bucket::named(&stored.name) else { return Ok(()) };
        reader.located_rows(stored, |key, value, offset| {
            progress(key.len() + value.len());
            loader.add(bucket, key, value).map_err(|error| error.to_string())?;
            match (bucket, key, loader.records().last().zip(offset)) {
                (Bucket::Key, _, Some((record, offset))) => values.leave(record, value, offset),
                (Bucket::Meta, STORAGE_VERSION, _) => has_storage_version = true,
                (Bucket::Meta, CONF_STATE, _) => conf_state = parse_conf_state(value),
                _ => {}
            }
            Ok(())
        })
    })?;
    let state = loader.finish();
    // An older etcd keeps a newer one's rows as they came in a backup or snapshot, so they count
    // only if the cluster's version rules it out.
    let is_at_least = |minor| !predates(state.view().membership().cluster_version(), minor);
    Ok(Loaded {
        lists_its_members: has_storage_version && is_at_least(6),
        conf_state: conf_state.filter(|_| is_at_least(5)),
        term: Some(state.view().applied_term()).filter(|term| *term > 0 && is_at_least(5)),
        state,
    })
}

/// The members in etcd's v2 store, which came with the file at `path`.
pub(crate) fn v2_membership(json: &[u8], path: &Path) -> Result<Membership, DiskError> {
    Membership::from_v2_json(json).map_err(|error| match error {
        V2StoreError::HoldsKeys { count, first } => {
            DiskError::V2Keys { path: path.into(), count, first }
        }
        malformed => DiskError::bad_snapshot(path, malformed),
    })
}

/// Replaces the members with those of a v2 store, which does not record a downgrade.
pub(crate) fn take_members(state: &mut State, mut v2: Membership) {
    v2.set_downgrade(state.view().membership().downgrade().cloned());
    state.replace_membership(v2);
}
