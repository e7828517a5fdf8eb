//! Which keys take the space, and which are rewritten most.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use quorate_proto::quoratepb::{SpaceRequest, SpaceResponse, Usage};

use crate::state::View;

/// One revision of a key, as far as space goes.
pub(crate) struct Revision<'a> {
    pub key: &'a [u8],
    pub bytes: u64,
    pub is_live: bool,
}

/// Adds up revisions by prefix.
pub(crate) struct Census {
    request: SpaceRequest,
    total: Usage,
    by_prefix: BTreeMap<Vec<u8>, Usage>,
}

impl Census {
    pub(crate) fn new(request: SpaceRequest) -> Self {
        let total = Usage { prefix: request.under.clone(), ..Usage::default() };
        Self { request, total, by_prefix: BTreeMap::new() }
    }

    /// Its key must begin with the request's prefix.
    pub(crate) fn add(&mut self, Revision { key, bytes, is_live }: Revision) {
        let (under, depth) = (self.request.under.len(), self.request.depth.max(1) as usize);
        let name = &key[..under + prefix(&key[under..], depth).len()];
        let usage = match self.by_prefix.get_mut(name) {
            Some(usage) => usage,
            None => self.by_prefix.entry(name.into()).or_default(),
        };
        for usage in [usage, &mut self.total] {
            usage.revisions += 1;
            usage.bytes += bytes;
            usage.keys += u64::from(is_live);
            usage.history_bytes += if is_live { 0 } else { bytes };
        }
    }

    pub(crate) fn finish(self, revision: i64, compact_revision: i64) -> SpaceResponse {
        let top = |measure: fn(&Usage) -> u64| {
            let mut ranked: Vec<_> = self.by_prefix.iter().collect();
            ranked.sort_by_key(|(_, usage)| Reverse(measure(usage)));
            let named = |(prefix, usage): (&Vec<u8>, &Usage)| Usage {
                prefix: Bytes::copy_from_slice(prefix),
                ..usage.clone()
            };
            ranked.into_iter().take(self.request.limit as usize).map(named).collect()
        };
        let (by_bytes, by_revisions) = (top(|it| it.bytes), top(|it| it.revisions));
        SpaceResponse {
            revision,
            compact_revision,
            total: Some(self.total),
            by_bytes,
            by_revisions,
        }
    }
}

/// It stops early, with a result that is of no use, once `is_wanted` says no.
pub(crate) fn measure(
    view: &View,
    request: SpaceRequest,
    is_wanted: &dyn Fn() -> bool,
) -> SpaceResponse {
    let (under, mut census) = (request.under.clone(), Census::new(request));
    let records = view.events_from(0).take_while(|_| is_wanted());
    for record in records.filter(|record| record.key().starts_with(&under)) {
        let is_live = view.get(record.key()).is_some_and(|live| live.row_key() == record.row_key());
        census.add(Revision { key: record.key(), bytes: record.row_len() as u64, is_live });
    }
    census.finish(view.revision(), view.compact_revision())
}

/// The key's first `depth` directories. A key without any is cut at its first digit instead, so
/// that numbered keys count together.
pub(super) fn prefix(key: &[u8], depth: usize) -> &[u8] {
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
