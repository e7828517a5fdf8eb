//! Rows that come from a damaged or hostile snapshot.

use proptest::prelude::*;

use super::*;
use crate::mutations;

fn good_rows() -> Rows {
    let mut node = Node::new();
    node.ok([grant(7, 60), put("a", "1"), leased_put("b", "2", 7), put("a", "3"), compact(3)]);
    node.ok([txn([delete("a", ""), put("c", "4")]), put("a", "5")]);
    rows_of(node.view())
}

fn damaged_rows() -> impl Strategy<Value = Rows> {
    prop::sample::select(Vec::from_iter(good_rows())).prop_flat_map(|((bucket, key), value)| {
        let row = prop_oneof![
            (mutations::of(&[&key[..]].map(<[u8]>::to_vec)), Just(value.clone())),
            (Just(key), mutations::of(&[value])),
        ];
        row.prop_map(move |(key, value)| {
            let mut rows = good_rows();
            rows.insert((bucket, key), value);
            rows
        })
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_row_causes_a_panic_as_it_is_loaded_or_later(rows in damaged_rows()) {
        if let Ok(mut state) = load(&rows) {
            for revision in 0..8 {
                let _ = read(state.view(), &RangeRequest { revision, ..range("\0", "\0") });
                let _ = state.view().hash_kv(revision, no_pause);
            }
            while state.trim(100) {}
            prop_assert!(load(&rows_of(state.view())).is_ok());
        }
    }
}
