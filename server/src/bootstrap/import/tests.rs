//! The states that a real etcd is hard to stop in. `e2e/storage` imports real directories.

use std::fs::File;

use prost::Message;
use quorate_proto::etcdserverpb::V2Request;
use quorate_proto::raftpb;
use quorate_wal::{Metadata, OsDirectory, Wal};
use tempfile::TempDir;

use super::*;
use crate::bootstrap::stored::tests::{entry, leaders_snapshot, member, refusal, reopen};
use crate::disk::{DirSettings, Owner};
use crate::state::tests::{put, rows_of};

/// etcd's directory, with a founding entry and then `entries` in the log, all committed but none
/// in the database.
fn etcd_directory(entries: &[raftpb::Entry]) -> (TempDir, Layout, Wal) {
    let temp = TempDir::new().unwrap();
    let layout = Layout::new(temp.path(), None);
    files::create_dir(&layout.wal).unwrap();
    files::create_dir(&layout.etcd_snapshots()).unwrap();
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
    files::create_dir(&layout.before_import().with_added_extension("tmp").join("member")).unwrap();
    wal.append_entry(3, 2, 0, entry(3, 2, put("color", "red")).data());
    wal.append_hard_state(2, 1, 3);
    wal.sync().unwrap();

    let stored = reopen(temp.path());
    assert_eq!((stored.state.view().revision(), stored.entries.len()), (3, 3));
    assert_eq!(stored.hard_state, raftpb::HardState { term: 2, vote: 1, commit: 3 });
    let names: Vec<_> =
        files::list(temp.path()).unwrap().iter().map(|it| files::name(it).to_owned()).collect();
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
        assert_eq!(files::list(&layout.etcd_snapshots()).unwrap(), [layout.etcd_database()]);
    }
}

#[test]
fn v2_keys_are_refused_until_they_are_deleted_and_then_never_reach_a_peer() {
    let writes = [v2_write(2, "PUT", "/1/jobs/a"), v2_write(3, "DELETE", "/1/jobs")];
    let (temp, layout, _) = etcd_directory(&writes[..1]);
    assert!(refusal(temp.path()).contains("\"/jobs/a\""));
    assert_eq!(files::list(&layout.member()).unwrap(), [layout.etcd_snapshots(), layout.wal]);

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

#[test]
fn a_directory_that_etcd_holds_or_whose_log_is_elsewhere_is_refused() {
    let (temp, layout, _) = etcd_directory(&[]);
    let lock = files::lock(&layout.etcd_database()).unwrap();
    assert!(refusal(temp.path()).contains("running etcd"));
    drop(lock);

    files::remove(&layout.wal).unwrap();
    stored::check_unused(&layout).unwrap();
    write_database(&layout.etcd_database(), &leaders_snapshot().0);
    assert!(refusal(temp.path()).contains("--wal-dir"));
}
