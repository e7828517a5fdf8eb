//! Membership, versions, alarms, and the entries of older etcd releases.

use quorate_proto::MemberInfo;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::membershippb::DowngradeInfoSetRequest;
use quorate_proto::raftpb::ConfChange;
use quorate_proto::raftpb::ConfChangeType::{
    self, ConfChangeAddLearnerNode as AddLearner, ConfChangeAddNode as Add,
    ConfChangeRemoveNode as Remove, ConfChangeUpdateNode as Update,
};

use super::*;

fn member(id: u64, host: &str) -> MemberInfo {
    MemberInfo { id, peer_urls: vec![format!("http://{host}:2380")], ..MemberInfo::default() }
}

fn promotion(id: u64) -> MemberInfo {
    MemberInfo { id, is_promote: true, ..MemberInfo::default() }
}

/// Also checks that raft is told of the change if and only if it was accepted.
fn change(node: &mut Node, kind: ConfChangeType, member: MemberInfo) -> Option<RpcError> {
    let context = (kind != Remove).then(|| member.to_json().into());
    let change = ConfChange { id: 5, r#type: kind.into(), node_id: member.id, context };
    let before = node.view().membership().clone();
    let applied = node.apply(EntryType::EntryConfChange, change.encode_to_vec(), true).unwrap();
    assert_eq!(applied.request_id, 5);
    match (&applied.result, node.state.take_effects().pop()) {
        (Ok(_), Some(Effect::ConfChanged { kind: told, id })) => {
            assert_eq!((told, id), (kind, member.id))
        }
        (Err(_), Some(Effect::ConfChangeRejected)) => assert_eq!(*node.view().membership(), before),
        (_, effect) => panic!("unexpected {effect:?}"),
    }
    applied.result.err()
}

/// Voter 0xa, learner 0x1b and removed member 0xc.
pub(super) fn founded() -> Node {
    let mut node = Node::at_version("3.6.0");
    for (kind, id, host) in
        [(Add, 0xa, "a"), (AddLearner, 0x1b, "b"), (Add, 0xc, "c"), (Remove, 0xc, "")]
    {
        assert_eq!(change(&mut node, kind, member(id, host)), None);
    }
    node
}

fn v2(node: &mut Node, method: &str, path: &str, val: &str) -> Result<Applied, FatalEntry> {
    let request = V2Request { id: 4, method: method.into(), path: path.into(), val: val.into() };
    node.apply(EntryType::EntryNormal, request.encode_to_vec(), true)
}

#[test]
fn invalid_conf_changes_are_refused() {
    let mut node = founded();
    for (kind, member, expected) in [
        (Add, member(0xa, "new"), error::MEMBER_EXISTS),
        (Add, member(0xc, "new"), error::MEMBER_NOT_FOUND),
        (Add, member(0xd, "b"), error::PEER_URL_EXISTS),
        (AddLearner, member(0xd, "new"), error::TOO_MANY_LEARNERS),
        (Add, promotion(0xa), error::MEMBER_NOT_LEARNER),
        (Add, promotion(0xd), error::MEMBER_NOT_FOUND),
        (Update, member(0xa, "b"), error::PEER_URL_EXISTS),
        (Update, member(0xd, "new"), error::MEMBER_NOT_FOUND),
        (Remove, member(0xd, ""), error::MEMBER_NOT_FOUND),
        (Remove, member(0xa, ""), error::MEMBER_NOT_ENOUGH_STARTED),
    ] {
        assert_eq!(change(&mut node, kind, member), Some(expected));
    }
    assert!(change(&mut node, Add, member(0, "new")).is_some());
}

#[test]
fn an_update_changes_only_urls_and_a_promotion_only_the_vote() {
    let mut node = founded();
    assert_eq!(change(&mut node, Update, member(0x1b, "moved")), None);
    assert_eq!(node.view().membership().conf_state().learners, [0x1b]);
    assert_eq!(change(&mut node, Add, promotion(0x1b)), None);
    node.restart();
    assert_eq!(node.view().membership().get(0x1b), Some(&member(0x1b, "moved")));
    assert_eq!(node.view().membership().conf_state().voters, [0xa, 0x1b]);
}

#[test]
fn the_membership_is_stored_in_etcd_s_rows() {
    let mut node = founded();
    let downgrade = DowngradeInfoSetRequest { enabled: true, ver: "3.5.0".into() };
    node.ok([Operation::DowngradeInfoSet(downgrade)]);
    node.restart();
    assert_eq!(node.store, rows_of(node.view()));
    for (bucket, key, value) in [
        (Bucket::Members, "1b", r#"{"id":27,"peerURLs":["http://b:2380"],"isLearner":true}"#),
        (Bucket::MembersRemoved, "c", "removed"),
        (Bucket::Cluster, "clusterVersion", "3.6.0"),
        (Bucket::Cluster, "downgrade", r#"{"target-version":"3.5.0","enabled":true}"#),
        (Bucket::Meta, "confState", r#"{"voters":[10],"learners":[27],"auto_leave":false}"#),
        (Bucket::Meta, "storageVersion", "3.6.0"),
        (Bucket::Meta, "consistent_index", "\0\0\0\0\0\0\0\x06"),
    ] {
        assert_eq!(str::from_utf8(&node.store[&(bucket, key.into())]), Ok(value));
    }

    node.ok([Operation::ClusterVersionSet(ClusterVersionSetRequest { ver: "3.5.0".into() })]);
    node.ok([Operation::DowngradeInfoSet(DowngradeInfoSetRequest::default())]);
    node.restart();
    assert_eq!(node.view().membership().downgrade(), None);
    assert!(!node.store.contains_key(&(Bucket::Meta, "storageVersion".into())));
}

#[test]
fn v2_entries_publish_attributes_and_the_version() {
    let mut node = founded();
    let attributes = r#"{"name":"m1","clientURLs":["http://a:2379"]}"#;
    assert_eq!(v2(&mut node, "PUT", "/0/members/a/attributes", attributes).unwrap().request_id, 4);
    v2(&mut node, "PUT", "/0/version", "3.4.0").unwrap();
    assert!(v2(&mut node, "PUT", "/0/version", "three").unwrap().result.is_err());
    assert!(v2(&mut node, "PUT", "/0/members/c/attributes", attributes).unwrap().result.is_err());
    v2(&mut node, "QGET", "/1/key", "").unwrap();
    v2(&mut node, "SYNC", "", "").unwrap();

    let membership = node.view().membership();
    let (name, client_urls) = ("m1".into(), vec!["http://a:2379".into()]);
    assert_eq!(membership.get(0xa), Some(&MemberInfo { name, client_urls, ..member(0xa, "a") }));
    assert_eq!(membership.cluster_version().unwrap().minor, 4);
    assert_eq!(Membership::from_v2_json(&membership.to_v2_json()).unwrap(), *membership);
}

#[test]
fn entries_that_cannot_be_applied_are_fatal() {
    let mut node = Node::new();
    for method in ["PUT", "POST", "DELETE"] {
        let message = v2(&mut node, method, "/1/color", "teal").err().unwrap().to_string();
        assert!(message.contains("/1/color") && message.contains("--enable-v2=false"), "{message}");
    }
    let unknown_conf_change = ConfChange { r#type: 9, ..ConfChange::default() };
    for (kind, data) in [
        (EntryType::EntryNormal, vec![0xff]),
        (
            EntryType::EntryNormal,
            InternalRaftRequest { id: 1, ..Default::default() }.encode_to_vec(),
        ),
        (EntryType::EntryConfChange, unknown_conf_change.encode_to_vec()),
        (EntryType::EntryConfChangeV2, Vec::new()),
    ] {
        assert!(matches!(
            node.apply(kind, data, true),
            Err(FatalEntry::Unreadable { index: 1, .. })
        ));
    }
    assert_eq!(node.apply(EntryType::EntryNormal, Vec::new(), true).unwrap().request_id, 0);
    assert_eq!(node.view().applied_index(), 1);
}

#[test]
fn a_v2_store_with_keys_is_refused() {
    let json = br#"{"Root":{"Path":"/","Children":{"1":{"Path":"/1","Children":{
        "app":{"Path":"/1/app","Children":{"color":{"Path":"/1/app/color","Value":"teal","Children":null}}},
        "empty":{"Path":"/1/empty","Children":{}}}}}}}"#;
    let refusal = Membership::from_v2_json(json).unwrap_err();
    assert!(
        matches!(refusal, V2StoreError::HoldsKeys { count: 2, first } if first == "/app/color")
    );
    assert!(matches!(Membership::from_v2_json(b"{}"), Err(V2StoreError::Malformed(_))));
}

