//! Ranges, txns and leases: the rules that the model does not cover, and etcd's oddities.

use quorate_proto::Code;
use quorate_proto::etcdserverpb::range_request::SortTarget;

use super::*;
use crate::state::Effort;

fn with_keys(count: usize, value: &str) -> Node {
    let mut node = Node::new();
    (0..count).for_each(|number| node.ok([put(&format!("n{number:03}"), value)]));
    node
}

fn keys_in(response: &RangeResponse) -> Vec<&str> {
    response.kvs.iter().map(|kv| str::from_utf8(&kv.key).unwrap()).collect()
}

#[test]
fn count_ignores_the_limit() {
    let request = RangeRequest { limit: 2, ..range("n001", "n005") };
    let page = read(with_keys(6, "v").view(), &request).unwrap();
    assert_eq!((keys_in(&page), page.more, page.count), (vec!["n001", "n002"], true, 4));
}

#[test]
fn a_sort_target_without_an_order_sorts_one_key_more_than_the_limit() {
    let mut node = Node::new();
    node.ok([put("a", "3"), put("b", "2"), put("c", "1")]);
    let request =
        RangeRequest { limit: 1, sort_target: SortTarget::Value.into(), ..range("a", "z") };
    assert_eq!(keys_in(&read(node.view(), &request).unwrap()), ["b"]);
}

#[test]
fn a_negative_revision_is_the_latest_except_in_a_txn_after_a_compaction() {
    let mut node = with_keys(2, "v");
    node.ok([txn([get_at("n000", -1)]), compact(2), get_at("n000", -1)]);
    let read_only = txn_request([get_at("n000", -1)]);
    assert_eq!(
        refusal_in(node.view().read_only_txn(&read_only, &Effort::inline())),
        Some(error::COMPACTED)
    );
}

#[test]
fn keys_only_shows_leases_before_3_7() {
    for (version, lease) in [("3.6.0", 7), ("3.7.0", 0)] {
        let mut node = Node::at_version(version);
        node.ok([grant(7, 60), leased_put("a", "secret", 7)]);
        let request = RangeRequest { keys_only: true, ..range("a", "") };
        let kv = read(node.view(), &request).unwrap().kvs.remove(0);
        assert_eq!((kv.lease, kv.version, kv.value), (lease, 1, Bytes::new()));
    }
}

#[test]
fn a_large_reply_comes_in_bounded_pieces() {
    let node = with_keys(100, &"v".repeat(4000));
    let everything = || Operation::Range(range("\0", "\0"));
    let result = node
        .view()
        .read_only_txn(&txn_request([everything(), everything()]), &Effort::inline())
        .unwrap();
    let outcome = Outcome { revision: 101, body: Body::Txn(result) };
    let Unsent::Pieces { len, values, pieces } = outcome.encode(ResponseHeader::default()) else {
        panic!("it is whole");
    };
    let pieces =
        pieces.inspect(|it| assert!(matches!(it, Piece::Ready(it) if it.len() < 65 << 10)));
    let response: TxnResponse =
        decode(Unsent::Pieces { len, values, pieces: Box::new(pieces) }.into_bytes());
    let whole = read(node.view(), &range("\0", "\0")).unwrap();
    let response_op = ResponseOp { response: Some(response_op::Response::ResponseRange(whole)) };
    assert!(response.responses == [response_op.clone(), response_op]);
}

fn next_chunk(stream: &mut RangeStream, node: &Node) -> Option<RpcResult<RangeResponse>> {
    let chunk = stream.next_chunk(node.view(), ResponseHeader::default())?;
    Some(
        chunk
            .map(|chunk| decode::<RangeStreamResponse>(chunk.into_bytes()).range_response.unwrap()),
    )
}

#[test]
fn a_stream_adds_up_to_the_range_as_it_was_when_it_began() {
    let cases: [(_, &[usize]); 4] =
        [(0, &[10, 20, 40, 5]), (75, &[10, 20, 40, 5]), (30, &[10, 20]), (3, &[3])];
    for (limit, expected_sizes) in cases {
        let mut node = with_keys(75, "v");
        let request = RangeRequest { limit, ..range("n", "o") };
        let expected = read(node.view(), &request).unwrap();
        let mut stream = RangeStream::new(node.view(), request, 1 << 20).unwrap();
        let (mut merged, mut sizes) = (RangeResponse::default(), Vec::new());
        while let Some(chunk) = next_chunk(&mut stream, &node) {
            assert_eq!((merged.header, merged.count), (None, 0), "only the last chunk has these");
            let chunk = chunk.unwrap();
            sizes.push(chunk.kvs.len());
            merged.merge(&chunk.encode_to_vec()[..]).unwrap();
            node.ok([delete("n015", "n020"), put("n5", "late")]);
        }
        assert_eq!((merged, &sizes[..]), (expected, expected_sizes));
    }
}

