//! The sender's side. It looks at each value's place once, since that may change meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use quorate_proto::Bucket;

use super::frame::{Frame, MAGIC};
use crate::disk::store::{Listing, Table, index_row};
use crate::state::{Record, View};
use crate::values::Place;

const FRAME_BYTES: u32 = 256 << 10;

/// `held` gives the number and length of the segments that the receiver has from an earlier attempt.
pub(crate) fn write(view: &View, held: &BTreeMap<u64, u64>, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    for bucket in Bucket::ALL {
        for (key, value) in view.small_rows(bucket) {
            Frame::Row(Table::Bucket(bucket), &key, &value).write(out)?;
        }
    }
    let (sent, dictionaries, scratch) = Default::default();
    let mut sender = Sender { out, held, sent, dictionaries, scratch };
    view.retained_records(crate::background::give_way).try_for_each(|it| sender.send(it))?;
    Frame::End.write(out)
}

struct Sender<'a> {
    out: &'a mut dyn Write,
    held: &'a BTreeMap<u64, u64>,
    /// How much the receiver has of each segment that it has been told of.
    sent: BTreeMap<u64, u32>,
    dictionaries: BTreeSet<u64>,
    scratch: Vec<u8>,
}

impl Sender<'_> {
    fn send(&mut self, record: &Record) -> io::Result<()> {
        let (key, value) = (record.row_key().to_bytes(), record.value());
        let place = value.place().filter(|_| !value.is_damaged());
        let is_sent = match &place {
            Some(place) => self.send_segment(place)?,
            None => value.len() == 0,
        };
        if is_sent {
            return Frame::Row(Table::Index, key.as_ref(), &index_row(record, place.as_ref()))
                .write(self.out);
        }
        self.scratch.clear();
        record.write_row(&mut self.scratch)?;
        Frame::Row(Table::Bucket(Bucket::Key), key.as_ref(), &self.scratch).write(self.out)
    }

    /// Up to the end of that place at least. False if some of it cannot be read.
    fn send_segment(&mut self, Place { segment, offset, stored_len }: &Place) -> io::Result<bool> {
        let (number, len) = (segment.number, segment.len());
        if !self.sent.contains_key(&number) {
            if let Some(new) =
                segment.dictionary.as_ref().filter(|it| self.dictionaries.insert(it.id))
            {
                Frame::Row(Table::Dictionaries, &new.id.to_be_bytes(), &new.bytes)
                    .write(self.out)?;
            }
            let held = self.held.get(&number).map_or(0, |&held| held.min(len.into()) as u32);
            let listing = Listing { len: held, ..Listing::of(segment) };
            Frame::Row(Table::Segments, &listing.key(), &listing.value()).write(self.out)?;
            self.sent.insert(number, held);
        }
        let sent = self.sent.entry(number).or_default();
        while *sent < offset + stored_len {
            self.scratch.resize(FRAME_BYTES.min(len - *sent) as usize, 0);
            if segment.read_stored(&mut self.scratch, *sent).is_err() {
                return Ok(false);
            }
            Frame::Bytes(number, &self.scratch).write(self.out)?;
            *sent += self.scratch.len() as u32;
        }
        Ok(true)
    }
}
