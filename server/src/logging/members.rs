//! Members' names, so that every line that gives an ID gives the name too.

use std::collections::BTreeMap;

use parking_lot::RwLock;

/// The fields that hold a member's ID, in hex.
const ID_FIELDS: [&str; 5] = ["peer", "member", "leader", "to", "former"];

/// A removed member stays, since it may still call.
static NAMES: RwLock<BTreeMap<u64, String>> = RwLock::new(BTreeMap::new());

/// A member that has not started yet has an empty name, which is not kept.
pub(crate) fn name_member(id: u64, name: &str) {
    if !name.is_empty() {
        NAMES.write().insert(id, name.into());
    }
}

/// For a sentence: `m1 (8e9e05c52164694d)`, or the ID alone.
pub(crate) fn describe_member(id: u64) -> String {
    NAMES.read().get(&id).map_or_else(|| format!("{id:x}"), |name| format!("{name} ({id:x})"))
}

pub(super) fn name_in(field: &str, value: &str) -> Option<String> {
    let id = u64::from_str_radix(value, 16).ok().filter(|_| ID_FIELDS.contains(&field))?;
    NAMES.read().get(&id).cloned()
}
