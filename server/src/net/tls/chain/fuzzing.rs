//! The readers of certificates and revocation lists, and the checks that need no signature.

use super::{Link, constraints, policy, revoked_serials};

/// The input is a leaf and its authority, or a revocation list, in DER.
pub fn certificate(input: &[u8]) {
    _ = revoked_serials(&mut &input[..]);
    let &[_tag, _two_length_bytes, high, low, ..] = input else { return };
    let leaf_len = 4 + usize::from(u16::from_be_bytes([high, low]));
    let (leaf, authority) = input.split_at(leaf_len.min(input.len()));
    let Ok(leaf) = Link::parse(leaf) else { return };
    let shown = &leaf.certificate;
    _ = (shown.to_string(), shown.common_name(), shown.check_hash(), shown.check_dates(0));
    _ = (shown.hosts().to_string(), shown.hosts().cover("a.test"), leaf.check_usable());

    let Ok(authority) = Link::parse(authority) else { return };
    _ = (authority.check_may_sign(true, 1), policy::check(&[&leaf, &authority, &authority]));
    // A further authority can only forbid more.
    if constraints::check(&[&leaf, &authority, &authority], &mut 10_000).is_ok() {
        assert_eq!(constraints::check(&[&leaf, &authority], &mut 10_000), Ok(()));
    }
}