fn alarm(action: AlarmAction, member_id: u64, alarm: AlarmType) -> Operation {
    Operation::Alarm(AlarmRequest { action: action.into(), member_id, alarm: alarm.into() })
}

#[test]
fn no_space_blocks_what_adds_data_until_every_member_s_alarm_is_cleared() {
    let mut node = Node::new();
    node.ok([grant(1, 60), put("a", "v")]);
    node.ok([1, 2, 2].map(|member| alarm(AlarmAction::Activate, member, AlarmType::Nospace)));
    node.restart();
    let listed = node.run(alarm(AlarmAction::Get, 0, AlarmType::None)).unwrap();
    assert_eq!(reply::<AlarmResponse>(listed).alarms.len(), 2);

    node.ok([alarm(AlarmAction::Deactivate, 1, AlarmType::Nospace)]);
    let unreached = TxnRequest { failure: branch([put("b", "v")]), ..TxnRequest::default() };
    for op in [put("b", "v"), grant(2, 60), Operation::Txn(unreached), txn([txn([put("b", "v")])])]
    {
        assert_eq!(node.refusal(op), Some(error::NO_SPACE));
    }
    node.ok([txn([delete("a", "")]), compact(3), revoke(1)]);
    node.ok([alarm(AlarmAction::Deactivate, 2, AlarmType::Nospace), put("b", "v")]);
    node.restart();
    assert_eq!(node.view().alarms(), []);
}

#[test]
fn at_3_4_no_space_stops_a_nested_put_only_before_it_is_proposed() {
    let mut node = Node::at_version("3.4.0");
    node.ok([alarm(AlarmAction::Activate, 1, AlarmType::Nospace)]);
    let nested = txn([txn([put("a", "v")])]);
    assert_eq!(node.view().check_alarms(&nested), Err(error::NO_SPACE));
    node.ok([nested]);
}

#[test]
fn corrupt_blocks_all_keys_and_leases() {
    let mut node = Node::new();
    node.ok(
        [AlarmType::Nospace, AlarmType::Corrupt].map(|kind| alarm(AlarmAction::Activate, 1, kind))
    );
    for op in [put("a", "v"), delete("a", ""), txn([]), compact(1), grant(1, 60), revoke(1)] {
        assert_eq!(node.refusal(op), Some(error::CORRUPT));
    }
    node.ok([alarm(AlarmAction::Deactivate, 1, AlarmType::Corrupt), delete("a", "")]);
}