#[test]
fn a_stream_shrinks_its_chunks_and_ends_when_compaction_overtakes_it() {
    let mut node = with_keys(30, &"v".repeat(100));
    let mut stream = RangeStream::new(node.view(), range("n", "o"), 100).unwrap();
    for size in [10, 5, 2, 1] {
        assert_eq!(next_chunk(&mut stream, &node).unwrap().unwrap().kvs.len(), size);
    }
    node.ok([put("x", "v"), compact(32)]);
    assert_eq!(next_chunk(&mut stream, &node), Some(Err(error::COMPACTED)));
    assert_eq!(next_chunk(&mut stream, &node), None);
}

#[test]
fn a_key_deleted_and_put_in_one_logged_txn_survives_compaction_and_restart() {
    let mut node = Node::new();
    node.ok([put("cfg/a", "old"), txn([delete("cfg/", "\0"), put("cfg/a", "new")]), compact(3)]);
    node.finish_trimming();
    assert_eq!(node.value("cfg/a").as_deref(), Some("new"));
    node.restart();
    assert_eq!(node.value("cfg/a").as_deref(), Some("new"));
}

#[test]
fn a_put_beside_a_compacted_range_follows_the_cluster_version_on_every_member() {
    let request = txn_request([put("a", "written"), get_at("a", 1)]);
    for (version, is_written) in [("3.4.0", true), ("3.6.0", true), ("3.7.0", false)] {
        for is_proposer in [true, false] {
            let mut node = Node::at_version(version);
            node.ok([put("b", "v"), compact(2)]);
            assert_eq!(node.view().must_check_txn(&request), is_written);
            assert_eq!(
                refusal_in(node.view().check_txn(&request, &Effort::inline())),
                Some(error::COMPACTED)
            );

            let op = Operation::Txn(request.clone());
            let refusal = node.request(RequestHeader::default(), op, is_proposer).err();
            assert_eq!(node.value("a").as_deref().is_some(), is_written);
            let code = if is_written {
                is_proposer.then_some(Code::Unknown)
            } else {
                Some(Code::OutOfRange)
            };
            assert_eq!(refusal.map(|refusal| refusal.code), code);
        }
    }
}

#[test]
fn before_3_7_nested_ranges_are_validated_and_the_proposer_gets_its_results() {
    let mut node = Node::at_version("3.5.0");
    node.ok([put("b", "v"), compact(2)]);
    let nested = txn([put("a", "v"), get_at("b", 0), txn([get_at("a", 1)])]);
    assert_eq!(node.refusal(nested), Some(error::COMPACTED));
    assert_eq!(node.value("a").as_deref(), None);
    let response: TxnResponse = reply(node.run(txn([put("a", "v"), get_at("b", 2)])).unwrap());
    assert_eq!(response.responses.len(), 2);
}

#[test]
fn before_3_7_a_range_that_is_not_permitted_is_never_answered() {
    let mut node = Node::at_version("3.5.0");
    let add_user = |name: &str| {
        let options = Some(quorate_proto::authpb::UserAddOptions { no_password: true });
        Operation::AuthUserAdd(AuthUserAddRequest {
            name: name.into(),
            options,
            ..Default::default()
        })
    };
    let make_root = AuthUserGrantRoleRequest { user: "root".into(), role: "root".into() };
    node.ok([put("a", "secret"), add_user("root"), add_user("guest")]);
    node.ok([Operation::AuthUserGrantRole(make_root), Operation::AuthEnable(AuthEnableRequest {})]);
    let auth_revision = node.view().auth().revision();
    let guest = RequestHeader { id: 0, username: "guest".into(), auth_revision };
    let refusal = node.request(guest, txn([get_at("a", 0)]), true).err();
    assert_eq!(refusal, Some(error::PERMISSION_DENIED));
}

#[test]
fn a_grant_is_kept_within_limits() {
    let mut node = Node::new();
    assert_eq!(node.refusal(grant(1, 9_000_000_001)), Some(error::LEASE_TTL_TOO_LARGE));
    assert_eq!(node.refusal(grant(0, 60)), Some(error::LEASE_NOT_FOUND));
    assert_eq!(reply::<LeaseGrantResponse>(node.run(grant(1, -5)).unwrap()).ttl, 2);
    node.ok([revoke(1)]);
    assert_eq!(node.view().revision(), 1);
    assert!(matches!(
        node.state.take_effects()[..],
        [Effect::LeaseGranted { id: 1, ttl: 2 }, Effect::LeaseRevoked { id: 1 }]
    ));
}

#[test]
fn a_lease_checkpoint_keeps_the_keys_and_survives_a_restart() {
    let mut node = Node::new();
    let checkpoints = [1, 2].map(|id| LeaseCheckpoint { id, remaining_ttl: 15 }).into();
    node.ok([grant(1, 60), leased_put("a", "v", 1)]);
    node.ok([Operation::LeaseCheckpoint(LeaseCheckpointRequest { checkpoints })]);
    assert!(node.view().lease_keys(1).eq([b"a"]));
    node.restart();
    let leases = node.view().leases().map(|lease| (lease.id, lease.ttl, lease.remaining_ttl));
    assert_eq!(leases.collect::<Vec<_>>(), [(1, 60, 15)]);
}
