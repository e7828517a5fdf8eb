//! Random histories, with trimming and restarts at random points, against the model.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use quorate_proto::etcdserverpb::compare::TargetUnion;

use super::model::Model;
use super::*;

fn key() -> impl Strategy<Value = Bytes> {
    prop_oneof![0..4, 0..40].prop_map(|number| bytes(&format!("k{number:02}")))
}

fn range_end() -> impl Strategy<Value = Bytes> {
    prop_oneof![2 => Just(Bytes::new()), 1 => Just(bytes("\0")), 2 => key()]
}

fn value() -> impl Strategy<Value = Bytes> {
    select(vec![bytes(""), bytes("x"), bytes("y"), bytes(&"long".repeat(40))])
}

fn lease() -> impl Strategy<Value = i64> {
    select(vec![-1, 1, 300])
}

fn mostly_zero(otherwise: impl Strategy<Value = i64>) -> impl Strategy<Value = i64> {
    prop_oneof![5 => Just(0), 1 => otherwise]
}

fn range_request() -> impl Strategy<Value = RangeRequest> {
    let shape = (-1..5i64, 0..3, prop_oneof![Just(0), 0..5], weighted(0.2), weighted(0.1));
    let filters = [(); 4].map(|()| mostly_zero(-1..40i64));
    (key(), range_end(), mostly_zero(-2..40i64), shape, filters).prop_map(
        |(key, range_end, revision, shape, filters)| RangeRequest {
            key,
            range_end,
            revision,
            limit: shape.0,
            sort_order: shape.1,
            sort_target: shape.2,
            keys_only: shape.3,
            count_only: shape.4,
            min_mod_revision: filters[0],
            max_mod_revision: filters[1],
            min_create_revision: filters[2],
            max_create_revision: filters[3],
            serializable: false,
        },
    )
}

fn put_request() -> impl Strategy<Value = PutRequest> {
    let lease = prop_oneof![2 => Just(0), 1 => lease()];
    (key(), value(), lease, weighted(0.5), weighted(0.1), weighted(0.1)).prop_map(
        |(key, value, lease, prev_kv, ignore_value, ignore_lease)| PutRequest {
            key,
            value: if ignore_value { Bytes::new() } else { value },
            lease: if ignore_lease { 0 } else { lease },
            prev_kv,
            ignore_value,
            ignore_lease,
        },
    )
}

fn compare() -> impl Strategy<Value = Compare> {
    let operand = prop_oneof![
        (0..3i64).prop_map(|it| (0, TargetUnion::Version(it))),
        (0..20i64).prop_map(|it| (1, TargetUnion::CreateRevision(it))),
        (0..20i64).prop_map(|it| (2, TargetUnion::ModRevision(it))),
        value().prop_map(|it| (3, TargetUnion::Value(it))),
        (0..2i64).prop_map(|it| (4, TargetUnion::Lease(it))),
    ];
    (key(), range_end(), 0..4, operand).prop_map(|(key, range_end, result, (target, operand))| {
        Compare { key, range_end, result, target, target_union: Some(operand) }
    })
}

/// Its txns may write a key twice, as some that etcd logs do.
fn key_operation() -> impl Strategy<Value = Operation> {
    let delete = (key(), prop_oneof![3 => Just(Bytes::new()), 1 => range_end()], any::<bool>())
        .prop_map(|(key, range_end, prev_kv)| DeleteRangeRequest { key, range_end, prev_kv });
    let simple = prop_oneof![
        7 => put_request().prop_map(Operation::Put),
        2 => delete.prop_map(Operation::DeleteRange),
        1 => range_request().prop_map(Operation::Range),
    ];
    simple.prop_recursive(2, 8, 3, |inner| {
        let ops = || vec(inner.clone(), 0..4).prop_map(branch);
        (vec(compare(), 0..3), ops(), ops()).prop_map(|(compare, success, failure)| {
            Operation::Txn(TxnRequest { compare, success, failure })
        })
    })
}

#[derive(Clone, Debug)]
enum Action {
    Apply(Operation),
    /// The numbers count back from the current revision.
    Read(RangeRequest, i64),
    Compact(i64),
    Trim(usize),
    Restart,
    HoldView,
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        20 => key_operation().prop_map(Action::Apply),
        2 => lease().prop_map(|id| Action::Apply(grant(id, 60))),
        1 => lease().prop_map(|id| Action::Apply(revoke(id))),
        8 => (range_request(), -1..6i64).prop_map(|(request, age)| Action::Read(request, age)),
        2 => (-1..8i64).prop_map(Action::Compact),
        2 => (1..12usize).prop_map(Action::Trim),
        1 => Just(Action::Restart),
        1 => Just(Action::HoldView),
    ]
}

