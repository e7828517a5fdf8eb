use proptest::prelude::*;
use quorate_proto::NestedTxn;
use quorate_proto::etcdserverpb::request_op::Request;

use super::super::spans::{Spans, is_well_formed};
use super::*;

const DENIED: Result<(), RpcError> = Err(error::PERMISSION_DENIED);
const FOREIGN_LEASE: i64 = 7;
const READ_ONLY_LEASE: i64 = 8;

/// `ann` may read `r`, write `w` and do both to `b`. One lease holds `secret`, the other `r`.
fn fixture(cluster_version: &str) -> Fixture {
    let grants = [(Type::Read, "r", ""), (Type::Write, "w", ""), (Type::Readwrite, "b", "")];
    let mut fixture = Fixture::granting(cluster_version, &grants);
    for (lease, key) in [(FOREIGN_LEASE, "secret"), (READ_ONLY_LEASE, "r")] {
        fixture.must(Operation::LeaseGrant(pb::LeaseGrantRequest { id: lease, ttl: 60 }));
        fixture.must(Operation::Put(put(key, lease, false)));
    }
    fixture
}

fn put(key: &str, lease: i64, prev_kv: bool) -> pb::PutRequest {
    pb::PutRequest { key: bytes(key), lease, prev_kv, ..Default::default() }
}

fn delete(key: &str, range_end: &str, prev_kv: bool) -> pb::DeleteRangeRequest {
    pb::DeleteRangeRequest { key: bytes(key), range_end: bytes(range_end), prev_kv }
}

fn get(key: &str) -> Request {
    Request::RequestRange(pb::RangeRequest { key: bytes(key), ..Default::default() })
}

fn txn(success: Request) -> pb::TxnRequest {
    pb::TxnRequest { success: vec![pb::RequestOp { request: Some(success) }], ..Default::default() }
}

fn otherwise(failure: Request) -> pb::TxnRequest {
    pb::TxnRequest { failure: txn(failure).success, ..Default::default() }
}

fn nested(inner: pb::TxnRequest) -> pb::TxnRequest {
    txn(Request::RequestTxn(NestedTxn(inner)))
}

fn comparing(key: &str, range_end: &str) -> pb::TxnRequest {
    let compare =
        pb::Compare { key: bytes(key), range_end: bytes(range_end), ..Default::default() };
    pb::TxnRequest { compare: vec![compare], ..Default::default() }
}

fn plain(verdict: Verdict) -> Result<(), RpcError> {
    verdict.map_err(RpcError::from)
}

#[test]
fn requests_get_the_latest_rules_and_entries_those_of_their_version() {
    use Operation::{DeleteRange, LeaseRevoke, Put, Txn};
    use Request::{RequestDeleteRange, RequestPut};
    // With each, the first minor release that refuses it on a member that did not propose it.
    let forbidden = [
        (Put(put("r", 0, false)), 4),
        (Put(put("w", 0, true)), 4),
        (Put(put("b", FOREIGN_LEASE, false)), 4),
        (Put(put("b", READ_ONLY_LEASE, false)), 4),
        (DeleteRange(delete("w", "", true)), 4),
        (DeleteRange(delete("w", "\0", false)), 4),
        (LeaseRevoke(pb::LeaseRevokeRequest { id: READ_ONLY_LEASE }), 4),
        (Txn(comparing("w", "")), 4),
        (Txn(comparing("r", "s")), 4),
        (Txn(otherwise(RequestPut(put("r", 0, false)))), 4),
        (Txn(txn(RequestDeleteRange(delete("w", "", true)))), 4),
        (Txn(txn(RequestPut(put("w", 0, true)))), 5),
        (Txn(txn(RequestPut(put("b", FOREIGN_LEASE, false)))), 5),
        (Txn(nested(comparing("secret", ""))), 5),
        (Txn(nested(txn(get("secret")))), 5),
        (Txn(nested(nested(otherwise(RequestPut(put("r", 0, false)))))), 5),
        (Txn(nested(txn(RequestPut(put("w", 0, true))))), 5),
        (Txn(nested(txn(RequestDeleteRange(delete("r", "", false))))), 5),
        (Txn(txn(get("secret"))), 7),
        (Txn(otherwise(get("w"))), 7),
    ];
    let allowed = [
        Put(put("w", 0, false)),
        Put(put("b", 0, true)),
        DeleteRange(delete("b", "b\0", true)),
        Txn(comparing("r", "")),
        Txn(nested(otherwise(get("r")))),
    ];
    for minor in 4..=7 {
        let mut fixture = fixture(&format!("3.{minor}.0"));
        let ann = fixture.user("ann");
        for (operation, since) in &forbidden {
            let context = format!("3.{minor}: {operation:?}");
            assert_eq!(
                plain(authorize_request(fixture.view(), &ann, operation)),
                DENIED,
                "{context}"
            );
            assert!(!is_plainly_permitted(fixture.auth(), &ann, operation), "{context}");
            let applied = fixture.apply_as(&ann, operation.clone()).map(drop);
            assert_eq!(applied, if minor >= *since { DENIED } else { Ok(()) }, "{context}");
        }
        for operation in &allowed {
            assert!(is_plainly_permitted(fixture.auth(), &ann, operation), "{operation:?}");
            assert!(fixture.apply_as(&ann, operation.clone()).is_ok(), "{operation:?}");
        }
    }
}

