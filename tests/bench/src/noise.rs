//! Random bytes that follow from a seed, at about the cost of copying them.

use std::sync::LazyLock;

const OFFSETS: u64 = 1021;
const RUN_WORDS: usize = 2048;

/// From other seeds than the masks, or the two would cancel.
static WORDS: LazyLock<Vec<u64>> =
    LazyLock::new(|| (0..OFFSETS + RUN_WORDS as u64).map(|index| mix(!index)).collect());

/// SplitMix64's output function.
pub(crate) fn mix(seed: u64) -> u64 {
    let mut mixed = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

/// Each run has a mask of its own, so that no two share a string for a compressor to find.
pub(crate) fn scramble(bytes: &mut [u8], seed: u64) {
    let mut mask = seed;
    for run in bytes.chunks_mut(RUN_WORDS * 8) {
        mask = mix(mask);
        let (whole, rest) = run.as_chunks_mut::<8>();
        for (bytes, word) in whole.iter_mut().zip(&WORDS[(mask % OFFSETS) as usize..]) {
            *bytes = (word ^ mask).to_le_bytes();
        }
        rest.iter_mut().zip(mask.to_le_bytes()).for_each(|(byte, noise)| *byte = noise);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn values_share_no_string() {
        let mut values = vec![0; 200 * 1003];
        values.chunks_mut(1003).zip(0..).for_each(|(value, seed)| scramble(value, seed));
        assert_eq!(values.windows(6).collect::<HashSet<_>>().len(), values.len() - 5);
    }
}
