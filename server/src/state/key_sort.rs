//! Sorts records by key, a few bytes at a time. Comparing whole keys would miss the processor's
//! cache at each comparison, and take most of a restart.

use super::Record;

/// A digit holds this many bytes of a key, and then how many of them the key has.
const DIGIT_BYTES: usize = 7;
const TOUCHED_AT_ONCE: usize = 32;

/// Records of one key stay in the order in which they were given.
pub(super) fn sorted_by_key(records: &[Record]) -> Vec<&Record> {
    let mut order: Vec<(u64, usize)> = (0..records.len()).map(|at| (0, at)).collect();
    let mut unsorted = vec![(0..order.len(), 0)];
    while let Some((run, depth)) = unsorted.pop() {
        let (mut start, run) = (run.start, &mut order[run]);
        run.iter_mut().for_each(|(own, at)| *own = digit(&records[*at].key()[depth..]));
        run.sort_unstable();
        for tied in run.chunk_by(|a, b| a.0 == b.0) {
            if tied.len() > 1 && tied[0].0 as u8 == DIGIT_BYTES as u8 {
                unsorted.push((start..start + tied.len(), depth + DIGIT_BYTES));
            }
            start += tied.len();
        }
    }
    order.into_iter().map(|(_, at)| &records[at]).collect()
}

/// The records of each key in turn, from the result of `sorted_by_key`.
pub(super) fn of_each_key<'a>(sorted: &'a [&'a Record]) -> impl Iterator<Item = &'a [&'a Record]> {
    let mut untouched = sorted.chunks(TOUCHED_AT_ONCE);
    let mut lead = 0;
    sorted.chunk_by(|a, b| a.key() == b.key()).inspect(move |records| {
        while lead < records.len() + TOUCHED_AT_ONCE
            && let Some(next) = untouched.next()
        {
            next.iter().for_each(|record| record.prefetch());
            lead += next.len();
        }
        lead -= records.len();
    })
}

fn digit(rest: &[u8]) -> u64 {
    let (mut digit, len) = ([0; 8], rest.len().min(DIGIT_BYTES));
    digit[..len].copy_from_slice(&rest[..len]);
    digit[DIGIT_BYTES] = len as u8;
    u64::from_be_bytes(digit)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::proptest;

    use super::*;
    use crate::state::RowKey;

    proptest! {
        #![proptest_config(crate::state::tests::seeded(64))]

        #[test]
        fn it_equals_a_stable_sort(keys in vec((0..16usize, vec(0..2u8, 0..4)), 0..200)) {
            let record = |((zeros, end), revision): ((usize, Vec<u8>), i64)| {
                Record::tombstone(RowKey::first_of(revision), &[vec![0; zeros], end].concat())
            };
            let records: Vec<_> = keys.into_iter().zip(1..).map(record).collect();
            let mut expected: Vec<_> = records.iter().collect();
            expected.sort_by_key(|record| record.key());
            assert_eq!(sorted_by_key(&records), expected);
            assert!(of_each_key(&expected).eq(expected.chunk_by(|a, b| a.key() == b.key())));
        }
    }
}
