//! Sets of keys, as sorted ranges that neither overlap nor touch.

use bytes::Bytes;

/// Where a range stops. The variants are declared in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum End<Key> {
    Before(Key),
    Open,
}

impl End<Bytes> {
    fn as_slice(&self) -> End<&[u8]> {
        match self {
            Self::Before(key) => End::Before(key),
            Self::Open => End::Open,
        }
    }
}

pub(super) struct Spans(Vec<(Bytes, End<Bytes>)>);

impl Spans {
    /// The union of (key, range_end) pairs. The malformed ones that etcd 3.4 stores add nothing.
    pub(super) fn union<'a>(ranges: impl Iterator<Item = (&'a Bytes, &'a Bytes)>) -> Self {
        let mut ranges: Vec<_> = ranges
            .filter(|(key, range_end)| is_well_formed(key, range_end))
            .map(|(key, range_end)| match &range_end[..] {
                [] => (key.clone(), End::Before([&key[..], &[0]].concat().into())),
                [0] => (key.clone(), End::Open),
                _ => (key.clone(), End::Before(range_end.clone())),
            })
            .collect();
        ranges.sort_unstable();
        let mut spans: Vec<(Bytes, End<Bytes>)> = Vec::new();
        for (start, end) in ranges {
            match spans.last_mut() {
                Some((_, reach)) if *reach >= end => {}
                Some((_, reach)) if reach.as_slice() >= End::Before(&start) => *reach = end,
                _ => spans.push((start, end)),
            }
        }
        Self(spans)
    }

    pub(super) fn cover(&self, key: &[u8], range_end: &[u8]) -> bool {
        let started = self.0.partition_point(|(start, _)| start <= key);
        let Some((_, reach)) = self.0[..started].last() else { return false };
        let reach = reach.as_slice();
        reach > End::Before(key)
            && reach >= if range_end == [0] { End::Open } else { End::Before(range_end) }
    }
}

/// Whether a permission names at least one key.
pub(super) fn is_well_formed(key: &[u8], range_end: &[u8]) -> bool {
    !key.is_empty() && (range_end.is_empty() || range_end == [0] || key < range_end)
}
