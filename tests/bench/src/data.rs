//! Keys and values that follow from a number, so that any reply can be checked without a record.

use std::cell::RefCell;

use crate::corpus::Corpus;
use crate::noise;
use crate::protobuf::{by_tag, put_bytes, put_length};

pub(crate) const PREFIX: &[u8] = b"/registry/bench/";
const DIGITS: usize = 10;
pub(crate) const KEY_BYTES: usize = PREFIX.len() + DIGITS;
/// A prime above every key count: stepping by it visits each key once, out of order.
const STRIDE: u128 = 2_654_435_761;
pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;

/// Keys numbered from 0, in key order, each with a value of its own.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub(crate) keys: u64,
    pub(crate) values: Values,
}

#[derive(Clone, Copy)]
pub(crate) enum Values {
    /// This many bytes that do not compress.
    Random(usize),
    /// Objects end to end, cut off at this many bytes.
    Joined(&'static Corpus, usize),
    /// One object each, of whatever size.
    Whole(&'static Corpus),
}

/// What `Data::check` read from a `KeyValue`.
pub(crate) struct Found {
    pub(crate) number: u64,
    pub(crate) mod_revision: u64,
}

pub(crate) fn key(mut number: u64) -> [u8; KEY_BYTES] {
    let mut key = [0; KEY_BYTES];
    key[..PREFIX.len()].copy_from_slice(PREFIX);
    for digit in key[PREFIX.len()..].iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    key
}

impl Data {
    /// What quorate may take for one revision of each key, with its default cache.
    pub(crate) fn memory_bound(self) -> u64 {
        ((256 + 128) << 20) + self.keys * (200 + KEY_BYTES as u64)
    }

    pub(crate) fn bytes(self) -> u64 {
        (0..self.keys).map(|number| (KEY_BYTES + self.value_bytes(number)) as u64).sum()
    }

    /// The number of the key that a load's `nth` request is for.
    pub(crate) fn scattered(self, nth: u64) -> u64 {
        (u128::from(nth) * STRIDE % u128::from(self.keys)) as u64
    }

    pub(crate) fn value_bytes(self, number: u64) -> usize {
        match self.values {
            Values::Random(bytes) | Values::Joined(_, bytes) => bytes,
            Values::Whole(corpus) => corpus.variant_bytes(number),
        }
    }

    pub(crate) fn append_value(self, number: u64, out: &mut Vec<u8>) {
        let (start, end) = (out.len(), out.len() + self.value_bytes(number));
        match self.values {
            Values::Random(_) => {
                out.resize(end, 0);
                noise::scramble(&mut out[start..], number);
            }
            Values::Joined(corpus, _) | Values::Whole(corpus) => {
                let mut seed = number;
                while out.len() < end {
                    corpus.append_variant(seed, out);
                    seed += 1 << 40;
                }
                out.truncate(end);
            }
        }
    }

    pub(crate) fn encode_put(self, number: u64, out: &mut Vec<u8>) {
        put_bytes(out, 1, &key(number));
        put_length(out, 2, self.value_bytes(number));
        self.append_value(number, out);
    }

    /// Checks that an encoded `KeyValue` holds one of these keys with its value.
    pub(crate) fn check(self, key_value: &[u8]) -> Found {
        let [_, key, _, mod_revision, _, value] = by_tag(key_value);
        Found { number: self.check_pair(key.bytes, value.bytes), mod_revision: mod_revision.number }
    }

    /// Checks that `value` is that of `key`, and returns the key's number.
    pub(crate) fn check_pair(self, key: &[u8], value: &[u8]) -> u64 {
        thread_local!(static EXPECTED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let digits = key.strip_prefix(PREFIX).expect("a key of the benchmark's");
        let number = digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
        EXPECTED.with_borrow_mut(|expected| {
            expected.clear();
            self.append_value(number, expected);
            assert!(value == expected, "key {number} has a wrong value");
        });
        number
    }
}
