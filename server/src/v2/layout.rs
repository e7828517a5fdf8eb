//! How v2 nodes are kept in the v3 store. Stored data and backups depend on every name and number
//! here: a change needs a new version in the prefix. `docs/v2.md` describes the layout.

use bytes::Bytes;
use prost::Message;
use quorate_proto::mvccpb::KeyValue;
use serde::Serialize;

use super::path::Path;

macro_rules! key {
    ($name:literal) => {
        concat!("__v2__/1/", $name)
    };
}

/// A delete leaves no value behind to hold its action, so the same txn puts the action here.
pub(super) const LAST_DELETION: &str = key!("deleted");

/// A value's first byte. Comparing a value with `BETWEEN_KINDS` tells the kinds apart in a txn.
const DIRECTORY: u8 = b'd';
const FILE: u8 = b'f';
pub(super) const BETWEEN_KINDS: &[u8] = b"e";

/// A set of v3 keys, one for each path.
#[derive(Clone, Copy)]
pub(super) enum Space {
    /// Every file and directory but the root. A node's parent always exists.
    Nodes,
    /// An empty key for each directory with a TTL.
    Expiring,
    /// The same, on the directory's lease. Once it is gone, the directory is due to be deleted.
    Timers,
}

impl Space {
    pub(super) const ALL: [Self; 3] = [Self::Nodes, Self::Expiring, Self::Timers];

    fn prefix(self) -> &'static [u8] {
        match self {
            Self::Nodes => key!("nodes"),
            Self::Expiring => key!("expiring"),
            Self::Timers => key!("timers"),
        }
        .as_bytes()
    }

    pub(super) fn key(self, path: &Path) -> Bytes {
        [self.prefix(), path.as_bytes()].concat().into()
    }

    /// The first key that can be inside `path`.
    pub(super) fn inside(self, path: &Path) -> Bytes {
        [self.prefix(), path.as_bytes(), b"\0"].concat().into()
    }

    /// The first key after `path` and everything inside it.
    pub(super) fn end(self, path: &Path) -> Bytes {
        [self.prefix(), path.key(), &[b'/' + 1]].concat().into()
    }

    pub(super) fn path(self, key: &[u8]) -> Option<Path> {
        let text = key.strip_prefix(self.prefix())?;
        Path::clean(text).filter(|path| path.as_bytes() == text)
    }
}

/// The v3 key of the node at this path.
pub(crate) fn stored_key(path: &[u8]) -> Option<Bytes> {
    Some(Space::Nodes.key(&Path::clean(path)?))
}

/// What the v3 keys begin with, of the nodes whose paths begin with `prefix`.
pub(crate) fn stored_prefix(prefix: &[u8]) -> Bytes {
    [Space::Nodes.prefix(), prefix].concat().into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Action {
    /// Stored, it marks a directory that was made on the way to another node, with no event.
    Get = 0,
    Set = 1,
    Create = 2,
    Update = 3,
    CompareAndSwap = 4,
    Delete = 5,
    CompareAndDelete = 6,
    Expire = 7,
}

/// What follows the kind in a node's value, and the whole value of `LAST_DELETION`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(enumeration = "Action", tag = "1")]
    pub action: i32,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    /// Zero stands for the revision of this write.
    #[prost(int64, tag = "3")]
    pub created_index: i64,
    #[prost(int64, tag = "4")]
    pub written_unix_ms: i64,
    #[prost(int64, optional, tag = "5")]
    pub ttl_seconds: Option<i64>,
    /// Only the TTL was renewed, which no watcher hears of.
    #[prost(bool, tag = "6")]
    pub refresh: bool,
}

impl Record {
    pub(super) fn to_value(&self, is_dir: bool) -> Bytes {
        let mut value = Vec::with_capacity(1 + self.encoded_len());
        value.push(if is_dir { DIRECTORY } else { FILE });
        self.encode_raw(&mut value);
        value.into()
    }
}

/// One revision of a node.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub path: Path,
    pub is_dir: bool,
    pub record: Record,
    pub revision: i64,
    pub lease: i64,
}

impl Stored {
    pub(super) fn root() -> Self {
        Self { path: Path::root(), is_dir: true, record: Record::default(), revision: 0, lease: 0 }
    }

    /// `None` for a key that something else put under the prefix.
    pub(super) fn decode(kv: &KeyValue) -> Option<Self> {
        let kind = *kv.value.first().filter(|kind| [DIRECTORY, FILE].contains(kind))?;
        Some(Self {
            path: Space::Nodes.path(&kv.key).filter(|path| !path.is_root())?,
            is_dir: kind == DIRECTORY,
            record: Record::decode(kv.value.slice(1..)).ok()?,
            revision: kv.mod_revision,
            lease: kv.lease,
        })
    }

    pub(super) fn created_index(&self) -> i64 {
        if self.record.created_index == 0 { self.revision } else { self.record.created_index }
    }

    /// In etcd, updating a directory does not move its index.
    pub(super) fn modified_index(&self) -> i64 {
        if self.is_dir { self.created_index() } else { self.revision }
    }

    pub(super) fn has_ttl(&self) -> bool {
        self.record.ttl_seconds.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_released_layout_stays_as_it_is() {
        let path = Path::clean(b"a//b/../c").unwrap();
        let keys = ["__v2__/1/nodes/a/c/", "__v2__/1/expiring/a/c/", "__v2__/1/timers/a/c/"];
        assert_eq!(Space::ALL.map(|space| space.key(&path)), keys);
        assert_eq!(LAST_DELETION, "__v2__/1/deleted");

        let record = Record {
            action: Action::CompareAndSwap.into(),
            value: "v".into(),
            created_index: 7,
            written_unix_ms: 9,
            ttl_seconds: Some(0),
            refresh: true,
        };
        assert_eq!(record.to_value(false), b"f\x08\x04\x12\x01v\x18\x07\x20\x09\x28\0\x30\x01"[..]);
        assert_eq!(Record::default().to_value(true), "d");

        let actions: Vec<_> = (0..).map_while(|number| Action::try_from(number).ok()).collect();
        let names = r#"["get","set","create","update","compareAndSwap","delete","compareAndDelete","expire"]"#;
        assert_eq!(serde_json::to_string(&actions).unwrap(), names);
    }
}
