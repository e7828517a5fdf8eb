//! Keys and values that follow from a number, so that any reply can be checked without a record.

use std::sync::LazyLock;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::protobuf::{by_tag, put_bytes};

pub(crate) const PREFIX: &[u8] = b"/registry/bench/";
const DIGITS: usize = 10;
const KEY_BYTES: usize = PREFIX.len() + DIGITS;
/// A prime above every key count: stepping by it visits each key once, out of order.
const STRIDE: u128 = 2_654_435_761;
const VALUE_OFFSETS: u64 = 65_521;
pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;

pub(crate) static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; VALUE_OFFSETS as usize + MAX_VALUE_BYTES];
    StdRng::seed_from_u64(0).fill_bytes(&mut noise);
    noise
});

/// Keys numbered from 0, in key order, each with a value of its own.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub(crate) keys: u64,
    pub(crate) value_bytes: usize,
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
    pub(crate) fn bytes(self) -> u64 {
        self.keys * (KEY_BYTES + self.value_bytes) as u64
    }

    /// The number of the key that a load's `nth` request is for.
    pub(crate) fn scattered(self, nth: u64) -> u64 {
        (u128::from(nth) * STRIDE % u128::from(self.keys)) as u64
    }

    pub(crate) fn value(self, number: u64) -> &'static [u8] {
        &NOISE[(number % VALUE_OFFSETS) as usize..][..self.value_bytes]
    }

    pub(crate) fn encode_put(self, number: u64, out: &mut Vec<u8>) {
        put_bytes(out, 1, &key(number));
        put_bytes(out, 2, self.value(number));
    }

    /// Checks that an encoded `KeyValue` holds one of these keys with its value.
    pub(crate) fn check(self, key_value: &[u8]) -> Found {
        let [_, key, _, mod_revision, _, value] = by_tag(key_value);
        let digits = key.bytes.strip_prefix(PREFIX).expect("a key of the benchmark's");
        let number = digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
        assert!(value.bytes == self.value(number), "key {number} has a wrong value");
        Found { number, mod_revision: mod_revision.number }
    }
}
