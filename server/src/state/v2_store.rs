//! etcd's v2 store, in which releases before 3.6 keep the membership. Its JSON form is the data of
//! a raft snapshot.

use std::collections::BTreeMap;

use quorate_proto::MemberInfo;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Membership;

pub(super) const VERSION_PATH: &str = "/0/version";
const MEMBERS_PATH: &str = "/0/members";
const REMOVED_MEMBERS_PATH: &str = "/0/removed_members";
const KEYS_PATH: &str = "/1";
const ATTRIBUTES: &str = "attributes";
const RAFT_ATTRIBUTES: &str = "raftAttributes";

/// What an operator can do about v2 keys.
pub(super) const V2_ADVICE: &str = "quorate does not keep etcd's v2 store. Remove this member or \
    put etcd back, stop the v2 clients, copy what they need to v3 and delete the v2 keys, restart \
    etcd with --enable-v2=false, and add quorate once etcd has taken a snapshot";

#[derive(Debug, thiserror::Error)]
pub(crate) enum V2StoreError {
    #[error("the v2 store in the raft snapshot is malformed: {0}")]
    Malformed(String),
    #[error("etcd's v2 store holds {count} keys, such as {first:?}. {V2_ADVICE}")]
    HoldsKeys { count: usize, first: String },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct V2Store {
    root: Node,
}

/// A directory if it has `children`, even none; otherwise a key.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Node {
    path: String,
    value: String,
    children: Option<BTreeMap<String, Node>>,
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}

impl Node {
    fn find(&self, path: &str) -> Option<&Self> {
        names(path).try_fold(self, |node, name| node.children.as_ref()?.get(name))
    }

    fn make(&mut self, path: &str) -> &mut Self {
        names(path).fold(self, |node, name| {
            let path = format!("{}/{name}", node.path.trim_end_matches('/'));
            let children = node.children.get_or_insert_default();
            children.entry(name.into()).or_insert(Self { path, ..Self::default() })
        })
    }

    fn list(&self, path: &str) -> impl Iterator<Item = (&String, &Self)> {
        self.find(path).and_then(|node| node.children.as_ref()).into_iter().flatten()
    }

    /// The paths of the keys and empty directories below this node.
    fn collect_leaves<'a>(&'a self, leaves: &mut Vec<&'a str>) {
        for (_, child) in self.list("") {
            match child.list("").next() {
                Some(_) => child.collect_leaves(leaves),
                None => leaves.push(&child.path),
            }
        }
    }

    /// The fields of a member that the key `name` holds, if it exists.
    fn member_fields(&self, name: &str) -> Result<MemberInfo, V2StoreError> {
        let Some(key) = self.find(name) else { return Ok(MemberInfo::default()) };
        serde_json::from_str(&key.value).map_err(|error| malformed(&key.path, error))
    }
}

fn malformed(path: &str, cause: impl std::fmt::Display) -> V2StoreError {
    V2StoreError::Malformed(format!("{path:?}: {cause}"))
}

/// The member whose name and client URLs are kept at `path`.
pub(super) fn member_with_attributes_at(path: &str) -> Option<u64> {
    let (id, name) = path.strip_prefix(MEMBERS_PATH)?.strip_prefix('/')?.split_once('/')?;
    u64::from_str_radix(id, 16).ok().filter(|_| name == ATTRIBUTES)
}

impl Membership {
    pub(crate) fn to_v2_json(&self) -> Vec<u8> {
        let mut root = Node { path: "/".into(), ..Node::default() };
        for directory in [MEMBERS_PATH, KEYS_PATH] {
            root.make(directory).children = Some(BTreeMap::new());
        }
        if let Some(version) = self.cluster_version() {
            root.make(VERSION_PATH).value = version.to_string();
        }
        for member in self.members() {
            let directory = root.make(&format!("{MEMBERS_PATH}/{:x}", member.id));
            directory.make(RAFT_ATTRIBUTES).value =
                json!({"peerURLs": member.peer_urls, "isLearner": member.is_learner}).to_string();
            directory.make(ATTRIBUTES).value =
                json!({"name": member.name, "clientURLs": member.client_urls}).to_string();
        }
        for id in self.removed() {
            root.make(&format!("{REMOVED_MEMBERS_PATH}/{id:x}"));
        }
        serde_json::to_vec(&V2Store { root }).expect("strings always serialize")
    }

    /// Fails if the store holds users' keys. It does not record a downgrade.
    pub(crate) fn from_v2_json(json: &[u8]) -> Result<Self, V2StoreError> {
        let V2Store { root } = serde_json::from_slice(json)
            .map_err(|error| V2StoreError::Malformed(error.to_string()))?;

        let mut keys = Vec::new();
        root.find(KEYS_PATH).inspect(|directory| directory.collect_leaves(&mut keys));
        if let Some(path) = keys.first() {
            let first = path.strip_prefix(KEYS_PATH).unwrap_or(path).into();
            return Err(V2StoreError::HoldsKeys { count: keys.len(), first });
        }

        let parse_id = |name, node: &Node| {
            u64::from_str_radix(name, 16).map_err(|error| malformed(&node.path, error))
        };
        let mut membership = Self::default();
        for (name, node) in root.list(MEMBERS_PATH) {
            let id = parse_id(name, node)?;
            let MemberInfo { name, client_urls, .. } = node.member_fields(ATTRIBUTES)?;
            let raft_fields = node.member_fields(RAFT_ATTRIBUTES)?;
            membership.insert(MemberInfo { id, name, client_urls, ..raft_fields });
        }
        for (name, node) in root.list(REMOVED_MEMBERS_PATH) {
            membership.remove(parse_id(name, node)?);
        }
        if let Some(node) = root.find(VERSION_PATH) {
            let version = node.value.parse().map_err(|error| malformed(VERSION_PATH, error))?;
            membership.set_cluster_version(Some(version));
        }
        Ok(membership)
    }
}
