//! Entries that only an etcd member before 3.7 gets committed.

use super::*;

/// Applies an operation in which each `?` stands for the byte 0xff.
fn apply_latin1(fixture: &mut Fixture, user: &str, operation: Operation) -> Result<(), RpcError> {
    let header = Some(fixture.user(user).header(1));
    let data =
        pb::InternalRaftRequest { header, id: 0, operation: Some(operation) }.encode_to_vec();
    let index = fixture.view().applied_index() + 1;
    let entry = raftpb::Entry { index, term: 1, data: Some(latin1(&data)), r#type: 0 };
    fixture.0.apply(&entry, |_| false).unwrap().map(drop)
}

fn latin1(bytes: &[u8]) -> Bytes {
    bytes.iter().map(|&byte| if byte == b'?' { 0xff } else { byte }).collect()
}

#[test]
fn a_name_that_is_not_utf8_is_applied_escaped() {
    let mut fixture = Fixture::granting("3.6.0", &[]);
    let revision = fixture.auth().revision();
    assert_eq!(apply_latin1(&mut fixture, "ann", add_role("r?")), Err(error::PERMISSION_DENIED));
    assert_eq!(apply_latin1(&mut fixture, "ann?", add_role("r")), Err(error::USER_NOT_FOUND));
    apply_latin1(&mut fixture, "root", add_role("r?")).unwrap();
    apply_latin1(&mut fixture, "root", grant_role("ann", "r?")).unwrap();
    assert!(fixture.auth().user("ann").unwrap().has_role(r"r\xff"));
    assert_eq!(fixture.auth().revision(), revision + 2);
}

#[test]
fn a_stored_name_that_is_not_utf8_is_loaded_escaped() {
    let user = authpb::User { name: "u?".into(), roles: vec!["r?".into()], ..Default::default() };
    let mut auth = AuthState::default();
    auth.load(Bucket::AuthUsers, b"u\xff", &latin1(&user.encode_to_vec())).unwrap();
    assert!(auth.user(r"u\xff").unwrap().has_role(r"r\xff"));
}

#[test]
fn before_3_6_nospace_suspends_the_check_of_entries_but_not_of_requests() {
    for (version, is_applied) in [("3.4.0", true), ("3.5.0", true), ("3.6.0", false)] {
        let mut fixture = Fixture::granting(version, &[]);
        let ann = fixture.user("ann");
        let request = pb::DeleteRangeRequest { key: "a".into(), ..Default::default() };
        let delete = Operation::DeleteRange(request);
        assert!(fixture.apply_as(&ann, delete.clone()).is_err());

        let alarm = pb::AlarmType::Nospace.into();
        fixture.must(Operation::Alarm(pb::AlarmRequest { action: 1, member_id: 1, alarm }));
        assert!(authorize_request(fixture.view(), &ann, &delete).is_err());
        assert_eq!(fixture.apply_as(&ann, delete).is_ok(), is_applied, "{version}");
    }
}
