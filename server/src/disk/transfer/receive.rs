//! The receiver's side. Segments gather in part files, which outlast a break and a restart.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::BytesMut;

use super::frame::{self, Frame};
use crate::disk::segment_dir::{Appender, SegmentDir};
use crate::disk::store::{Assembly, Found, Table, Workbench};
use crate::disk::{DiskError, OnPath, Pace};
use crate::state::{LocalRules, State};

pub(crate) struct Receiver {
    dir: SegmentDir,
    sender: u64,
    arrived: BytesMut,
    assembly: Assembly,
    /// By the sender's numbers.
    parts: BTreeMap<u64, (PathBuf, Appender)>,
    /// The part that was last written to, and has not been synced since.
    unsynced: Option<u64>,
    has_ended: bool,
    scratch: Vec<u8>,
}

impl Receiver {
    pub(crate) fn new(dir: SegmentDir, sender: u64, rules: LocalRules) -> Self {
        let assembly = Assembly::new(&dir.path, dir.clone(), rules);
        let (arrived, parts, unsynced, has_ended, scratch) = Default::default();
        Self { dir, sender, arrived, assembly, parts, unsynced, has_ended, scratch }
    }

    /// Takes what follows `MAGIC`, in pieces of any size.
    pub(crate) fn take(&mut self, piece: &[u8]) -> Result<(), DiskError> {
        self.arrived.extend_from_slice(piece);
        while let Some(frame) = frame::split_off(&mut self.arrived) {
            match Frame::parse(&frame).filter(|_| !self.has_ended) {
                Some(Frame::Row(table, key, value)) => self.take_row((table, key, value))?,
                Some(Frame::Bytes(number, bytes)) if self.parts.contains_key(&number) => {
                    if let Some(other) = self.unsynced.replace(number).filter(|it| *it != number) {
                        self.parts[&other].1.sync()?;
                    }
                    self.parts[&number].1.append(bytes, &Pace::hurried())?;
                }
                Some(Frame::End) => self.has_ended = true,
                _ => return Err(DiskError::bad_snapshot(&self.dir.path, "a frame is damaged")),
            }
        }
        Ok(())
    }

    fn take_row(&mut self, row: (Table, &[u8], &[u8])) -> Result<(), DiskError> {
        self.assembly.add(row, |listing, dictionary| {
            let path = self.dir.part(self.sender, listing.number);
            if self.dir.volume.size(&path) < listing.len.into() {
                return Err(DiskError::bad_snapshot(
                    &path,
                    "it is shorter than the sender believes",
                ));
            }
            let part = self.dir.append_to(Some(&path), listing.len, dictionary)?;
            let segment = part.segment.clone();
            self.parts.insert(listing.number, (path, part));
            Ok(Found::New(segment))
        })?;
        // Each value is checked, so that neither the sender's damage nor a torn part gets in.
        let record = self.assembly.last_record().filter(|_| row.0 == Table::Index);
        record.map_or(Ok(()), |record| record.verify(&mut self.scratch)).or_else(|unreadable| {
            let mut parts = self.parts.values();
            let bad = parts.find(|(_, part)| part.segment.path == unreadable.damage.path);
            bad.into_iter().try_for_each(|(path, _)| self.dir.volume.remove(path))?;
            Err(unreadable.into())
        })
    }

    /// For a snapshot that entries are to be replayed on.
    pub(crate) fn finish_on_workbench(self) -> Result<(Workbench, State), DiskError> {
        Workbench::new(self.finish()?)
    }

    /// Makes the segments durable under their own names.
    pub(in crate::disk) fn finish(self) -> Result<Assembly, DiskError> {
        let SegmentDir { volume, path, .. } = &self.dir;
        if !self.has_ended || !self.arrived.is_empty() {
            return Err(DiskError::bad_snapshot(path, "it does not end where it should"));
        }
        for (from, part) in self.parts.values() {
            part.sync()?;
            volume.file_system().rename(from, &part.segment.path).on("rename", from)?;
        }
        self.dir.remove_parts()?;
        if !self.parts.is_empty() {
            volume.sync(path)?;
        }
        Ok(self.assembly)
    }
}
