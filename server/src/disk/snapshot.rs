//! The state as a bbolt file, which is what etcd sends as a snapshot and saves as a backup.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest;
use quorate_proto::Bucket;

use super::bbolt::{self, ReadError};
use super::{DiskError, OnPath};
use crate::state::{Loader, LocalRules, Membership, State, V2StoreError, View};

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
        self.for_each_row(Bucket::ALL[bucket], visit)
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
    let mut hashing = Hashing::new(out);
    write(view, &mut hashing)?;
    hashing.out.write_all(hashing.hash.finish().as_ref())?;
    hashing.out.flush()
}

struct Hashing<W> {
    out: W,
    hash: digest::Context,
}

impl<W> Hashing<W> {
    fn new(out: W) -> Self {
        Self { out, hash: digest::Context::new(&digest::SHA256) }
    }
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

/// Checks a backup's hash. False if the file has none, as one copied from etcd's directory.
pub(crate) fn verify_hash(path: &Path) -> Result<bool, DiskError> {
    let file = File::open(path).on("open", path)?;
    let len = file.metadata().on("read", path)?.len();
    if len % 512 != BACKUP_TRAILER_BYTES {
        return Ok(false);
    }
    let mut stated = [0; BACKUP_TRAILER_BYTES as usize];
    file.read_exact_at(&mut stated, len - BACKUP_TRAILER_BYTES).on("read", path)?;
    let mut body = BufReader::with_capacity(1 << 20, file.take(len - BACKUP_TRAILER_BYTES));
    let mut hashing = Hashing::new(io::sink());
    io::copy(&mut body, &mut hashing).on("read", path)?;
    if hashing.hash.finish().as_ref() != stated {
        let reason = "it does not match the SHA-256 at its end, so it was damaged after it was \
            made; use another copy or an earlier backup";
        return Err(DiskError::bad_snapshot(path, reason));
    }
    Ok(true)
}

/// Visits the rows of etcd's buckets, in the order of `Bucket::ALL`.
pub(crate) fn for_each_row(
    path: &Path,
    mut visit: impl FnMut(Bucket, &[u8], &[u8]) -> Result<(), String>,
) -> Result<(), DiskError> {
    let file = File::open(path).on("open", path)?;
    let mut read = || {
        let mut reader = bbolt::Reader::open(&file)?;
        let buckets = reader.buckets()?;
        let has = |wanted| buckets.iter().any(|bucket| Bucket::named(&bucket.name) == Some(wanted));
        if !has(Bucket::Key) || !has(Bucket::Meta) {
            return Err(ReadError::Invalid("it is a bbolt file, but not one of etcd's".into()));
        }
        for stored in &buckets {
            if let Some(bucket) = Bucket::named(&stored.name) {
                reader.rows(stored, |key, value| visit(bucket, key, value))?;
            }
        }
        Ok(())
    };
    read().map_err(|error| match error {
        ReadError::Io(error) => DiskError::io("read", path, error),
        ReadError::Invalid(reason) => DiskError::bad_snapshot(path, reason),
    })
}

pub(crate) struct Loaded {
    pub state: State,
    /// False before etcd 3.6, where the v2 store has the true members and this file's may be stale.
    pub lists_its_members: bool,
}

pub(crate) fn load(path: &Path, rules: LocalRules) -> Result<Loaded, DiskError> {
    let (mut loader, mut lists_its_members) = (Loader::new(rules), false);
    for_each_row(path, |bucket, key, value| {
        lists_its_members |= bucket == Bucket::Meta && key == b"storageVersion";
        loader.add(bucket, key, value).map_err(|error| error.to_string())
    })?;
    let state = loader.finish().map_err(|error| DiskError::bad_snapshot(path, error))?;
    Ok(Loaded { state, lists_its_members })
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
