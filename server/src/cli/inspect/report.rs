//! What `inspect` found, as JSON and as tables. IDs are hexadecimal text in both.

use quorate_wal::Recovered;
use serde::Serialize;

use super::prefixes::{self, Usage};
use crate::cli::display::{size, table};
use crate::disk::Backend;
use crate::state::View;

/// Whatever damage kept from being read is `None`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub kind: &'static str,
    pub format: Option<u32>,
    pub backend: Option<Backend>,
    pub member_id: Option<String>,
    pub cluster_id: Option<String>,
    pub disk_bytes: u64,
    pub integrity: Integrity,
    pub log: Option<Log>,
    pub data: Option<Data>,
}

#[derive(Default, Serialize)]
pub(super) struct Integrity {
    pub ok: bool,
    pub problem: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Log {
    pub last_term: u64,
    pub last_index: u64,
    pub commit_index: u64,
    pub current_term: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data {
    index: u64,
    revision: i64,
    compact_revision: Option<i64>,
    keys: usize,
    bytes: u64,
    history_bytes: u64,
    leases: usize,
    auth_enabled: bool,
    alarms: Vec<String>,
    cluster_version: Option<String>,
    members: Vec<Member>,
    prefixes_by_bytes: Vec<Usage>,
    prefixes_by_revisions: Vec<Usage>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    id: String,
    name: String,
    is_learner: bool,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
}

pub(super) fn hex(id: u64) -> String {
    format!("{id:x}")
}

impl Log {
    pub(super) fn of(log: &Recovered, bytes: u64) -> Self {
        let (last, quorate_wal::HardState { term, commit, .. }) = (log.last(), log.hard_state);
        Self {
            last_term: last.term,
            last_index: last.index,
            commit_index: commit,
            current_term: term,
            bytes,
        }
    }
}

impl Report {
    pub(super) fn describe(&mut self, view: &View, depth: usize, top: usize) {
        let usage = prefixes::measure(view, depth);
        let members = view.membership().members().cloned().map(|member| Member {
            id: hex(member.id),
            name: member.name,
            is_learner: member.is_learner,
            peer_urls: member.peer_urls,
            client_urls: member.client_urls,
        });
        let alarms = view.alarms().iter();
        self.data = Some(Data {
            index: view.applied_index(),
            revision: view.revision(),
            compact_revision: Some(view.compact_revision()).filter(|revision| *revision >= 0),
            keys: view.key_count(),
            bytes: usage.iter().map(|usage| usage.bytes).sum(),
            history_bytes: usage.iter().map(|usage| usage.history_bytes).sum(),
            leases: view.leases().count(),
            auth_enabled: view.auth().enabled(),
            alarms: alarms
                .map(|it| format!("{} on {:x}", it.alarm().as_str_name(), it.member_id))
                .collect(),
            cluster_version: view.membership().cluster_version().map(ToString::to_string),
            members: members.collect(),
            prefixes_by_bytes: prefixes::top(&usage, top, |usage| usage.bytes),
            prefixes_by_revisions: prefixes::top(&usage, top, |usage| usage.revisions),
        });
    }

    pub(super) fn to_tables(&self) -> String {
        let mut tables =
            vec![table(self.facts().into_iter().map(|(name, fact)| [name.into(), fact]))];
        if let Some(data) = &self.data {
            tables.push(member_table(&data.members));
            tables.push(prefix_table("LARGEST PREFIXES", &data.prefixes_by_bytes));
            tables.push(prefix_table("BUSIEST PREFIXES", &data.prefixes_by_revisions));
        }
        tables.join("\n")
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![("Kind", self.kind.to_owned())];
        let format = self.format.zip(self.backend);
        facts.extend(format.map(|(format, backend)| ("Format", format!("{format}, on {backend}"))));
        facts.extend(self.member_id.clone().map(|id| ("Member", id)));
        facts.extend(self.cluster_id.clone().map(|id| ("Cluster", id)));
        facts.push(("Integrity", self.integrity.problem.clone().unwrap_or("ok".into())));
        facts.extend(self.integrity.notes.iter().map(|note| ("Note", note.clone())));
        facts.push(("On disk", size(self.disk_bytes)));
        if let Some(log) = &self.log {
            facts.extend([
                ("Log on disk", size(log.bytes)),
                ("Last term", log.last_term.to_string()),
                ("Last index", log.last_index.to_string()),
                ("Known committed", log.commit_index.to_string()),
            ]);
        }
        if let Some(data) = &self.data {
            facts.extend(self.log.is_none().then(|| ("Last index", data.index.to_string())));
            let (all, history) = (size(data.bytes), size(data.history_bytes));
            facts.extend([
                ("Revision", data.revision.to_string()),
                ("Compacted at", data.compact_revision.map_or("never".into(), |at| at.to_string())),
                ("Keys", data.keys.to_string()),
                ("Data", format!("{all}, of which compaction would free {history}")),
                ("Leases", data.leases.to_string()),
                ("Auth", if data.auth_enabled { "on" } else { "off" }.into()),
            ]);
            facts.extend(data.cluster_version.clone().map(|version| ("Cluster version", version)));
            facts.extend(data.alarms.iter().map(|alarm| ("Alarm", alarm.clone())));
        }
        facts
    }
}

fn member_table(members: &[Member]) -> String {
    let row = |member: &Member| {
        let role = if member.is_learner { "learner" } else { "voter" };
        let (peer_urls, client_urls) = (member.peer_urls.join(","), member.client_urls.join(","));
        [&*member.id, &member.name, role, &peer_urls, &client_urls]
            .map(|cell| cell.escape_debug().to_string())
    };
    let titles = ["MEMBER", "NAME", "ROLE", "PEER URLS", "CLIENT URLS"].map(String::from);
    table([titles].into_iter().chain(members.iter().map(row)))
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