fn assert_matches(view: &View, model: &Model) {
    assert_eq!((view.revision(), view.compact_revision()), (model.revision(), model.compacted));
    assert_eq!(view.key_count(), model.live(b"", b"\0").len());
    assert!(
        view.retained_records(no_pause).map(key_value).eq(model.retained().into_iter().cloned())
    );

    let first = view.history_floor() + 1;
    let events = || model.events.iter().filter(|event| event.mod_revision >= first).cloned();
    assert!(view.events_from(first).map(key_value).eq(events()));
    for key in [b"k00", b"k07"] {
        let expected = events().filter(|event| event.key == key[..]);
        assert!(view.key_events_from(key, first).map(key_value).eq(expected));
    }
    for event in view.events_from(first) {
        let expected = model.live_at(event.key(), b"", event.mod_revision() - 1).pop();
        assert_eq!(view.previous(event).map(key_value), expected);
    }

    assert!(view.leases().map(|lease| &lease.id).eq(&model.leases));
    for &id in &model.leases {
        let attached = model.live(b"", b"\0").into_iter().filter(|kv| kv.lease == id);
        assert!(attached.map(|kv| kv.key).eq(view.lease_keys(id)));
    }
}

fn hashes(view: &View) -> Vec<RpcResult<KvHash>> {
    let oldest = view.compact_revision();
    [0, oldest, oldest + 1, oldest + 4].map(|revision| view.hash_kv(revision, no_pause)).into()
}

proptest! {
    #![proptest_config(seeded(100))]

    /// The follower wants no results, trims at once and never restarts.
    #[test]
    fn every_history_agrees_with_the_model(actions in vec(action(), 1..150)) {
        let (mut node, mut follower, mut model) = (Node::new(), Node::new(), Model::new());
        let mut held = Vec::new();
        for action in actions {
            let op = match action {
                Action::Apply(op) => op,
                Action::Compact(age) => compact(model.revision() - age),
                Action::Read(request, age) => {
                    Operation::Range(RangeRequest { revision: model.revision() - age, ..request })
                }
                Action::Trim(budget) => {
                    node.state.trim(budget);
                    continue;
                }
                Action::Restart => {
                    node.restart();
                    assert_matches(node.view(), &model);
                    continue;
                }
                Action::HoldView => {
                    held.push((node.view().clone(), model.clone(), hashes(follower.view())));
                    continue;
                }
            };
            assert_eq!(node.run(op.clone()).map(|it| encode(it).to_vec()), model.apply(&op), "{op:?}");
            drop(follower.request(RequestHeader::default(), op, false));
            follower.finish_trimming();
        }

        let rows = rows_of(node.view());
        assert_eq!(rows, rows_of(follower.view()));
        assert_matches(node.view(), &model);
        node.finish_trimming();
        node.checkpoint();
        assert_eq!(node.store, rows);
        assert_eq!(node.view().retained_bytes(), load(&rows).unwrap().view().retained_bytes());
        for (view, model, expected_hashes) in held {
            assert_matches(&view, &model);
            assert_eq!(hashes(&view), expected_hashes);
        }
    }

    #[test]
    fn a_damaged_entry_is_applied_or_fatal(
        op in key_operation(),
        damage in vec((any::<Index>(), any::<u8>()), 1..4),
        kind in select(vec![EntryType::EntryNormal, EntryType::EntryNormal, EntryType::EntryConfChange]),
    ) {
        let mut node = Node::new();
        node.ok([grant(1, 60), put("k00", "x"), leased_put("k01", "y", 1)]);
        let rows = rows_of(node.view());
        let mut data = InternalRaftRequest { header: None, id: 9, operation: Some(op) }.encode_to_vec();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut data) = byte);
        match node.apply(kind, data, true) {
            Ok(applied) => drop(applied.result.map(encode)),
            Err(_) => assert_eq!(rows_of(node.view()), rows),
        }
        let rows = rows_of(node.view());
        node.restart();
        assert_eq!(rows_of(node.view()), rows);
    }

    #[test]
    fn damaged_rows_are_refused_or_give_a_working_state(
        damage in vec((any::<Index>(), any::<bool>(), any::<Index>(), any::<u8>()), 1..3),
    ) {
        let mut node = cluster::founded();
        node.ok([grant(1, 60), put("a", "x"), leased_put("b", "y", 1), compact(2)]);
        node.ok([put("a", "z"), delete("a", ""), leased_put("a", "", 1)]);
        let mut rows = Vec::from_iter(rows_of(node.view()));
        for (row, is_in_key, at, byte) in damage {
            let ((_, key), value) = row.get_mut(&mut rows);
            *at.get_mut(if is_in_key { key } else { value }) = byte;
        }
        let Ok(state) = load(&Rows::from_iter(rows)) else { return Ok(()) };
        node.state = state;
        node.state.set_applied(1, 1);
        read(node.view(), &RangeRequest { keys_only: true, ..range("\0", "\0") }).unwrap();
        drop(node.run(revoke(1)));
        node.ok([delete("\0", "\0"), put("a", "new")]);
        node.ok([compact(node.view().revision())]);
        node.finish_trimming();
        assert_eq!(node.value("a").as_deref(), Some("new"));
    }
}
