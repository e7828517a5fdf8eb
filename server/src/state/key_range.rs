use std::ops::Bound;

use bytes::Bytes;

/// A request's `key` and `range_end`: one key, `[key, range_end)`, or everything from `key` on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct KeyRange {
    key: Bytes,
    range_end: Bytes,
}

impl KeyRange {
    pub(crate) fn new(key: Bytes, range_end: Bytes) -> Self {
        Self { key, range_end }
    }

    pub(crate) fn is_single(&self) -> bool {
        self.range_end.is_empty()
    }

    pub(crate) fn start(&self) -> &[u8] {
        &self.key
    }

    /// As it was requested.
    pub(crate) fn range_end(&self) -> &[u8] {
        &self.range_end
    }

    /// It may lie before the start, and then the range holds nothing.
    pub(crate) fn end(&self) -> Bound<&[u8]> {
        self.span().end
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        self.span().contains(key)
    }

    fn span(&self) -> Span<'_> {
        Span::new(&self.key, &self.range_end)
    }
}

/// The `range_end` that takes in every key that begins with `prefix`.
pub(crate) fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let Some(last) = prefix.iter().rposition(|byte| *byte < u8::MAX) else { return vec![0] };
    [&prefix[..last], &[prefix[last] + 1]].concat()
}

/// The borrowed form of a `KeyRange`.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub start: &'a [u8],
    pub end: Bound<&'a [u8]>,
}

impl<'a> Span<'a> {
    pub(super) fn new(key: &'a [u8], range_end: &'a [u8]) -> Self {
        let end = match range_end {
            [] => Bound::Included(key),
            [0] => Bound::Unbounded,
            end => Bound::Excluded(end),
        };
        Self { start: key, end }
    }

    pub(super) fn is_single(self) -> bool {
        matches!(self.end, Bound::Included(_))
    }

    pub(super) fn starts_after(self, key: &[u8]) -> bool {
        key < self.start
    }

    pub(super) fn reaches(self, key: &[u8]) -> bool {
        match self.end {
            Bound::Included(end) => key <= end,
            Bound::Excluded(end) => key < end,
            Bound::Unbounded => true,
        }
    }

    pub(super) fn contains(self, key: &[u8]) -> bool {
        !self.starts_after(key) && self.reaches(key)
    }
}
