//! Sorts records by values that need not fit in memory together.

use super::{Effort, Record, Unreadable};

/// The excerpts that are compared at once take about this much.
const EXCERPTS_BYTES: usize = 16 << 20;
const LEAST_EXCERPT_BYTES: usize = 16;

const STEPS_TO_READ: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct ValueSort {
    pub limit: usize,
    pub is_descending: bool,
}

impl ValueSort {
    /// Ties are left in key order, whichever way the sort runs.
    pub(super) fn run(self, records: &mut Vec<Record>, effort: &Effort) -> Result<(), Unreadable> {
        let mut unsorted = Vec::from_iter(Some(0..records.len()));
        while let Some(run) = unsorted.pop() {
            if run.len() < 2 || run.start >= self.limit {
                continue;
            }
            let excerpt_bytes = LEAST_EXCERPT_BYTES.max(EXCERPTS_BYTES / run.len());
            let mut excerpts = excerpts(&records[run.clone()], excerpt_bytes, effort)?;
            if effort.has_run_out() {
                return Ok(());
            }
            excerpts.sort_unstable_by(|(a, of_a), (b, of_b)| {
                let ordering = if self.is_descending { b.cmp(a) } else { a.cmp(b) };
                ordering.then_with(|| of_a.key().cmp(of_b.key()))
            });
            let mut start = run.start;
            for tied in excerpts.chunk_by(|a, b| a.0 == b.0) {
                let may_differ_later = tied[0].0.len() == excerpt_bytes;
                unsorted.extend(may_differ_later.then_some(start..start + tied.len()));
                start += tied.len();
            }
            records.splice(run, excerpts.into_iter().map(|(_, record)| record));
        }
        records.truncate(self.limit);
        Ok(())
    }
}

/// Of each value, the bytes that follow what all of them begin with.
fn excerpts(
    records: &[Record],
    most_bytes: usize,
    effort: &Effort,
) -> Result<Vec<(Vec<u8>, Record)>, Unreadable> {
    let mut common = records[0].with_value(<[u8]>::to_vec)?;
    for record in records[1..].iter().take_while(|_| effort.spend(STEPS_TO_READ)) {
        let shared = |value: &[u8]| common.iter().zip(value).take_while(|(a, b)| a == b).count();
        common.truncate(record.with_value(shared)?);
        if common.is_empty() {
            break;
        }
    }
    let excerpt =
        |value: &[u8]| value[common.len()..value.len().min(common.len() + most_bytes)].into();
    let wanted =
        records.iter().take_while(|_| !effort.has_run_out() && effort.spend(STEPS_TO_READ));
    wanted.map(|record| Ok((record.with_value(excerpt)?, record.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use quorate_proto::mvccpb::KeyValue;

    use super::*;
    use crate::state::RowKey;

    #[test]
    fn values_that_differ_only_beyond_an_excerpt_are_told_apart() {
        let long = |first: u8, last: &[u8]| [&[first], &vec![7; 4 << 20][..], last].concat();
        let values = [long(2, b"b"), long(1, b"b"), long(2, b"a"), long(2, b""), long(2, b"a")];
        let sorted = |limit, is_descending| {
            let record = |(value, key): (&Vec<u8>, u8)| {
                let (key, value) = (vec![key].into(), value.clone().into());
                Record::new(RowKey::default(), KeyValue { key, value, ..KeyValue::default() })
            };
            let mut records = values.iter().zip(0..).map(record).collect();
            ValueSort { limit, is_descending }.run(&mut records, &Effort::unlimited()).unwrap();
            records.iter().map(|record| record.key()[0]).collect::<Vec<_>>()
        };
        assert_eq!(sorted(9, false), [1, 3, 2, 4, 0]);
        assert_eq!(sorted(4, true), [0, 2, 4, 3]);
    }
}
