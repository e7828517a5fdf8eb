use proptest::prelude::*;
use quorate_proto::Code;
use quorate_proto::etcdserverpb::range_request::SortOrder;

use super::*;

fn refusal(ops: impl IntoIterator<Item = Operation>) -> Option<RpcError> {
    check::txn(&txn_request(ops), 4).err()
}

#[test]
fn malformed_operations_are_refused_at_any_depth() {
    let odd_put = |value, lease| {
        let (key, value) = (bytes("a"), bytes(value));
        let (ignore_value, ignore_lease) = (true, true);
        Operation::Put(PutRequest { key, value, lease, ignore_value, ignore_lease, prev_kv: false })
    };
    let odd_range = |sort_order, sort_target| {
        Operation::Range(RangeRequest { sort_order, sort_target, ..range("a", "") })
    };
    let odd_txn =
        |compare, failure| Operation::Txn(TxnRequest { compare, failure, success: vec![] });
    for (op, expected) in [
        (put("", "v"), error::EMPTY_KEY),
        (delete("", "z"), error::EMPTY_KEY),
        (get_at("", 0), error::EMPTY_KEY),
        (odd_txn(vec![Compare::default()], vec![]), error::EMPTY_KEY),
        (odd_txn(vec![], vec![RequestOp::default()]), error::KEY_NOT_FOUND),
        (odd_put("v", 0), error::VALUE_PROVIDED),
        (odd_put("", 1), error::LEASE_PROVIDED),
        (odd_range(3, 0), error::INVALID_SORT_OPTION),
        (odd_range(0, 5), error::INVALID_SORT_OPTION),
    ] {
        assert_eq!(refusal([txn([op])]), Some(expected));
    }
}

#[test]
fn nested_txns_share_the_limit_on_operations() {
    let reads = |count| vec![get_at("a", 0); count];
    assert_eq!(refusal(reads(4)), None);
    assert_eq!(refusal(reads(5)), Some(error::TOO_MANY_OPS));
    assert_eq!(refusal([txn(reads(2)), txn(reads(2))]), None);
    assert_eq!(refusal([txn(reads(2)), txn(reads(3))]), Some(error::TOO_MANY_OPS));
}

#[test]
fn a_key_is_written_once_on_any_path() {
    let put_a = || put("cfg/a", "v");
    let either = |success, failure| {
        Operation::Txn(TxnRequest { failure: branch([failure]), ..txn_request([success]) })
    };
    for (ops, is_duplicate) in [
        (vec![put_a(), put_a()], true),
        (vec![put_a(), delete("cfg/a", "")], true),
        (vec![delete("cfg/", "\0"), put_a()], true),
        (vec![txn([put_a()]), put_a()], true),
        (vec![txn([put_a(), put_a()])], true),
        (vec![put_a(), txn([delete("cfg/", "cfg0")])], true),
        (vec![txn([delete("cfg/", "cfg0")]), txn([put_a()])], true),
        (vec![txn([put_a()]), txn([delete("cfg/", "cfg0")])], false),
        (vec![either(put_a(), put_a())], false),
        (vec![either(delete("cfg/a", ""), put_a())], false),
        (vec![delete("a", "cfg/a"), delete("a", "b"), put_a()], false),
    ] {
        assert_eq!(refusal(ops.clone()), is_duplicate.then_some(error::DUPLICATE_KEY), "{ops:?}");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_put_is_a_duplicate_exactly_if_one_of_the_deletes_covers_it(
        deletes in prop::collection::vec((1..9u8, prop::option::weighted(0.7, 0..9u8)), 1..5),
        key in 1..9u8,
    ) {
        let text = |byte: u8| char::from(byte).to_string();
        let deletes = deletes.iter().map(|(key, end)| (text(*key), end.map(text).unwrap_or_default()));
        let is_covered = deletes.clone().any(|(start, end)| {
            KeyRange::new(bytes(&start), bytes(&end)).contains(&[key])
        });
        let ops = deletes.map(|(start, end)| delete(&start, &end)).chain([put(&text(key), "v")]);
        assert_eq!(check::txn(&txn_request(ops), 128).is_err(), is_covered);
    }
}

#[test]
fn only_flat_ranges_skip_the_log() {
    let local = Operation::Range(RangeRequest { serializable: true, ..range("a", "") });
    for (ops, expected) in [
        (vec![local.clone()], (true, true)),
        (vec![local.clone(), get_at("a", 0)], (true, false)),
        (vec![txn([local])], (false, false)),
        (vec![delete("a", "")], (false, false)),
    ] {
        let txn = txn_request(ops);
        assert_eq!((check::is_read_only(&txn), check::is_serializable(&txn)), expected);
    }
}

#[test]
fn a_stream_takes_no_order_and_no_filter() {
    let code = |request| check::range_stream(&request).err().map(|refusal| refusal.code);
    let ordered = |order: SortOrder| RangeRequest { sort_order: order.into(), ..range("a", "z") };
    assert_eq!(code(ordered(SortOrder::Ascend)), None);
    assert_eq!(code(ordered(SortOrder::Descend)), Some(Code::Unimplemented));
    let filtered = RangeRequest { min_mod_revision: 1, ..range("a", "z") };
    assert_eq!(code(filtered), Some(Code::Unimplemented));
}
