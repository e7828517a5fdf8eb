//! What a node knows of its keys without following a pointer to each.

use std::cmp::Ordering;
use std::ops::Range;

use super::{MAX_WIDTH, MIN_WIDTH};

/// Two nodes that have been merged are this wide at most, until they are split again.
const MOST_KEYS: usize = MAX_WIDTH + MIN_WIDTH - 1;

/// Enough for `/registry/leases/kube-node-lease/` and part of a name.
const KEPT_COMMON_BYTES: usize = 44;

/// A node's keys, in order.
pub(in crate::state) trait Keys<K: ?Sized> {
    fn count(&self) -> usize;
    fn key(&self, at: usize) -> &K;
}

pub(in crate::state) trait Guide<K: ?Sized>: Clone {
    fn of(keys: &impl Keys<K>) -> Self;

    /// All keys before the range are less than `key`, and all after it are greater.
    fn narrow(&self, keys: &impl Keys<K>, key: &K) -> Range<usize>;

    /// `keys` has the new one already.
    fn note_insertion(&mut self, _keys: &impl Keys<K>, _at: usize) {}

    fn note_removal(&mut self, _at: usize) {}
}

/// Takes no memory. It tries the last key first, since revisions are appended.
#[derive(Clone)]
pub(in crate::state) struct Unguided;

impl<K: Ord + ?Sized> Guide<K> for Unguided {
    fn of(_: &impl Keys<K>) -> Self {
        Self
    }

    fn narrow(&self, keys: &impl Keys<K>, key: &K) -> Range<usize> {
        let count = keys.count();
        if count > 0 && keys.key(count - 1) < key { count..count } else { 0..count }
    }
}

/// What all keys have in common, and the four bytes of each that follow. Each key that a search
/// reads is likely a miss of the processor's cache, and with these it seldom reads more than one.
#[derive(Clone)]
pub(in crate::state) struct Heads {
    common_len: u32,
    /// Only the start of a longer common part.
    common: [u8; KEPT_COMMON_BYTES],
    heads: [u32; MOST_KEYS],
}

impl Heads {
    /// A shorter key is padded with zeros, so keys with equal heads may still differ.
    fn head_of(&self, key: &[u8]) -> u32 {
        let rest = key.get(self.common_len as usize..).unwrap_or_default();
        let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        u32::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
    }

    /// How `key` compares with the common part, which `known` gives at the start of a key.
    fn compare_start<'a>(&self, key: &[u8], known: impl FnOnce() -> &'a [u8]) -> Ordering {
        let len = self.common_len as usize;
        key[..len.min(key.len())].cmp(self.common.get(..len).unwrap_or_else(|| &known()[..len]))
    }
}

impl Guide<[u8]> for Heads {
    fn of(keys: &impl Keys<[u8]>) -> Self {
        let mut guide =
            Self { common_len: 0, common: [0; KEPT_COMMON_BYTES], heads: [0; MOST_KEYS] };
        let Some(last) = keys.count().checked_sub(1) else { return guide };
        let pairs = keys.key(0).iter().zip(keys.key(last));
        guide.common_len = pairs.take_while(|(first, last)| first == last).count() as u32;
        guide.common.iter_mut().zip(keys.key(0)).for_each(|(kept, byte)| *kept = *byte);
        for at in 0..=last {
            guide.heads[at] = guide.head_of(keys.key(at));
        }
        guide
    }

    fn narrow(&self, keys: &impl Keys<[u8]>, key: &[u8]) -> Range<usize> {
        let count = keys.count();
        let Some(last) = count.checked_sub(1) else { return 0..0 };
        let (heads, head) = (&self.heads[..count], self.head_of(key));
        let start = heads.iter().filter(|it| **it < head).count();
        // Every key has the common part. This one is the likeliest to be read next.
        match self.compare_start(key, || keys.key(start.min(last))) {
            Ordering::Less => 0..0,
            Ordering::Equal => start..heads.iter().filter(|it| **it <= head).count(),
            Ordering::Greater => count..count,
        }
    }

    fn note_insertion(&mut self, keys: &impl Keys<[u8]>, at: usize) {
        let (count, key) = (keys.count(), keys.key(at));
        let neighbour = if at + 1 < count { Some(at + 1) } else { at.checked_sub(1) };
        if neighbour.is_some_and(|it| self.compare_start(key, || keys.key(it)).is_eq()) {
            self.heads.copy_within(at..count - 1, at + 1);
            self.heads[at] = self.head_of(key);
        } else {
            *self = Self::of(keys);
        }
    }

    fn note_removal(&mut self, at: usize) {
        self.heads.copy_within(at + 1.., at);
    }
}
