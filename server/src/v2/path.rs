//! The name of a v2 node.

use std::fmt;

/// Bounds the recursion in a listing, and the directories that one write creates.
pub(super) const MAX_DEPTH: usize = 100;

/// Held with a slash at both ends, so that a path is a prefix of exactly the paths within it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Path(Vec<u8>);

impl Path {
    pub(super) fn root() -> Self {
        Self(b"/".into())
    }

    /// Drops empty parts and resolves `.` and `..`. `None` if it is too deep.
    pub(super) fn clean(text: &[u8]) -> Option<Self> {
        let mut names = Vec::new();
        for name in text.split(|&byte| byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => _ = names.pop(),
                name => names.push(name),
            }
        }
        (names.len() <= MAX_DEPTH).then(|| names.into_iter().fold(Self::root(), Self::join))
    }

    pub(super) fn join(mut self, name: &[u8]) -> Self {
        self.0.extend(name);
        self.0.push(b'/');
        self
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// As clients see it: without the last slash, so the root's is empty.
    pub(super) fn key(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }

    pub(super) fn is_root(&self) -> bool {
        self.key().is_empty()
    }

    pub(super) fn parent(&self) -> Option<Self> {
        let slash = self.key().iter().rposition(|&byte| byte == b'/')?;
        Some(Self(self.0[..=slash].into()))
    }

    /// The names that lead here from `ancestor`. None if this is not below it.
    pub(super) fn names_below(&self, ancestor: &Self) -> impl Iterator<Item = &[u8]> {
        let rest = self.0.strip_prefix(ancestor.as_bytes()).unwrap_or_default();
        rest.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    /// Whether a listing or a recursive watch of `ancestor` leaves this out.
    pub(super) fn is_hidden_from(&self, ancestor: &Self) -> bool {
        self.names_below(ancestor).any(|name| name.starts_with(b"_"))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.key()))
    }
}
