use quorate_proto::raftpb;

/// An entry of the WAL, as consensus and the state take it.
pub(crate) fn raft_entry(entry: &quorate_wal::Entry) -> raftpb::Entry {
    let data = Some(entry.data.clone()).filter(|data| !data.is_empty());
    raftpb::Entry { r#type: entry.kind, term: entry.term, index: entry.index, data }
}
