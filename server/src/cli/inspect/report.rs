//! What `inspect` found, as JSON and as tables. IDs are hexadecimal text in both.

use quorate_proto::quoratepb::SpaceRequest;
use quorate_wal::Recovered;
use serde::Serialize;

use super::prefixes::Breakdown;
use crate::cli::display::{size, table};
use crate::disk::Backend;
use crate::insight::space;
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
    leases: usize,
    auth_enabled: bool,
    alarms: Vec<String>,
    cluster_version: Option<String>,
    members: Vec<Member>,
    #[serde(flatten)]
    breakdown: Breakdown,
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
    pub(super) fn describe(&mut self, view: &View, request: SpaceRequest) {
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
            leases: view.leases().count(),
            auth_enabled: view.auth().enabled(),
            alarms: alarms
                .map(|it| format!("{} on {:x}", it.alarm().as_str_name(), it.member_id))
                .collect(),
            cluster_version: view.membership().cluster_version().map(ToString::to_string),
            members: members.collect(),
            breakdown: space::measure(view, request, &|| true).into(),
        });
    }

    pub(super) fn to_tables(&self) -> String {
        let mut tables =
            vec![table(self.facts().into_iter().map(|(name, fact)| [name.into(), fact]))];
        if let Some(data) = &self.data {
            tables.push(member_table(&data.members));
            tables.extend(data.breakdown.tables());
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
            facts.extend(data.breakdown.facts());
            facts.extend([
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
