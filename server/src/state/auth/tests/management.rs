use super::*;
use crate::state::Effect;

#[test]
fn each_operation_gives_etcd_s_error_and_revision() {
    let mut fixture = Fixture::new("3.7.0");
    let no_permission = pb::AuthRoleGrantPermissionRequest { name: "x".into(), perm: None };
    for (operation, result, revision) in [
        (disable(), Ok(()), 1),
        (enable(), Err(error::ROOT_USER_MISSING), 1),
        (add_user(""), Err(error::USER_EMPTY), 1),
        (add_user("root"), Ok(()), 2),
        (add_user("root"), Err(error::USER_EXISTS), 2),
        (enable(), Err(error::ROOT_ROLE_MISSING), 2),
        (grant_role("x", "x"), Err(error::USER_NOT_FOUND), 2),
        (grant_role("root", "x"), Err(error::ROLE_NOT_FOUND), 2),
        (grant_role("root", "root"), Ok(()), 3),
        (grant_role("root", "root"), Ok(()), 3),
        (enable(), Ok(()), 3),
        (enable(), Ok(()), 3),
        (delete_user("root"), Err(error::INVALID_AUTH_MANAGEMENT), 3),
        (delete_role("root"), Err(error::INVALID_AUTH_MANAGEMENT), 3),
        (revoke_role("root", "root"), Err(error::INVALID_AUTH_MANAGEMENT), 3),
        (add_role(""), Err(error::ROLE_EMPTY), 3),
        (add_role("team"), Ok(()), 4),
        (add_role("team"), Err(error::ROLE_EXISTS), 4),
        (Operation::AuthRoleGrantPermission(no_permission), Err(error::PERMISSION_NOT_GIVEN), 4),
        (grant("x", Type::Read, "b", "a"), Err(error::INVALID_AUTH_MANAGEMENT), 4),
        (grant("x", Type::Read, "", "\0"), Err(error::INVALID_AUTH_MANAGEMENT), 4),
        (grant("x", Type::Read, "a", "b"), Err(error::ROLE_NOT_FOUND), 4),
        (grant("team", Type::Read, "a", "b"), Ok(()), 5),
        (grant("team", Type::Read, "a", "b"), Ok(()), 6),
        (revoke("team", "a", ""), Err(error::PERMISSION_NOT_GRANTED), 6),
        (revoke("team", "a", "b"), Ok(()), 7),
        (revoke_role("root", "team"), Err(error::ROLE_NOT_GRANTED), 7),
        (grant_role("root", "team"), Ok(()), 8),
        (delete_role("team"), Ok(()), 9),
        (revoke_role("root", "team"), Err(error::ROLE_NOT_GRANTED), 9),
        (change_password("x"), Err(error::USER_NOT_FOUND), 9),
        (change_password("root"), Ok(()), 10),
        (disable(), Ok(()), 11),
        (delete_user("root"), Ok(()), 12),
        (delete_user("root"), Err(error::USER_NOT_FOUND), 12),
    ] {
        let applied = fixture.apply(operation.clone());
        assert_eq!((applied, fixture.auth().revision()), (result, revision), "{operation:?}");
    }
}

#[test]
fn a_grant_replaces_only_the_first_permission_at_its_key() {
    use Type::{Read, Write};
    let grants =
        [(Read, "b", ""), (Read, "a", "c"), (Read, "a", "d"), (Write, "a", "c"), (Write, "a", "d")];
    let fixture = Fixture::granting("3.7.0", &grants);
    let get = Operation::AuthRoleGet(pb::AuthRoleGetRequest { role: "team".into() });
    let held = [(Write, "a", "c"), (Read, "a", "d"), (Write, "a", "d"), (Read, "b", "")];
    let held = held.map(|(kind, key, range_end)| permission(kind, key, range_end));
    assert_eq!(fixture.auth().read(&get), Some(Ok(AuthOutcome::Permissions(held.into()))));
}

