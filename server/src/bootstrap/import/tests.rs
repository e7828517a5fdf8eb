//! The states that a real etcd is hard to stop in. `e2e/storage` imports real directories.

use std::collections::BTreeMap;
use std::fs::File;

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::V2Request;
use quorate_proto::raftpb;
use quorate_wal::{Metadata, OsDirectory, Wal};
use tempfile::TempDir;

use super::*;
use crate::bootstrap::stored;
use crate::bootstrap::stored::tests::{entry, leaders_snapshot, member, refusal, reopen};
use crate::disk::{DirSettings, Owner, bbolt};
use crate::state::Membership;
use crate::state::tests::{put, rows_of};

/// etcd's directory, with a founding entry and then `entries` in the log, all committed but none
/// in the database.
fn etcd_directory(entries: &[raftpb::Entry]) -> (TempDir, Layout, Wal) {
    let temp = TempDir::new().unwrap();
    let layout = Layout::new(temp.path(), None);
    layout.volume.create_dir(&layout.wal).unwrap();
    layout.volume.create_dir(&layout.etcd_snapshots()).unwrap();
    write_database(&layout.etcd_database(), &State::new(LocalRules::default()));
    let log_dir = Arc::new(OsDirectory::open(&layout.wal).unwrap());
    let owner = Metadata { member_id: 1, cluster_id: 9 };
    let mut wal = Wal::create(log_dir, quorate_wal::Options::default(), owner).unwrap();
    for entry in [stored::founding_entry((&member(1), 1))].iter().chain(entries) {
        wal.append_entry(entry.index, entry.term, entry.r#type, entry.data());
        wal.append_hard_state(entry.term, 1, entry.index);
    }
    wal.sync().unwrap();
    (temp, layout, wal)
}

fn write_database(path: &Path, state: &State) {
    snapshot::write(state.view(), File::create(path).unwrap()).unwrap();
}

fn v2_write(index: u64, method: &str, path: &str) -> raftpb::Entry {
    let request =
        V2Request { id: index, method: method.into(), path: path.into(), ..Default::default() };
    raftpb::Entry { r#type: 0, term: 2, index, data: Some(request.encode_to_vec().into()) }
}

#[test]
fn an_import_that_stops_before_its_last_step_is_repeated_with_what_etcd_wrote_since() {
    let (temp, layout, mut wal) = etcd_directory(&[entry(2, 2, put("color", "teal"))]);
    assert_eq!(reopen(temp.path()).state.view().revision(), 2);
    assert_eq!(layout.owner().unwrap(), Owner::Quorate);

    let kept = Layout::new(&layout.before_import(), None);
    fs::copy(kept.etcd_database(), layout.etcd_database()).unwrap();
    layout
        .volume
        .create_dir(&layout.before_import().with_added_extension("tmp").join("member"))
        .unwrap();
    wal.append_entry(3, 2, 0, entry(3, 2, put("color", "red")).data());
    wal.append_hard_state(2, 1, 3);
    wal.sync().unwrap();

    let stored = reopen(temp.path());
    assert_eq!((stored.state.view().revision(), stored.entries.len()), (3, 3));
    assert_eq!(stored.hard_state, raftpb::HardState { term: 2, vote: 1, commit: 3 });
    let names: Vec<_> = layout
        .volume
        .list(temp.path())
        .unwrap()
        .iter()
        .map(|it| files::name(it).to_owned())
        .collect();
    assert_eq!(names, ["etcd-before-import", "etcd-before-import.2", "member"]);
    assert_eq!(reopen(&kept.root).state.view().revision(), 2);
}

#[test]
fn a_snapshot_that_etcd_was_installing_is_used_only_if_its_log_says_so() {
    let (leader, _) = leaders_snapshot();
    for (commit, has_file, index) in [(50, true, Some(50)), (1, true, Some(1)), (50, false, None)] {
        let (temp, layout, mut wal) = etcd_directory(&[]);
        if has_file {
            write_database(&layout.etcd_snapshots().join("0000000000000032.snap.db"), &leader);
        }
        wal.append_snapshot_marker(50, 3, &[]);
        wal.append_hard_state(3, 0, commit);
        wal.sync().unwrap();
        let Some(index) = index else {
            assert!(refusal(temp.path()).contains("resumes only after 50"));
            continue;
        };
        let stored = reopen(temp.path());
        assert_eq!(stored.state.view().applied_index(), index);
        assert_eq!(rows_of(stored.state.view()) == rows_of(leader.view()), index == 50);
        assert_eq!(layout.volume.list(&layout.etcd_snapshots()).unwrap(), [layout.etcd_database()]);
    }
}

#[test]
fn v2_keys_are_refused_until_they_are_deleted_and_then_never_reach_a_peer() {
    let writes = [v2_write(2, "PUT", "/1/jobs/a"), v2_write(3, "DELETE", "/1/jobs")];
    let (temp, layout, _) = etcd_directory(&writes[..1]);
    assert!(refusal(temp.path()).contains("\"/jobs/a\""));
    assert_eq!(
        layout.volume.list(&layout.member()).unwrap(),
        [layout.etcd_snapshots(), layout.wal]
    );

    let (temp, layout, _) = etcd_directory(&writes);
    // The first import stops just before its last step.
    let settings = DirSettings { data_dir: temp.path().into(), ..Default::default() };
    let log_dir = OsDirectory::open(&layout.wal).unwrap();
    run(&DataDir::open(&settings).unwrap(), &log_dir, LocalRules::default()).unwrap();
    let kept = Layout::new(&layout.before_import(), None);
    fs::copy(kept.etcd_database(), layout.etcd_database()).unwrap();
    for _start in 0..2 {
        let stored = reopen(temp.path());
        assert_eq!((stored.state.view().applied_index(), stored.entries.len()), (3, 0));
    }
}

/// etcd 3.4's directory after a snapshot at index 2 and one at 4. Member 2 joined at 3, which the
/// database does not know. Returns the newer `.snap` file.
fn directory_with_two_snapshots(last_entry: raftpb::Entry) -> (TempDir, Layout, Wal, PathBuf) {
    let joins = raftpb::Entry { term: 2, ..stored::founding_entry((&member(2), 3)) };
    let (temp, layout, mut wal) = etcd_directory(&[entry(2, 2, put("a", "1")), joins, last_entry]);
    let mut state = State::new(LocalRules::default());
    let mut path = PathBuf::new();
    for (index, ids) in [(2, &[1][..]), (4, &[1, 2])] {
        let members = state_at((index, 2), ids, 4).view().membership().clone();
        let saved =
            raftpb::Snapshot { data: Some(members.to_v2_json().into()), ..Default::default() };
        let data = Bytes::from(saved.encode_to_vec());
        path = layout.etcd_snapshots().join(format!("{:016x}-{index:016x}.snap", 2));
        fs::write(&path, v2::Envelope { crc: crc32c::crc32c(&data), data }.encode_to_vec())
            .unwrap();
    }
    wal.append_snapshot_marker(2, 2, &[]);
    wal.sync().unwrap();
    state.set_applied(4, 2);
    write_database(&layout.etcd_database(), &state);
    (temp, layout, wal, path)
}

#[test]
fn the_log_makes_up_for_a_snap_file_that_is_damaged_or_gone() {
    let harms: [fn(&Path); 4] = [
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, &fs::read(path).unwrap()[..20]).unwrap(),
        |path| fs::write(path, [0; 512]).unwrap(),
        |path| fs::rename(path, path.with_added_extension("broken")).unwrap(),
    ];
    for (harm, is_marked) in harms.into_iter().flat_map(|harm| [(harm, false), (harm, true)]) {
        let harmed = |last_entry| {
            let (temp, _, mut wal, newest) = directory_with_two_snapshots(last_entry);
            if is_marked {
                wal.append_snapshot_marker(4, 2, &[]);
                wal.sync().unwrap();
            }
            harm(&newest);
            temp
        };
        let temp = harmed(entry(4, 2, put("b", "2")));
        let stored = reopen(temp.path());
        assert_eq!(stored.state.view().membership().conf_state().voters, [1, 2]);

        let temp = harmed(v2_write(4, "PUT", "/1/jobs/a"));
        assert!(refusal(temp.path()).contains("\"/jobs/a\""));
    }
}

#[test]
fn a_damaged_snap_file_that_the_log_cannot_make_up_for_is_named() {
    let (temp, layout, mut wal, _) = directory_with_two_snapshots(entry(4, 2, put("b", "2")));
    wal.append_snapshot_marker(50, 3, &[]);
    wal.append_hard_state(3, 0, 50);
    wal.sync().unwrap();
    write_database(&layout.etcd_database(), &leaders_snapshot().0);
    let name = "0000000000000003-0000000000000032.snap";
    fs::write(layout.etcd_snapshots().join(name), "").unwrap();
    assert!(refusal(temp.path()).contains(&format!("{name} is damaged")));
}

/// A state at `applied` that lists these members, as etcd of that minor version would store it.
fn state_at((index, term): (u64, u64), ids: &[u64], minor: u64) -> State {
    let (mut state, mut members) = (State::new(LocalRules::default()), Membership::default());
    ids.iter().for_each(|id| members.insert(member(*id)));
    members.set_cluster_version(Some(semver::Version::new(3, minor, 0)));
    state.replace_membership(members);
    state.set_applied(index, term);
    state
}

#[test]
fn entries_of_an_old_leader_that_the_database_has_overtaken_are_dropped() {
    for (minor, logged_term, applied_term) in [(5, 2, 3), (7, 2, 3), (7, 3, 2)] {
        let (temp, layout, mut wal) = etcd_directory(&[]);
        for index in 2..=4 {
            wal.append_entry(index, logged_term, 0, entry(index, 0, put("never", "x")).data());
        }
        wal.append_hard_state(4, 2, 1);
        wal.sync().unwrap();
        write_database(&layout.etcd_database(), &state_at((3, applied_term), &[1], minor));
        for _start in 0..2 {
            let stored = reopen(temp.path());
            assert_eq!(replay::applied(&stored.state), Position { index: 3, term: applied_term });
            assert_eq!(stored.entries, []);
            assert_eq!(stored.hard_state, raftpb::HardState { term: 4, vote: 2, commit: 3 });
        }
    }
}

#[test]
fn a_term_that_no_file_records_is_not_guessed() {
    for (minor, imports) in [(0, false), (4, false), (5, true)] {
        let (temp, layout, _) = etcd_directory(&[entry(2, 2, put("a", "1"))]);
        write_database(&layout.etcd_database(), &state_at((5, 3), &[1], minor));
        let log_dir = OsDirectory::open(&layout.wal).unwrap();
        let inspected = read(&layout, &log_dir, LocalRules::default()).unwrap();
        assert_eq!(inspected.state.view().applied_index(), 5);
        if imports {
            assert_eq!(replay::applied(&reopen(temp.path()).state), Position { index: 5, term: 3 });
        } else {
            assert!(refusal(temp.path()).contains("Start etcd on it once more"));
            assert_eq!(layout.owner().unwrap(), Owner::Etcd);
        }
    }
}

#[test]
fn the_term_of_the_cluster_that_a_backup_came_from_is_ignored() {
    // At 3.6 in the last case, because etcd 3.4 stopped before it could set the version.
    for (minor, backups_term) in [(4, 1), (4, 3), (4, 9), (6, 9)] {
        let (temp, layout, mut wal) = etcd_directory(&[]);
        wal.append_entry(2, 2, 0, &[]);
        wal.append_hard_state(3, 2, 1);
        wal.sync().unwrap();
        write_database(&layout.etcd_database(), &state_at((2, backups_term), &[1], minor));
        let stored = reopen(temp.path());
        assert_eq!(replay::applied(&stored.state), Position { index: 2, term: 2 });
        assert_eq!(stored.hard_state, raftpb::HardState { term: 3, vote: 2, commit: 2 });
    }
}

#[test]
fn a_change_of_members_that_only_the_database_has_seen_is_kept_or_refused() {
    for (ids, has_conf_state, imports) in
        [(&[1, 2][..], true, true), (&[1], false, true), (&[1, 2], false, false)]
    {
        let (temp, layout, _) = etcd_directory(&[entry(2, 2, put("a", "1"))]);
        let path = layout.etcd_database();
        write_database(&path, &state_at((5, 2), ids, 5));
        if !has_conf_state {
            rename_in_file(&path, "confState", "confStatf");
        }
        if imports {
            assert_eq!(reopen(temp.path()).state.view().membership().conf_state().voters, ids);
        } else {
            assert!(refusal(temp.path()).contains("Start etcd on it once more"));
            assert_eq!(layout.owner().unwrap(), Owner::Etcd);
        }
    }
}

/// bbolt has no checksum on its rows.
fn rename_in_file(path: &Path, from: &str, to: &str) {
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
    bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_first_start_that_ended_before_the_database_was_complete_holds_nothing() {
    let write_bucket = |layout: &Layout, name: &str| {
        let buckets = BTreeMap::from([(Vec::from(name), BTreeMap::<Vec<u8>, Vec<u8>>::new())]);
        let file = File::create(layout.etcd_database()).unwrap();
        bbolt::write(&buckets, &file).unwrap();
        // As etcd 3.6 grows it at its first commit.
        file.set_len(16 << 20).unwrap();
    };
    let (temp, layout, _) = etcd_directory(&[]);
    write_bucket(&layout, "meta");
    assert_eq!(reopen(temp.path()).entries.len(), 1);

    let (temp, layout, _) = etcd_directory(&[]);
    layout.volume.remove(&layout.wal).unwrap();
    write_bucket(&layout, "meta");
    stored::check_unused(&layout).unwrap();
    write_bucket(&layout, "another program's");
    assert!(refusal(temp.path()).contains("not one of etcd's"));
}

#[test]
fn a_directory_that_etcd_holds_or_whose_log_is_elsewhere_is_refused() {
    let (temp, layout, _) = etcd_directory(&[]);
    let lock = layout.volume.lock(&layout.etcd_database()).unwrap();
    assert!(refusal(temp.path()).contains("running etcd"));
    drop(lock);

    layout.volume.remove(&layout.wal).unwrap();
    stored::check_unused(&layout).unwrap();
    write_database(&layout.etcd_database(), &leaders_snapshot().0);
    assert!(refusal(temp.path()).contains("--wal-dir"));
}
