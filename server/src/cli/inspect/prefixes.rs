//! The breakdown by prefix, as JSON and as tables.

use quorate_proto::quoratepb::{self as pb, SpaceResponse};
use serde::Serialize;

use crate::cli::display::{size, table};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Breakdown {
    revision: i64,
    compact_revision: Option<i64>,
    keys: u64,
    bytes: u64,
    history_bytes: u64,
    prefixes_by_bytes: Vec<Usage>,
    prefixes_by_revisions: Vec<Usage>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    /// With bytes other than printable ASCII escaped.
    prefix: String,
    keys: u64,
    revisions: u64,
    bytes: u64,
    history_bytes: u64,
}

impl From<SpaceResponse> for Breakdown {
    fn from(space: SpaceResponse) -> Self {
        let shown = |pb::Usage { prefix, keys, revisions, bytes, history_bytes }| Usage {
            prefix: prefix.escape_ascii().to_string(),
            keys,
            revisions,
            bytes,
            history_bytes,
        };
        let pb::Usage { keys, bytes, history_bytes, .. } = space.total.unwrap_or_default();
        Self {
            revision: space.revision,
            compact_revision: Some(space.compact_revision).filter(|revision| *revision >= 0),
            keys,
            bytes,
            history_bytes,
            prefixes_by_bytes: space.by_bytes.into_iter().map(shown).collect(),
            prefixes_by_revisions: space.by_revisions.into_iter().map(shown).collect(),
        }
    }
}

impl Breakdown {
    pub(super) fn facts(&self) -> [(&'static str, String); 4] {
        let (all, history) = (size(self.bytes), size(self.history_bytes));
        [
            ("Revision", self.revision.to_string()),
            ("Compacted at", self.compact_revision.map_or("never".into(), |at| at.to_string())),
            ("Keys", self.keys.to_string()),
            ("Data", format!("{all}, of which compaction would free {history}")),
        ]
    }

    pub(super) fn tables(&self) -> [String; 2] {
        [
            prefix_table("LARGEST PREFIXES", &self.prefixes_by_bytes),
            prefix_table("BUSIEST PREFIXES", &self.prefixes_by_revisions),
        ]
    }

    pub(super) fn table_of_current_keys(&self) -> String {
        let row = |it: &Usage| [it.prefix.clone(), it.keys.to_string(), size(it.bytes)];
        let titles = ["LARGEST PREFIXES", "KEYS", "SIZE"].map(String::from);
        table([titles].into_iter().chain(self.prefixes_by_bytes.iter().map(row)))
    }
}

fn prefix_table(title: &str, prefixes: &[Usage]) -> String {
    let row = |Usage { prefix, keys, revisions, bytes, history_bytes }: &Usage| {
        [
            prefix.clone(),
            keys.to_string(),
            revisions.to_string(),
            size(*bytes),
            size(*history_bytes),
        ]
    };
    let titles = [title, "KEYS", "REVISIONS", "SIZE", "HISTORY"].map(String::from);
    table([titles].into_iter().chain(prefixes.iter().map(row)))
}
