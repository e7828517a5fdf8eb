//! Damaged copies of good input, for the tests that `scripts/fuzz` runs.

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// One of `samples` after a few edits. Each replaces a stretch with nothing, with random bytes, or
/// with a piece of a sample.
pub(crate) fn of<S: AsRef<[u8]>>(samples: &[S]) -> impl Strategy<Value = Vec<u8>> + use<S> {
    let samples: Vec<Vec<u8>> = samples.iter().map(|sample| sample.as_ref().into()).collect();
    let piece =
        (select(samples.clone()), any::<Index>(), 0..24usize).prop_map(|(sample, start, len)| {
            sample.iter().copied().skip(start.index(sample.len() + 1)).take(len).collect()
        });
    let byte = prop_oneof![any::<u8>(), 0..128u8, select(&b"\0\x7f\x80\xff09"[..])];
    let insertion = prop_oneof![piece, prop::collection::vec(byte, 0..4)];
    let edits = prop::collection::vec((any::<Index>(), 0..4usize, insertion), 1..4);
    (select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (start, len, insertion) in edits {
            let start = start.index(bytes.len() + 1);
            bytes.splice(start..(start + len).min(bytes.len()), insertion);
        }
        bytes
    })
}

pub(crate) fn of_text(samples: &[&'static str]) -> impl Strategy<Value = String> + use<> {
    of(samples).prop_map(|bytes| String::from_utf8_lossy(&bytes).into())
}
