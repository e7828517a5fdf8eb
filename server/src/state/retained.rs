//! Which records a compaction leaves, whether or not trimming has freed the others yet.

use super::View;
use super::history::History;
use super::record::{Record, RowKey};

/// A scan of the whole store calls this at every record, so that its caller can rest.
pub(crate) trait Pause: Fn() + Copy {}

impl<F: Fn() + Copy> Pause for F {}

/// The `Pause` of a caller that holds nobody up.
pub(crate) fn no_pause() {}

impl History {
    pub(super) fn compacted_events(&self, first: RowKey) -> impl Iterator<Item = &Record> {
        self.events_from(first).take_while(|event| event.mod_revision() <= self.compacted)
    }

    /// What no read needs because of a compacted event: the record that it replaced and, if it is
    /// a deletion, the event itself. One exactly at the compaction revision stays for watchers.
    pub(super) fn made_obsolete_by<'a>(
        &'a self,
        event: &'a Record,
    ) -> impl Iterator<Item = &'a Record> {
        let is_spent = event.is_tombstone() && event.mod_revision() < self.compacted;
        self.predecessor(event).into_iter().chain(is_spent.then_some(event))
    }
}

impl View {
    /// The records in revision order, without those that trimming has yet to free.
    pub(crate) fn retained_records(&self, pause: impl Pause) -> impl Iterator<Item = &Record> {
        let history = &self.history;
        let pending = self.trim.next.into_iter().flat_map(|next| history.compacted_events(next));
        let obsolete = pending.flat_map(|event| history.made_obsolete_by(event));
        let pause = move |_: &&Record| pause();
        let all = history.events_from(RowKey::default());
        without(all.inspect(pause), obsolete.inspect(pause))
    }
}

/// `records`, which are in revision order, less the `unwanted`, which are in any order.
pub(super) fn without<'a>(
    records: impl Iterator<Item = &'a Record>,
    unwanted: impl Iterator<Item = &'a Record>,
) -> impl Iterator<Item = &'a Record> {
    let mut unwanted: Vec<RowKey> = unwanted.map(|record| *record.row_key()).collect();
    unwanted.sort_unstable();
    let mut unwanted = unwanted.into_iter().peekable();
    records.filter(move |record| {
        while unwanted.next_if(|row| row < record.row_key()).is_some() {}
        unwanted.peek() != Some(record.row_key())
    })
}
