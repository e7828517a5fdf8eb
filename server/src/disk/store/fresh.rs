//! A store that is built beside the live one.

use quorate_proto::Bucket;

use super::assembly::{Assembly, evict};
use super::encoding::index_row;
use super::opening::remove_all_but;
use super::rows::{Edit, RowStore};
use super::segments::{Effort, Segments};
use super::table::Table;
use super::workbench::Workbench;
use crate::disk::files::Scratch;
use crate::disk::{COMMIT_BYTES, DataDir, DiskError};
use crate::state::{Record, State, View};

/// Dropping it removes it.
pub(crate) struct FreshStore {
    pub(super) rows: RowStore,
    /// `None` if it uses those of the live store.
    pub(super) segments: Option<Segments>,
    pub(super) generation: u64,
    pub(super) applied_index: u64,
    scratch: Option<Scratch>,
}

impl FreshStore {
    /// The view's values move to its segments. `progress` hears how many bytes of them have.
    pub(crate) fn build(
        dir: &DataDir,
        view: &View,
        progress: impl FnMut(u64),
    ) -> Result<Self, DiskError> {
        Self::build_into(dir, Segments::new(dir.segments.clone()), view, progress)
    }

    /// The values that are on the workbench stay where they are.
    pub(crate) fn build_on(
        dir: &DataDir,
        Workbench { mut segments, .. }: Workbench,
        view: &View,
    ) -> Result<Self, DiskError> {
        segments.shelves.recount(view);
        Self::build_into(dir, segments, view, |_| ())
    }

    fn build_into(
        dir: &DataDir,
        mut segments: Segments,
        view: &View,
        progress: impl FnMut(u64),
    ) -> Result<Self, DiskError> {
        take_in(&mut segments, view, evict, progress)?;
        Self::around(dir, segments, view)
    }

    /// For a directory with no store in use. Attempts that were killed would otherwise fill the disk.
    pub(crate) fn build_first(
        dir: &DataDir,
        view: &View,
        progress: impl FnMut(u64),
    ) -> Result<Self, DiskError> {
        remove_all_but(dir, None)?;
        Self::build(dir, view, progress)
    }

    /// `adjust` has the last word on the state.
    pub(in crate::disk) fn assemble(
        dir: &DataDir,
        assembly: Assembly,
        adjust: impl FnOnce(&mut State) -> Result<(), DiskError>,
    ) -> Result<(Self, State), DiskError> {
        let (segments, mut state) = assembly.finish()?;
        adjust(&mut state)?;
        state.take_changes();
        Ok((Self::around(dir, segments, state.view())?, state))
    }

    fn around(dir: &DataDir, segments: Segments, view: &View) -> Result<Self, DiskError> {
        let fresh = Self::index(dir, &segments, view)?;
        Ok(Self { segments: Some(segments), ..fresh })
    }

    /// Only the rows. `segments` must hold exactly the view's values.
    pub(super) fn index(
        dir: &DataDir,
        segments: &Segments,
        view: &View,
    ) -> Result<Self, DiskError> {
        let (volume, generation) = (&dir.layout.volume, dir.next_number());
        let scratch = Scratch::new(volume, dir.layout.store(generation, dir.backend));
        volume.remove(scratch.path())?;
        let small = Bucket::ALL.into_iter().flat_map(|bucket| {
            let rows = view.small_rows(bucket).into_iter();
            rows.map(move |(key, value)| (Table::Bucket(bucket), key.into(), Some(value.into())))
        });
        // With what trimming has yet to free, which later commits delete.
        let rows =
            small.chain(segments.shelves.edits(true)).chain(view.events_from(0).map(edit_of));
        let rows = RowStore::create(volume, scratch.path(), dir.backend, &dir.pace, rows);
        // An engine that has failed may keep its files open, and with them their space.
        let rows =
            rows.inspect_err(|_| drop(volume.remove_gradually(scratch.path(), &dir.pace)))?;
        volume.sync(&dir.layout.checkpoints())?;
        let applied_index = view.applied_index();
        Ok(Self { rows, segments: None, generation, applied_index, scratch: Some(scratch) })
    }

    pub(in crate::disk) fn position(&self) -> (u64, u64) {
        (self.applied_index, self.generation)
    }

    /// A restart may now find it.
    pub(in crate::disk) fn keep(&mut self) {
        self.scratch.take().into_iter().for_each(Scratch::keep);
        self.segments.iter_mut().for_each(Segments::keep);
    }
}

/// Stores those of the view's values that are not in `segments` yet.
pub(super) fn take_in(
    segments: &mut Segments,
    view: &View,
    mut on_stored: impl FnMut(&[Record]),
    mut progress: impl FnMut(u64),
) -> Result<(), DiskError> {
    let (mut records, mut done) = (view.events_from(0).peekable(), 0);
    while records.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < COMMIT_BYTES
            && let Some(record) = records.next()
        {
            if record.value().len() > 0 && !segments.shelves.holds(record) {
                bytes += record.encoded_len();
                batch.push(record.clone());
            }
        }
        if let Some(unreadable) = segments.store(&batch, Effort::Compress, &mut on_stored)? {
            return Err(unreadable.into());
        }
        done += bytes as u64;
        progress(done);
    }
    Ok(())
}

pub(super) fn edit_of<'a>(record: &Record) -> Edit<'a> {
    let value = record.value();
    let row = (!value.is_dead()).then(|| index_row(record, value.place().as_ref()).into());
    (Table::Index, record.row_key().to_bytes().as_ref().to_vec().into(), row)
}
