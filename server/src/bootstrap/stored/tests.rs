//! Whole directories, stopped at each step that a crash could interrupt.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{InternalRaftRequest, RequestHeader};
use tempfile::TempDir;

use super::*;
use crate::disk::{
    ArrivingSnapshot, Backend, DirSettings, IncomingSnapshot, os, snapshot, transfer,
};
use crate::state::tests::{compact, put, rows_of};

pub(in crate::bootstrap) fn member(id: u64) -> MemberInfo {
    MemberInfo { id, peer_urls: vec![format!("http://m{id}:2380")], ..MemberInfo::default() }
}

pub(in crate::bootstrap) fn entry(index: u64, term: u64, operation: Operation) -> raftpb::Entry {
    let header = Some(RequestHeader { id: index, ..RequestHeader::default() });
    let request = InternalRaftRequest { header, id: 0, operation: Some(operation) };
    raftpb::Entry { r#type: 0, term, index, data: Some(request.encode_to_vec().into()) }
}

fn settings(root: &Path) -> DirSettings {
    DirSettings { data_dir: root.into(), ..DirSettings::default() }
}

pub(super) fn open_with(settings: &DirSettings) -> Result<Option<Stored>, DiskError> {
    open(DataDir::open(settings)?, LocalRules::default())
}

pub(in crate::bootstrap) fn reopen(root: &Path) -> Stored {
    open_with(&settings(root)).unwrap().unwrap()
}

pub(in crate::bootstrap) fn refusal(root: &Path) -> String {
    open_with(&settings(root)).map(drop).unwrap_err().to_string()
}

/// Member 1 of three, with a put logged at index 4 and nothing applied.
pub(super) fn found(settings: &DirSettings) -> Stored {
    let (dir, founders) = (DataDir::open(settings).unwrap(), [3, 1, 2].map(member));
    let mut stored = create(dir, LocalRules::default(), 1, 9, &founders).unwrap();
    log(&mut stored, entry(4, 1, put("color", "teal")));
    stored
}

pub(super) fn log(stored: &mut Stored, entry: raftpb::Entry) {
    stored.wal.append_entry(entry.index, entry.term, entry.r#type, entry.data());
    stored.wal.sync().unwrap();
    stored.entries.push(entry);
}

fn checkpoint(stored: &mut Stored) {
    stored.entries.iter().for_each(|entry| drop(stored.state.apply(entry, |_| false).unwrap()));
    let changes = [stored.state.take_changes(), stored.state.meta_changes()].concat();
    stored.store.commit(&changes).unwrap();
}

/// A leader's state at index 50 of term 3, and its raft snapshot.
pub(in crate::bootstrap) fn leaders_snapshot() -> (State, raftpb::Snapshot) {
    let mut state = State::new(LocalRules::default());
    let founders = [1, 2, 3].map(member);
    let later = [put("color", "red"), put("color", "blue"), compact(3)].into_iter().zip(48..);
    let later = later.map(|(operation, index)| entry(index, 3, operation));
    for entry in founders.iter().zip(1..).map(founding_entry).chain(later) {
        state.set_applied(entry.index - 1, entry.term);
        state.apply(&entry, |_| false).unwrap().unwrap();
    }
    let membership = state.view().membership();
    let metadata =
        raftpb::SnapshotMetadata { conf_state: membership.conf_state(), index: 50, term: 3 };
    let raft = raftpb::Snapshot { data: Some(membership.to_v2_json().into()), metadata };
    (state, raft)
}

/// As a bbolt file, and as the segments of a leader that has stored it.
pub(super) fn both_forms(leader: &State) -> [Vec<u8>; 2] {
    let (temp, mut forms) = (TempDir::new().unwrap(), [Vec::new(), Vec::new()]);
    snapshot::write(leader.view(), &mut forms[0]).unwrap();
    let dir = DataDir::open(&settings(temp.path())).unwrap();
    dir.prepare().unwrap();
    let _store = FreshStore::build(&dir, leader.view(), |_| ()).unwrap();
    transfer::write(leader.view(), &Default::default(), &mut forms[1]).unwrap();
    forms
}

/// From member 2.
pub(super) fn receive(
    stored: &Stored,
    bytes: &[u8],
    raft: &raftpb::Snapshot,
) -> Result<(IncomingSnapshot, State), DiskError> {
    let mut arriving = ArrivingSnapshot::new(stored.dir.clone(), 2, LocalRules::default());
    bytes.chunks(5000).try_for_each(|piece| arriving.take(piece))?;
    arriving.finish(raft)
}

pub(super) fn checkpoint_files(stored: &Stored) -> usize {
    stored.dir.layout.volume.list(&stored.dir.layout.checkpoints()).unwrap().len()
}

#[test]
fn a_member_restarts_from_its_checkpoint_and_log_on_the_engine_it_was_made_with() {
    for (backend, other) in [(Backend::Redb, Backend::Sled), (Backend::Sled, Backend::Redb)] {
        let temp = TempDir::new().unwrap();
        let root = temp.path().join("a/b");
        let mut stored = found(&DirSettings { backend: Some(backend), ..settings(&root) });
        checkpoint(&mut stored);
        log(&mut stored, entry(5, 1, put("color", "red")));
        let (rows, entries) = (rows_of(stored.state.view()), stored.entries.clone());
        assert!(refusal(&root).contains("in use by another process"));
        drop(stored);

        let error = open_with(&DirSettings { backend: Some(other), ..settings(&root) }).map(drop);
        assert!(error.unwrap_err().to_string().contains(&format!("--backend={backend}, not")));
        let stored = reopen(&root);
        assert_eq!((stored.member_id, stored.cluster_id, stored.hard_state.commit), (1, 9, 4));
        assert_eq!((rows_of(stored.state.view()), stored.entries), (rows, entries));
        assert_eq!(fs::metadata(&root).unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn a_first_start_that_is_interrupted_is_repeated_or_completed() {
    let temp = TempDir::new().unwrap();
    fs::create_dir(temp.path().join("lost+found")).unwrap();
    let owner = Metadata { member_id: 5, cluster_id: 6 };
    let start = || {
        let (dir, state) =
            (DataDir::open(&settings(temp.path()))?, State::new(LocalRules::default()));
        dir.prepare()?;
        let fresh = FreshStore::build_first(&dir, state.view(), |_| ())?;
        begin(dir, state, fresh, owner)
    };
    drop(start().unwrap());
    assert!(open_with(&settings(temp.path())).unwrap().is_none());

    start().unwrap().wal.sync().unwrap();
    let stored = reopen(temp.path());
    assert_eq!((stored.member_id, stored.entries.len(), checkpoint_files(&stored)), (5, 0, 2));
    assert!(stored.store.manifest().has_log);
}

#[test]
fn a_missing_or_foreign_log_and_a_newer_format_are_refused() {
    let temp = TempDir::new().unwrap();
    let apart = |data: &str, wal: &str| DirSettings {
        wal_dir: Some(temp.path().join(wal)),
        ..settings(&temp.path().join(data))
    };
    drop(found(&apart("data", "wal")));
    create(DataDir::open(&apart("data2", "wal2")).unwrap(), LocalRules::default(), 2, 9, &[])
        .unwrap();

    assert!(refusal(&temp.path().join("data")).contains("pass --wal-dir"));
    for settings in [apart("data", "wal2"), apart("empty", "wal")] {
        assert!(matches!(open_with(&settings), Err(DiskError::ForeignLog { .. })));
    }
    let manifest = open_with(&apart("data", "wal")).unwrap().unwrap().dir.layout.manifest();
    fs::write(manifest, r#"{"format": 3, "engine": "new"}"#).unwrap();
    assert!(refusal(&temp.path().join("data")).contains("states format 3"));
}

#[test]
fn a_crash_at_any_step_of_receiving_a_snapshot_leaves_a_member_that_starts() {
    let (leader, raft) = leaders_snapshot();
    let steps = ["written", "accepted", "marked", "adopted"];
    for (bytes, last_step) in both_forms(&leader).iter().flat_map(|it| steps.map(|step| (it, step)))
    {
        let temp = TempDir::new().unwrap();
        let mut stored = found(&settings(temp.path()));
        let (incoming, state) = receive(&stored, bytes, &raft).unwrap();
        // A copy keeps what destructors would remove.
        let crashed = TempDir::new().unwrap();
        let after = |step| {
            if step == last_step {
                os::copy(temp.path(), crashed.path()).unwrap();
            }
        };
        after("written");
        incoming.accept().unwrap();
        after("accepted");
        restart_log(&mut stored.wal, &state, raftpb::HardState { term: 3, vote: 0, commit: 50 })
            .unwrap();
        after("marked");
        stored.store.adopt_snapshot(50).unwrap();
        after("adopted");
        assert_eq!(checkpoint_files(&stored), 2);

        let mut stored = reopen(crashed.path());
        assert_eq!(checkpoint_files(&stored), 2, "{last_step}");
        if last_step == "written" {
            assert_eq!((applied(&stored.state).index, stored.entries.len()), (0, 4));
            continue;
        }
        assert_eq!(rows_of(stored.state.view()), rows_of(leader.view()), "{last_step}");
        assert_eq!(
            (stored.hard_state.term, stored.hard_state.commit, stored.entries.len()),
            (3, 50, 0)
        );
        log(&mut stored, entry(51, 3, put("next", "")));
        drop(stored);
        assert_eq!(reopen(crashed.path()).entries, [entry(51, 3, put("next", ""))]);
    }
}

#[test]
fn a_bad_incoming_snapshot_leaves_no_store() {
    let (temp, (leader, raft)) = (TempDir::new().unwrap(), leaders_snapshot());
    let stored = found(&settings(temp.path()));
    let [bytes, segments] = both_forms(&leader);
    let mut flipped = segments.clone();
    flipped[segments.len() / 2] ^= 1;
    let mut earlier = raft.clone();
    earlier.metadata.index = 49;
    let v2_key = r#"{"Root":{"Children":{"1":{"Children":{"k":{"Path":"/1/k","Value":"v"}}}}}}"#;
    let with_v2_key = raftpb::Snapshot { data: Some(v2_key.into()), ..raft.clone() };
    for (bytes, raft, reason) in [
        (&bytes[..9000], &raft, "truncated"),
        (&bytes, &earlier, "index 50"),
        (&bytes, &with_v2_key, "v2 store"),
        (&[], &raft, "empty"),
        (&segments, &earlier, "index 50"),
        (&segments[..segments.len() - 9], &raft, "does not end"),
        (&flipped, &raft, "a frame is damaged"),
    ] {
        let error = receive(&stored, bytes, raft).map(drop).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!(checkpoint_files(&stored), 2);
    }
}

#[test]
fn forcing_a_new_cluster_keeps_every_logged_write_even_past_the_members_own_removal() {
    let temp = TempDir::new().unwrap();
    let mut stored = found(&settings(temp.path()));
    let removal = raftpb::ConfChange {
        r#type: ConfChangeType::ConfChangeRemoveNode.into(),
        node_id: 1,
        ..Default::default()
    };
    log(
        &mut stored,
        raftpb::Entry { r#type: 1, term: 1, index: 5, data: Some(removal.encode_to_vec().into()) },
    );
    log(&mut stored, entry(6, 1, put("shape", "round")));
    let stored = crate::bootstrap::Survivor::new(stored).unwrap().found_alone(7).unwrap();
    let rows = rows_of(stored.state.view());
    drop(stored);

    let stored = reopen(temp.path());
    let (view, membership) = (stored.state.view(), stored.state.view().membership());
    assert_eq!((rows_of(view), view.key_count()), (rows, 2));
    assert_eq!(
        (membership.conf_state().voters, membership.removed().collect()),
        (vec![1], vec![2, 3])
    );
    assert_eq!((stored.hard_state.commit, stored.entries.len()), (7, 0));
}

#[test]
fn a_first_store_is_built_in_the_room_that_a_killed_attempt_took() {
    let temp = TempDir::new().unwrap();
    let dir = DataDir::open(&settings(temp.path())).unwrap();
    dir.prepare().unwrap();
    let files = || dir.layout.volume.list(&dir.layout.values()).unwrap().len();
    for _ in 0..2 {
        let fresh = FreshStore::build_first(&dir, leaders_snapshot().0.view(), |_| ());
        std::mem::forget(fresh.unwrap());
        assert_eq!(files(), 1);
    }
}
