//! Counts the busiest of any number of names, in a fixed number of slots.
//!
//! A name's hash picks a set of slots. A name that is not there wears down the lightest one that
//! is, and takes its slot when nothing is left of it. So names that come often stay, rare ones pass
//! through, and no count is ever too high.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::Load;

const SLOTS_IN_A_SET: usize = 8;

/// A longer name is counted alone, but reported by its beginning.
pub(super) const MAX_NAME_BYTES: usize = 256;

/// So many bytes, or so much time, weigh as much as a request.
const BYTES_OF_A_REQUEST: u64 = 4096;
const NANOS_OF_A_REQUEST: u64 = 16_000_000;

/// A name outlasts so many light strangers. Otherwise a stream of different keys would rewrite a
/// slot for every request, which cost small reads 4% of their CPU.
const HEAD_START: u32 = 8;

/// What a search reads, in one line of the processor's cache.
#[derive(Clone, Default)]
#[repr(align(64))]
struct Set {
    marks: [u32; SLOTS_IN_A_SET],
    /// Zero for a free slot.
    weights: [u32; SLOTS_IN_A_SET],
}

#[derive(Clone, Default)]
struct Slot {
    name: Vec<u8>,
    load: Load,
}

pub(super) struct Table<const SLOTS: usize> {
    hasher: RandomState,
    sets: Box<[Set]>,
    slots: Box<[Slot]>,
}

impl<const SLOTS: usize> Default for Table<SLOTS> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            sets: vec![Set::default(); SLOTS / SLOTS_IN_A_SET].into(),
            slots: vec![Slot::default(); SLOTS].into(),
        }
    }
}

impl<const SLOTS: usize> Table<SLOTS> {
    pub(super) fn add(&mut self, name: &[u8], load: Load) {
        let hash = self.hasher.hash_one(name);
        let (number, mark) = (hash as usize % (SLOTS / SLOTS_IN_A_SET), (hash >> 32) as u32 | 1);
        let (set, slots) = (&mut self.sets[number], &mut self.slots[number * SLOTS_IN_A_SET..]);
        let weight = 1 + load.bytes / BYTES_OF_A_REQUEST + load.nanos / NANOS_OF_A_REQUEST;
        let weight = u32::try_from(weight).unwrap_or(u32::MAX);
        if let Some(place) = set.marks.iter().position(|it| *it == mark) {
            set.weights[place] = set.weights[place].max(HEAD_START).saturating_add(weight);
            return slots[place].load += load;
        }
        let lightest = (0..SLOTS_IN_A_SET).min_by_key(|place| set.weights[*place]).unwrap_or(0);
        if set.weights[lightest] > weight {
            return set.weights[lightest] -= weight;
        }
        (set.marks[lightest], set.weights[lightest]) = (mark, weight.max(HEAD_START));
        let slot = &mut slots[lightest];
        slot.name.clear();
        slot.name.extend_from_slice(&name[..name.len().min(MAX_NAME_BYTES)]);
        slot.load = load;
    }

    /// Shows what it has counted, and forgets that.
    pub(super) fn drain(&mut self, mut visit: impl FnMut(&[u8], Load)) {
        let weights = self.sets.iter_mut().flat_map(|set| std::mem::take(set).weights);
        for (_, slot) in weights.zip(&self.slots).filter(|(weight, _)| *weight > 0) {
            visit(&slot.name, slot.load);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    const ONE: Load = Load { requests: 1, bytes: 100, nanos: 1000 };

    fn drained(table: &mut Table<1024>) -> HashMap<Vec<u8>, Load> {
        let mut counts = HashMap::new();
        table.drain(|name, load| _ = counts.insert(name.to_vec(), load));
        counts
    }

    #[test]
    fn a_few_names_are_counted_exactly_and_then_forgotten() {
        let mut table = Table::default();
        (0..800_u32).for_each(|number| table.add(&(number % 8).to_be_bytes(), ONE));
        let counts = drained(&mut table);
        assert_eq!(counts.values().map(|load| load.requests).collect::<Vec<_>>(), [100; 8]);
        assert!(drained(&mut table).is_empty());
    }

    #[test]
    fn a_hot_name_and_a_heavy_one_are_found_among_very_many_though_they_come_late() {
        let mut table = Table::default();
        for number in 0..300_000_u32 {
            table.add(&number.to_be_bytes(), ONE);
            if number >= 100_000 && number % 200 == 0 {
                table.add(b"hot", ONE);
            }
            if number == 150_000 {
                table.add(b"heavy", Load { bytes: 1 << 20, ..ONE });
            }
        }
        let counts = drained(&mut table);
        assert!((900..=1000).contains(&counts[&b"hot"[..]].requests));
        assert_eq!(counts[&b"heavy"[..]].bytes, 1 << 20);
    }
}