#[test]
fn rows_are_etcd_s_and_match_the_changes_and_load_again() {
    const BUCKETS: [Bucket; 3] = [Bucket::Auth, Bucket::AuthUsers, Bucket::AuthRoles];
    let mut fixture = Fixture::granting("3.7.0", &[(Type::Write, "a", "b")]);
    for operation in [add_user("bob"), add_role("gone"), grant_role("ann", "gone")] {
        fixture.must(operation);
    }
    fixture.must(delete_role("gone"));
    fixture.must(delete_user("bob"));
    let mut stored = BTreeMap::new();
    for change in fixture.0.take_changes() {
        crate::state::tests::apply_change(&mut stored, change);
    }
    assert_eq!(stored[&(Bucket::Auth, b"authEnabled".into())], [1]);
    assert_eq!(stored[&(Bucket::Auth, b"authRevision".into())], 12_u64.to_be_bytes());
    assert_eq!(
        stored[&(Bucket::AuthUsers, b"ann".into())],
        b"\n\x03ann\x12\x04hash\x1a\x04team\"\0"
    );
    assert_eq!(
        stored[&(Bucket::AuthRoles, b"team".into())],
        b"\n\x04team\x12\x08\x08\x01\x12\x01a\x1a\x01b"
    );

    let mut loaded = AuthState::default();
    for bucket in BUCKETS {
        for ((_, key), value) in stored.iter().filter(|(at, _)| at.0 == bucket) {
            loaded.load(bucket, key, value).unwrap();
        }
        assert_eq!(loaded.rows(bucket), fixture.auth().rows(bucket));
    }
    assert!(loaded.user("ann").unwrap().may(user::Access::Write, b"a", b"b"));
    assert!(loaded.load(Bucket::AuthUsers, b"ann", b"\xff").unwrap_err().contains("authUsers"));
    assert!(loaded.load(Bucket::Auth, b"authRevision", b"short").is_err());
}

#[test]
fn a_plain_password_is_hashed_alike_on_every_member() {
    let hash_on_a_member = || {
        let mut fixture = Fixture::new("3.4.0");
        let (name, password) = ("ann".into(), "sesame".into());
        fixture.must(Operation::AuthUserAdd(pb::AuthUserAddRequest {
            name,
            password,
            ..Default::default()
        }));
        fixture.auth().user("ann").unwrap().password_hash().unwrap().clone()
    };
    let hash = hash_on_a_member();
    assert_eq!(hash, hash_on_a_member());
    assert!(bcrypt::verify("sesame", str::from_utf8(&hash).unwrap()).unwrap());
}

#[test]
fn a_3_4_cluster_stores_malformed_permissions_which_grant_nothing() {
    let fixture = Fixture::granting("3.4.0", &[(Type::Read, "", "\0"), (Type::Read, "z", "a")]);
    assert_eq!(fixture.auth().revision(), 8);
    for key in [b"a", b"m", b"z"] {
        assert!(authorize_watch(fixture.view(), &fixture.user("ann"), key, b"").is_err());
    }
}

#[test]
fn a_token_s_index_is_the_one_that_the_cluster_s_etcd_gives() {
    for (version, behind) in [("3.4.0", 0), ("3.5.0", 1), ("3.7.0", 1)] {
        let mut fixture = Fixture::granting(version, &[]);
        let request = pb::InternalAuthenticateRequest { name: "ann".into(), ..Default::default() };
        fixture.must(Operation::Authenticate(request));
        let Some(Effect::Auth(AuthEffect::LoggedIn(login))) = fixture.0.take_effects().pop() else {
            panic!("no login at {version}");
        };
        assert_eq!(login.token_index, fixture.view().applied_index() - behind);
    }
}

#[test]
fn a_permission_does_not_keep_its_request_alive() {
    let request = Bytes::from(vec![b'k'; 4096]);
    let perm = Permission { perm_type: 0, key: request.slice(..1), range_end: request.slice(..2) };
    let grant = pb::AuthRoleGrantPermissionRequest { name: "team".into(), perm: Some(perm) };
    let mut auth = AuthState::default();
    for operation in [add_role("team"), Operation::AuthRoleGrantPermission(grant)] {
        auth.apply(&operation, 1, None, &mut Vec::new(), &mut Vec::new()).unwrap();
    }
    assert!(request.is_unique());
}
