//! Between etcd's raft messages and the `raft` crate's. Fields that only one side has are dropped.

use quorate_proto::raftpb::{ConfState, Entry, Message, SnapshotMetadata};
use raft::eraftpb::{self, ConfChangeType, EntryType, MessageType};

/// Indexed by wire value, which is the same on both sides.
const MESSAGE_TYPES: [MessageType; 19] = [
    MessageType::MsgHup,
    MessageType::MsgBeat,
    MessageType::MsgPropose,
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgUnreachable,
    MessageType::MsgSnapStatus,
    MessageType::MsgCheckQuorum,
    MessageType::MsgTransferLeader,
    MessageType::MsgTimeoutNow,
    MessageType::MsgReadIndex,
    MessageType::MsgReadIndexResp,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
];

pub(super) fn entry_in(entry: Entry) -> eraftpb::Entry {
    eraftpb::Entry {
        entry_type: match entry.r#type {
            0 => EntryType::EntryNormal,
            1 => EntryType::EntryConfChange,
            _ => EntryType::EntryConfChangeV2,
        },
        term: entry.term,
        index: entry.index,
        data: entry.data.unwrap_or_default(),
        ..Default::default()
    }
}

pub(super) fn entry_out(entry: eraftpb::Entry) -> Entry {
    Entry {
        r#type: entry.entry_type as i32,
        term: entry.term,
        index: entry.index,
        data: (!entry.data.is_empty()).then_some(entry.data),
    }
}

pub(super) fn message_in(message: Message) -> eraftpb::Message {
    let mut converted = eraftpb::Message {
        msg_type: MESSAGE_TYPES[message.r#type() as usize],
        to: message.to,
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.into_iter().map(entry_in).collect(),
        commit: message.commit,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context.unwrap_or_default(),
        ..Default::default()
    };
    if converted.msg_type == MessageType::MsgSnapshot
        && let Some(snapshot) = message.snapshot
    {
        let metadata = converted.mut_snapshot().mut_metadata();
        metadata.index = snapshot.metadata.index;
        metadata.term = snapshot.metadata.term;
        metadata.set_conf_state(conf_state_in(&snapshot.metadata.conf_state));
    }
    converted
}

pub(super) fn message_out(message: eraftpb::Message) -> Message {
    Message {
        r#type: message.msg_type as i32,
        to: message.to,
        from: message.from,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.into_iter().map(entry_out).collect(),
        commit: message.commit,
        snapshot: None,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: (!message.context.is_empty()).then_some(message.context),
    }
}

pub(super) fn proposal(from: u64, entries: Vec<Entry>) -> eraftpb::Message {
    let entries = entries.into_iter().map(entry_in).collect();
    eraftpb::Message { msg_type: MessageType::MsgPropose, from, entries, ..Default::default() }
}

pub(super) fn conf_state_in(state: &ConfState) -> eraftpb::ConfState {
    eraftpb::ConfState::from((state.voters.clone(), state.learners.clone()))
}

pub(super) fn snapshot_metadata_out(metadata: &eraftpb::SnapshotMetadata) -> SnapshotMetadata {
    let state = metadata.get_conf_state();
    let (voters, learners) = (state.voters.clone(), state.learners.clone());
    SnapshotMetadata {
        conf_state: ConfState { voters, learners, ..Default::default() },
        index: metadata.index,
        term: metadata.term,
    }
}

/// The single steps from one configuration to another. The state machine has already judged the
/// logged changes, so etcd's change types, whose numbers differ from raft's, never get here.
pub(super) fn conf_changes(
    current: &eraftpb::ConfState,
    wanted: &ConfState,
) -> Vec<eraftpb::ConfChange> {
    let step = |change_type| {
        move |&node_id: &u64| eraftpb::ConfChange { change_type, node_id, ..Default::default() }
    };
    let voters = wanted.voters.iter().filter(|id| !current.voters.contains(id));
    let learners = wanted.learners.iter().filter(|id| !current.learners.contains(id));
    let gone = (current.voters.iter().chain(&current.learners))
        .filter(|id| !wanted.voters.contains(id) && !wanted.learners.contains(id));
    (voters.map(step(ConfChangeType::AddNode)))
        .chain(learners.map(step(ConfChangeType::AddLearnerNode)))
        .chain(gone.map(step(ConfChangeType::RemoveNode)))
        .collect()
}
