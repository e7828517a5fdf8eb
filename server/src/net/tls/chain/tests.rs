//! A stranger chooses these bytes. The verdicts on sound chains are tested in `e2e/tls`.

use proptest::prelude::*;
use quorate_harness::{CertSpec, LOOPBACK};
use rcgen::{CertifiedIssuer, CidrSubnet, GeneralSubtree, NameConstraints, SanType};

use super::{Link, constraints, policy};

/// A leaf with every form of name, and an authority with constraints that exclude one of them.
fn constrained_pair() -> [Vec<u8>; 2] {
    let mut authority = CertSpec::new("authority", &[]).authority();
    authority.params.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![
            GeneralSubtree::Rfc822Name("me@a.test".into()),
            GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([127, 0, 0, 0], 8)),
            GeneralSubtree::IpAddress(CidrSubnet::from_v6_prefix([0; 16], 64)),
        ],
        excluded_subtrees: vec![GeneralSubtree::DnsName("localhost".into())],
    });
    let mut leaf = CertSpec::new("leaf", LOOPBACK);
    let mailbox = SanType::Rfc822Name("\"me\"@a.test".try_into().unwrap());
    let uri = SanType::URI("spiffe://me@a.test:1/%41".try_into().unwrap());
    leaf.params.subject_alt_names.splice(..0, [mailbox, uri]);
    let issuer = CertifiedIssuer::self_signed(authority.params, authority.key).unwrap();
    [leaf.params.signed_by(&leaf.key, &issuer).unwrap().der().to_vec(), issuer.der().to_vec()]
}

#[test]
fn a_damaged_extension_does_not_lift_the_constraints() {
    let [leaf, mut authority] = constrained_pair();
    let path = [&Link::parse(&leaf).unwrap(), &Link::parse(&authority).unwrap()];
    assert!(constraints::check(&path, &mut 100).unwrap_err().ends_with("excludes"));
    assert!(constraints::check(&path, &mut 10).unwrap_err().contains("too many names"));

    let id = authority.windows(5).position(|it| it == [6, 3, 0x55, 29, 30]).unwrap();
    authority[id] = 5;
    assert!(Link::parse(&authority).err().unwrap().starts_with("is malformed"));
}

proptest! {
    #[test]
    fn no_damage_causes_a_panic(changes in prop::collection::vec(any::<(bool, usize, u8)>(), 1..4)) {
        let mut pair = constrained_pair();
        for (is_authority, at, byte) in changes {
            let der = &mut pair[usize::from(is_authority)];
            let at = at % der.len();
            der[at] = byte;
        }
        if let [Ok(leaf), Ok(authority)] = pair.each_ref().map(|der| Link::parse(der)) {
            let path = [&leaf, &authority, &authority];
            let _ = (leaf.check_usable(), constraints::check(&path, &mut 100), policy::check(&path));
        }
    }
}

#[test]
fn a_name_that_escapes_the_constraints_covers_no_host() {
    let covers = |der: &[u8]| Link::parse(der).unwrap().certificate.hosts().cover("localhost");
    let [leaf, _] = constrained_pair();
    assert!(covers(&leaf));
    let find = |part: &[u8]| leaf.windows(part.len()).position(|it| it == part).unwrap();
    let (version, name) = (find(&[0xa0, 3, 2, 1, 2]) + 4, find(b"\x82\x09localhost"));
    for (at, byte) in [(version, 0), (version, 1), (name, 0xa2)] {
        let mut altered = leaf.clone();
        altered[at] = byte;
        assert!(!covers(&altered), "{byte:x} at {at}");
    }
}
