//! Nodes and events as clients see them.

use jiff::Timestamp;
use serde::Serialize;

use super::layout::{Action, Stored};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Event {
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Node>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prev_node: Option<Node>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    #[serde(skip_serializing_if = "is_default")]
    value: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    dir: bool,
    #[serde(skip_serializing_if = "is_default")]
    expiration: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    ttl: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    #[serde(skip_serializing_if = "is_default")]
    modified_index: i64,
    #[serde(skip_serializing_if = "is_default")]
    created_index: i64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn now_unix_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

impl Node {
    /// The TTL is what remains at `unix_ms`.
    pub(super) fn at(stored: &Stored, unix_ms: i64) -> Self {
        let record = &stored.record;
        let expiry = |ttl: i64| record.written_unix_ms.saturating_add(ttl.saturating_mul(1000));
        let expiry = record.ttl_seconds.map(expiry);
        let left_ms = expiry.and_then(|at| u64::try_from(at.saturating_sub(unix_ms)).ok());
        Self {
            key: stored.path.to_string(),
            value: (!stored.is_dir).then(|| String::from_utf8_lossy(&record.value).into_owned()),
            dir: stored.is_dir,
            expiration: expiry
                .and_then(|at| Some(Timestamp::from_millisecond(at).ok()?.to_string())),
            ttl: left_ms.unwrap_or(0).div_ceil(1000),
            nodes: Vec::new(),
            modified_index: stored.modified_index(),
            created_index: stored.created_index(),
        }
    }
}

impl Event {
    pub(super) fn written(new: &Stored, previous: Option<&Stored>) -> Self {
        let then = new.record.written_unix_ms;
        Self {
            action: new.record.action(),
            node: Some(Node { modified_index: new.revision, ..Node::at(new, then) }),
            prev_node: previous.map(|previous| Node::at(previous, then)),
        }
    }

    pub(super) fn deleted(action: Action, previous: &Stored, revision: i64, unix_ms: i64) -> Self {
        let node = Node {
            key: previous.path.to_string(),
            dir: previous.is_dir,
            modified_index: revision,
            created_index: previous.created_index(),
            ..Node::default()
        };
        Self { action, node: Some(node), prev_node: Some(Node::at(previous, unix_ms)) }
    }

    pub(super) fn is_creation(&self) -> bool {
        matches!(self.action, Action::Create | Action::Set) && self.prev_node.is_none()
    }
}
