//! The interval map and the pace, each alone.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::*;
use crate::replica::watch::Pace;
use crate::replica::watch::intervals::Intervals;
use crate::state::KeyRange;

proptest! {
    #[test]
    fn intervals_find_what_a_scan_finds(
        steps in prop::collection::vec(("[a-d]{1,2}", "[a-e]{1,2}|\0", "[a-e]{1,3}"), 0..120),
    ) {
        let (mut intervals, mut list) = (Intervals::default(), Vec::<(KeyRange, usize)>::new());
        for (step, (start, end, key)) in steps.into_iter().enumerate() {
            let range = KeyRange::new(bytes(&start), bytes(&end));
            match list.iter().position(|(known, _)| *known == range) {
                Some(at) => prop_assert_eq!(intervals.remove(&range), Some(list.remove(at).1)),
                None => {
                    prop_assert_eq!(intervals.get_mut(&range), None);
                    intervals.insert(range.clone(), step);
                    list.push((range, step));
                }
            }
            let mut found = Vec::new();
            intervals.for_each_containing(key.as_bytes(), |_, value| found.push(*value));
            found.sort_unstable();
            prop_assert_eq!(intervals.has_one_containing(key.as_bytes()), !found.is_empty());
            let scanned = list.iter().filter(|(range, _)| range.contains(key.as_bytes()));
            prop_assert_eq!(found, scanned.map(|(_, value)| *value).collect::<Vec<_>>());
        }
        prop_assert_eq!(std::iter::from_fn(|| intervals.pop()).count(), list.len());
    }
}

#[test]
fn only_sustained_fan_out_is_held_back() {
    let start = Instant::now();
    let mut pace = Pace { busy_until: start };
    assert_eq!(pace.hold_until(500, start), None, "a lone write");
    let holds: Vec<_> = (0..4).map(|_| pace.hold_until(500, start)).collect();
    assert!(holds[3].is_some() && holds.is_sorted(), "{holds:?}");
    assert_eq!(pace.hold_until(0, start), None, "holding would save nothing");

    let later = start + Duration::from_secs(1);
    assert_eq!(pace.hold_until(500, later), None, "after a rest");
    assert!(pace.hold_until(usize::MAX, later).unwrap() <= later + Duration::from_millis(50));
}
