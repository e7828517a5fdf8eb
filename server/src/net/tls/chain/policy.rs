//! Certificate policies, by RFC 5280 section 6.1. Any policy will do for us, so all that matters is
//! whether one holds from end to end, and the RFC's tree shrinks to the set of its leaves.

use std::collections::{HashMap, HashSet};

use super::Link;

/// The bytes of an OID.
type Policy<'a> = &'a [u8];

const ANY: Policy = &[0x55, 29, 32, 0];

/// What one certificate says. A count is how many certificates may follow before a rule applies.
#[derive(Default)]
pub(super) struct Policies<'a> {
    pub asserted: HashSet<Policy<'a>>,
    pub mappings: HashMap<Policy<'a>, Vec<Policy<'a>>>,
    pub require_after: Option<u32>,
    pub inhibit_mapping_after: Option<u32>,
    pub inhibit_any_after: Option<u32>,
}

/// `path` runs from the leaf to the root. What the root says of policies does not count.
pub(super) fn check(path: &[&Link]) -> Result<(), String> {
    let [leaf, intermediates @ .., _root] = path else { return Ok(()) };
    let mut valid = HashSet::from([ANY]);
    let mut all_have_policies = true;
    let [mut until_required, mut until_no_mapping, mut until_no_any] = [u32::MAX; 3];
    for link in intermediates.iter().rev() {
        let own = &link.extensions.policies;
        all_have_policies &= !own.asserted.is_empty();
        valid = narrow(&valid, own, until_no_any > 0 || link.is_self_issued());
        if until_no_mapping == 0 {
            valid.retain(|policy| !own.mappings.contains_key(policy));
        } else if own.mappings.iter().any(|(from, to)| *from == ANY || to.contains(&ANY)) {
            if all_have_policies {
                return Err(format!("depends on the {}, which maps anyPolicy", link.certificate));
            }
        } else {
            let mapped = |policy| own.mappings.get(&policy).cloned().unwrap_or(vec![policy]);
            valid = valid.into_iter().flat_map(mapped).collect();
        }
        let step = u32::from(!link.is_self_issued());
        for (count, limit) in [
            (&mut until_required, own.require_after),
            (&mut until_no_mapping, own.inhibit_mapping_after),
            (&mut until_no_any, own.inhibit_any_after),
        ] {
            *count = count.saturating_sub(step).min(limit.unwrap_or(u32::MAX));
        }
    }
    let own = &leaf.extensions.policies;
    let is_required = until_required <= 1 || own.require_after == Some(0);
    if is_required && narrow(&valid, own, until_no_any > 0).is_empty() {
        return Err("shares no certificate policy with its chain, which requires one".into());
    }
    Ok(())
}

/// Those of the `valid` policies that one more certificate keeps.
fn narrow<'a>(
    valid: &HashSet<Policy<'a>>,
    own: &Policies<'a>,
    heeds_any: bool,
) -> HashSet<Policy<'a>> {
    let is_kept =
        |policy: &Policy| *policy != ANY && (valid.contains(policy) || valid.contains(ANY));
    let mut kept: HashSet<_> = own.asserted.iter().copied().filter(is_kept).collect();
    if heeds_any && own.asserted.contains(&ANY) {
        kept.extend(valid);
    }
    kept
}
