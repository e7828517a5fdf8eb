//! Each value is compressed alone, so that reading one costs no other. What values have in common
//! goes in a dictionary, which is trained on those written before.

use std::cell::RefCell;
use std::sync::Arc;

use aws_lc_rs::digest;
use zstd::bulk::Compressor;
use zstd::zstd_safe::{self, CParameter, DCtx, DDict};

/// Level 1 is a little faster, but finds much less in a large dictionary.
const LEVEL: i32 = 3;

/// A shorter value is stored as it is.
const LEAST_PACKED_BYTES: usize = 128;

/// Among this many random bytes about 101 differ, give or take 4. In text and protobuf, far fewer do.
const PROBED_BYTES: usize = 128;
const DISTINCT_IF_RANDOM: usize = 86;

const DICTIONARY_BYTES: usize = 256 << 10;
const SAMPLE_BYTES: usize = 16 << 10;
const ALL_SAMPLES_BYTES: usize = 4 << 20;

/// How much is compressed between two trainings. The period grows from the first to the longest.
const FIRST_PERIOD_BYTES: usize = 1 << 20;
const LONGEST_PERIOD_BYTES: usize = 1 << 30;
const PERIOD_GROWTH: usize = 8;

thread_local! {
    static UNPACKER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub(crate) struct Dictionary {
    /// From its bytes, so it is the same on every member. Never 0.
    pub id: u64,
    pub bytes: Vec<u8>,
    prepared: DDict<'static>,
}

impl Dictionary {
    /// `None` if zstd cannot use it.
    pub(crate) fn new(bytes: Vec<u8>) -> Option<Arc<Self>> {
        let hash = digest::digest(&digest::SHA256, &bytes);
        let id = u64::from_be_bytes(*hash.as_ref().first_chunk()?).max(1);
        Some(Arc::new(Self { id, prepared: DDict::try_create(&bytes)?, bytes }))
    }
}

/// False unless `packed` fills `out` exactly.
pub(super) fn unpack(packed: &[u8], dictionary: Option<&Dictionary>, out: &mut [u8]) -> bool {
    let unpacked = UNPACKER.with_borrow_mut(|context| match dictionary {
        Some(dictionary) => context.decompress_using_ddict(out, packed, &dictionary.prepared),
        None => context.decompress(out, packed),
    });
    unpacked == Ok(out.len())
}

pub(crate) struct Packer {
    dictionary: Option<Arc<Dictionary>>,
    /// Made when a value first needs it.
    compressor: Option<Compressor<'static>>,
    samples: Samples,
}

impl Packer {
    pub(crate) fn new(dictionary: Option<Arc<Dictionary>>) -> Self {
        let growth = if dictionary.is_some() { PERIOD_GROWTH } else { 1 };
        Self { dictionary, compressor: None, samples: Samples::over(FIRST_PERIOD_BYTES * growth) }
    }

    pub(crate) fn dictionary(&self) -> Option<&Arc<Dictionary>> {
        self.dictionary.as_ref()
    }

    /// Appends the value as it is, or else something shorter.
    pub(crate) fn pack(&mut self, value: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        if is_worth_packing(value) {
            self.samples.offer(value);
            out.resize(start + zstd_safe::compress_bound(value.len()), 0);
            match self.compress(value, &mut out[start..]) {
                Some(len) if len < value.len() - value.len() / 16 => {
                    return out.truncate(start + len);
                }
                _ => out.truncate(start),
            }
        }
        out.extend_from_slice(value);
    }

    fn compress(&mut self, value: &[u8], out: &mut [u8]) -> Option<usize> {
        if self.compressor.is_none() {
            let dictionary = self.dictionary.as_ref().map_or(&[][..], |it| &it.bytes);
            let mut compressor = Compressor::with_dictionary(LEVEL, dictionary).ok()?;
            // The index knows both.
            compressor.set_parameter(CParameter::DictIdFlag(false)).ok()?;
            compressor.set_parameter(CParameter::ContentSizeFlag(false)).ok()?;
            self.compressor = Some(compressor);
        }
        self.compressor.as_mut()?.compress_to_buffer(value, out).ok()
    }

    /// In place of `pack`, when there is no time. Gives about how much that would have saved.
    pub(crate) fn copy(value: &[u8], out: &mut Vec<u8>) -> usize {
        out.extend_from_slice(value);
        if is_worth_packing(value) { value.len() / 4 * 3 } else { 0 }
    }

    pub(crate) fn is_due_for_training(&self) -> bool {
        self.samples.seen >= self.samples.period
    }

    /// Keeps the old dictionary if the samples are too few for a new one.
    pub(crate) fn train(&mut self) {
        let next = Samples::over((self.samples.period * PERIOD_GROWTH).min(LONGEST_PERIOD_BYTES));
        let Samples { bytes, lens, .. } = std::mem::replace(&mut self.samples, next);
        let trained =
            zstd::dict::from_continuous(&bytes, &lens, DICTIONARY_BYTES.min(bytes.len() / 16));
        if let Some(dictionary) = trained.ok().and_then(Dictionary::new) {
            (self.dictionary, self.compressor) = (Some(dictionary), None);
        }
    }
}

fn is_worth_packing(value: &[u8]) -> bool {
    value.len() >= LEAST_PACKED_BYTES && !looks_random(value)
}

/// As encrypted and compressed values do.
fn looks_random(value: &[u8]) -> bool {
    let mut is_seen = [false; 256];
    let probed = value.iter().step_by(value.len() / PROBED_BYTES).take(PROBED_BYTES);
    probed.for_each(|&byte| is_seen[usize::from(byte)] = true);
    is_seen.into_iter().filter(|&is_seen| is_seen).count() >= DISTINCT_IF_RANDOM
}

/// Spread evenly over the bytes of one period.
struct Samples {
    period: usize,
    seen: usize,
    bytes: Vec<u8>,
    lens: Vec<usize>,
}

impl Samples {
    fn over(period: usize) -> Self {
        Self { period, seen: 0, bytes: Vec::new(), lens: Vec::new() }
    }

    fn offer(&mut self, value: &[u8]) {
        let one_in = self.period.div_ceil(ALL_SAMPLES_BYTES);
        for part in value.chunks(SAMPLE_BYTES) {
            self.seen += part.len();
            if self.bytes.len() < (self.seen / one_in).min(ALL_SAMPLES_BYTES) {
                self.bytes.extend_from_slice(part);
                self.lens.push(part.len());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus as Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn packed(packer: &mut Packer, value: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        packer.pack(value, &mut packed);
        if packed.len() < value.len() {
            let mut out = vec![0; value.len()];
            assert!(unpack(&packed, packer.dictionary.as_deref(), &mut out) && out == value);
            assert!(!unpack(&packed, packer.dictionary.as_deref(), &mut out[1..]));
        }
        packed
    }

    #[test]
    fn random_and_short_values_are_stored_as_they_are_without_an_attempt() {
        let (mut rng, mut packer) = (Rng::seed_from_u64(1), Packer::new(None));
        for len in [1, 127, 128, 256, 15_000] {
            let value: Vec<u8> = (0..len).map(|_| rng.random()).collect();
            assert_eq!(packed(&mut packer, &value), value);
        }
        assert!(packer.compressor.is_none());
    }

    #[test]
    fn a_dictionary_takes_out_what_values_have_in_common() {
        let (mut rng, mut packer) = (Rng::seed_from_u64(1), Packer::new(None));
        let common: Vec<u8> = (0..2000).map(|_| rng.random_range(b'a'..=b'z')).collect();
        let mut value = || [&rng.random::<[u8; 16]>()[..], &common].concat();
        while !packer.is_due_for_training() {
            assert!(packed(&mut packer, &value()).len() > 1000);
        }
        packer.train();
        let len = packed(&mut packer, &value()).len();
        assert!(len < 200, "{len}");
        assert!(!packer.is_due_for_training());
    }
}
