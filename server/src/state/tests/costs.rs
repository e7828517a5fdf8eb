//! What is done on the spot, and what is left for another thread.

use std::cell::Cell;

use quorate_proto::etcdserverpb::Compare;
use quorate_proto::etcdserverpb::range_request::SortTarget;

use super::*;
use crate::state::{Effort, may_be_heavy};

const KEYS: usize = 5000;

fn filled() -> Node {
    let mut node = Node::new();
    (0..KEYS).for_each(|number| node.ok([put(&format!("n{number:04}"), "v")]));
    node
}

fn is_inline(node: &Node, request: RangeRequest) -> bool {
    matches!(node.view().range(&request).unwrap(), Body::Range(_))
}

#[test]
fn a_read_costs_what_it_touches() {
    let (mut node, all) = (filled(), range("n", "o"));
    let (page, revision) = (RangeRequest { limit: 500, ..all.clone() }, node.view().revision());
    assert!(!is_inline(&node, all.clone()));
    assert!(is_inline(&node, page.clone()));
    assert!(is_inline(&node, RangeRequest { count_only: true, ..all.clone() }));
    assert!(is_inline(&node, RangeRequest { min_mod_revision: 2, ..page.clone() }));
    assert!(!is_inline(&node, RangeRequest { min_mod_revision: revision, ..page.clone() }));
    assert!(!is_inline(
        &node,
        RangeRequest { sort_target: SortTarget::Mod.into(), sort_order: 1, ..page }
    ));

    (0..KEYS).for_each(|_| node.ok([put("other", "v")]));
    assert!(is_inline(&node, RangeRequest { revision, ..range("n0000", "n0100") }));
    node.ok([delete("n", "o")]);
    assert!(is_inline(&node, all.clone()));
    // It finds nothing, but passes every key that has been made since.
    assert!(!is_inline(&node, RangeRequest { revision: 1, ..all }));
}

#[test]
fn a_range_that_is_built_later_sees_its_own_place_in_its_txn() {
    let (mut node, all) = (filled(), || Operation::Range(range("n", "o")));
    let writes = txn([all(), put("n9", "new"), all(), delete("n0000", "n0010"), all()]);
    let Operation::Txn(request) = &writes else { panic!() };
    assert_eq!(node.view().most_unbuilt_ranges(request), 3);
    assert_eq!(
        node.view().most_unbuilt_ranges(&txn_request([Operation::Range(range("n0000", "n0100"))])),
        0
    );
    let outcome = node.run(writes).unwrap();
    assert_eq!(outcome.remainder().unbuilt_others, 3);

    node.ok([delete("n", "o"), compact(node.view().revision() + 1)]);
    node.finish_trimming();
    let sizes =
        reply::<TxnResponse>(outcome).responses.into_iter().filter_map(|op| match op.response? {
            response_op::Response::ResponseRange(range) => {
                Some((range.kvs.len(), range.count as usize))
            }
            _ => None,
        });
    assert_eq!(Vec::from_iter(sizes), [KEYS, KEYS + 1, KEYS - 9].map(|keys| (keys, keys)));
}

#[test]
fn building_stops_when_it_is_no_longer_wanted() {
    let mut node = filled();
    let mut outcome = node.run(txn([(); 20].map(|()| Operation::Range(range("n", "o"))))).unwrap();
    let asked = Cell::new(0);
    let is_wanted = || asked.replace(asked.get() + 1) < 2;
    let effort = Effort::as_long_as(&is_wanted);
    assert!(!outcome.build(&effort, &|| true));
    assert_eq!(outcome.remainder().unbuilt_others, 18);
}

#[test]
fn the_keys_of_a_txn_are_bounded_quickly_or_counted_exactly() {
    let mut node = filled();
    let old = RangeRequest { revision: node.view().revision(), ..range("n", "o") };
    node.ok([delete("n0000", "n0004"), put("other", "v")]);
    let read = || Operation::Range(old.clone());
    let nested = txn_request([read(), txn([read(), read()])]);
    assert_eq!(node.view().most_keys_of_txn(&nested, None), 3 * (KEYS + 1));
    assert_eq!(node.view().most_keys_of_txn(&nested, Some(&Effort::unlimited())), 3 * KEYS);
}

#[test]
fn a_write_is_heavy_by_its_compares_and_deletions() {
    let node = filled();
    let comparing = |times| {
        let compare = Compare { key: bytes("n"), range_end: bytes("o"), ..Compare::default() };
        Operation::Txn(TxnRequest { compare: vec![compare; times], ..txn_request([put("k", "v")]) })
    };
    for (operation, is_heavy) in [
        (comparing(1), false),
        (comparing(20), true),
        (txn([comparing(20)]), true),
        (delete("n0000", "n0100"), false),
        (delete("n", "o"), true),
        (txn([delete("n", "o")]), true),
        (txn([put("k", "v"), Operation::Range(range("n", "o"))]), false),
    ] {
        assert_eq!(node.view().is_heavy(&operation), is_heavy, "{operation:?}");
        assert!(may_be_heavy(&operation) || !is_heavy);
    }
}