#[test]
fn a_lease_is_as_private_as_its_keys() {
    let fixture = fixture("3.7.0");
    let (view, ann, root) = (fixture.view(), &fixture.user("ann"), &fixture.user("root"));
    assert_eq!(plain(authorize_lease_renew(view, ann, READ_ONLY_LEASE)), DENIED);
    assert_eq!(plain(authorize_lease_time_to_live(view, ann, READ_ONLY_LEASE, true)), Ok(()));
    assert_eq!(plain(authorize_lease_time_to_live(view, ann, FOREIGN_LEASE, true)), DENIED);
    assert_eq!(plain(authorize_lease_time_to_live(view, ann, FOREIGN_LEASE, false)), Ok(()));
    assert_eq!(plain(authorize_listed_keys(view, ann, &[bytes("r"), bytes("secret")])), DENIED);
    assert_eq!(plain(authorize_lease_list(view, ann)), DENIED);
    assert_eq!(plain(authorize_lease_list(view, root)), Ok(()));
}

#[test]
fn one_key_does_not_allow_an_open_ended_watch() {
    let fixture = fixture("3.7.0");
    let watch = |key, end| authorize_watch(fixture.view(), &fixture.user("ann"), key, end);
    assert_eq!(watch(b"r", b""), Ok(()));
    let (error, key, range_end) = (error::PERMISSION_DENIED, bytes("r"), bytes("\0"));
    assert_eq!(watch(b"r", b"\0"), Err(Denial { error, operation: "Watch", key, range_end }));
    assert_eq!(plain(watch(b"", b"\0")), DENIED);
}

#[test]
fn keys_need_the_current_revision_and_management_only_the_root_role() {
    let mut fixture = fixture("3.7.0");
    let stale_root = fixture.user("root");
    fixture.must(add_role("newer"));
    let (ann, stranger) = (fixture.user("ann"), fixture.user("stranger"));
    for (who, to_put, to_manage) in [
        (Identity::default(), Err(error::USER_EMPTY), Err(error::USER_EMPTY)),
        (stranger, DENIED, Err(error::USER_NOT_FOUND)),
        (ann, Ok(()), DENIED),
        (stale_root, Err(error::AUTH_OLD_REVISION), Ok(())),
    ] {
        assert_eq!(fixture.apply_as(&who, Operation::Put(put("w", 0, false))).map(drop), to_put);
        assert_eq!(fixture.apply_as(&who, add_role("another")).map(drop), to_manage);
    }
}

#[test]
fn an_open_watch_ends_with_its_user_password_or_permission_and_not_otherwise() {
    for (change, result) in [
        (add_user("bob"), Ok(())),
        (revoke("team", "w", ""), Ok(())),
        (disable(), Ok(())),
        (revoke("team", "r", ""), DENIED),
        (grant("team", Type::Write, "r", ""), DENIED),
        (revoke_role("ann", "team"), DENIED),
        (delete_role("team"), DENIED),
        (change_password("ann"), Err(error::INVALID_AUTH_TOKEN)),
        (delete_user("ann"), Err(error::INVALID_AUTH_TOKEN)),
    ] {
        let mut fixture = fixture("3.7.0");
        let ann = fixture.user("ann");
        fixture.must(change.clone());
        assert_eq!(plain(reauthorize_watch(fixture.view(), &ann, b"r", b"")), result, "{change:?}");
    }
}

/// Keys of up to `len` bytes from a three-letter alphabet.
fn all_keys(len: usize) -> Vec<Vec<u8>> {
    let mut keys = vec![vec![]];
    for at in 0.. {
        let Some(key) = keys.get(at).filter(|key| key.len() < len).cloned() else { break };
        keys.extend((0..3).map(|byte| [&key[..], &[byte]].concat()));
    }
    keys
}

fn includes((start, end): &(Bytes, Bytes), key: &[u8]) -> bool {
    match &end[..] {
        [] => start == key,
        end => &start[..] <= key && (end == [0] || key < end),
    }
}

fn any_range() -> impl Strategy<Value = (Bytes, Bytes)> {
    let key = || prop::sample::select(all_keys(2)).prop_map(Bytes::from);
    (key(), key()).prop_filter("well formed", |(key, end)| is_well_formed(key, end))
}

proptest! {
    #[test]
    fn a_range_is_covered_exactly_when_each_of_its_keys_is(
        granted in prop::collection::vec(any_range(), 0..8),
        asked in any_range(),
    ) {
        let spans = Spans::union(granted.iter().map(|(key, end)| (key, end)));
        let mut keys = all_keys(3).into_iter().filter(|key| includes(&asked, key));
        let expected = keys.all(|key| granted.iter().any(|range| includes(range, &key)));
        prop_assert_eq!(spans.cover(&asked.0, &asked.1), expected);
    }
}
