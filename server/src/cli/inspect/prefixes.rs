//! Which keys take the space, and which are rewritten most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::state::View;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Usage {
    /// With bytes other than printable ASCII escaped.
    pub prefix: String,
    pub keys: u64,
    /// Every retained put and delete.
    pub revisions: u64,
    pub bytes: u64,
    /// The part of `bytes` that compacting at the current revision would free.
    pub history_bytes: u64,
}

/// The usage of every prefix, in order of prefix.
pub(super) fn measure(view: &View, depth: usize) -> Vec<Usage> {
    let mut by_prefix = BTreeMap::<&[u8], Usage>::new();
    for record in view.events_from(0) {
        let usage = by_prefix.entry(prefix(record.key(), depth)).or_default();
        let bytes = record.row_len() as u64;
        let is_live = view.get(record.key()).is_some_and(|live| live.row_key() == record.row_key());
        usage.revisions += 1;
        usage.bytes += bytes;
        usage.keys += u64::from(is_live);
        usage.history_bytes += if is_live { 0 } else { bytes };
    }
    let named =
        |(prefix, usage): (&[u8], _)| Usage { prefix: prefix.escape_ascii().to_string(), ..usage };
    by_prefix.into_iter().map(named).collect()
}

pub(super) fn top(all: &[Usage], count: usize, measure: fn(&Usage) -> u64) -> Vec<Usage> {
    let mut ranked: Vec<_> = all.iter().collect();
    ranked.sort_by_key(|usage| Reverse(measure(usage)));
    ranked.into_iter().take(count).cloned().collect()
}

/// The key's first `depth` directories. A key without any is cut at its first digit instead, so
/// that numbered keys count together.
fn prefix(key: &[u8], depth: usize) -> &[u8] {
    let slashes = (1..key.len()).filter(|&place| key[place] == b'/');
    let end = slashes.take(depth).last().map(|slash| slash + 1);
    &key[..end.or_else(|| key.iter().position(u8::is_ascii_digit)).unwrap_or(key.len())]
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_are_grouped_by_their_directories() {
        for (key, depth, prefix) in [
            ("/registry/pods/default/web", 2, "/registry/pods/"),
            ("/registry/pods/default/web", 9, "/registry/pods/default/"),
            ("jobs/17", 2, "jobs/"),
            ("/leader", 2, "/leader"),
            ("user0042", 2, "user"),
            ("", 2, ""),
        ] {
            assert_eq!(super::prefix(key.as_bytes(), depth), prefix.as_bytes(), "{key}");
        }
    }
}
