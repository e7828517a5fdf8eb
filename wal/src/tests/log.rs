//! What an undamaged log reads back as.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_log_exists_only_after_its_first_sync() {
    let (dir, mut wal) = create(4096);
    wal.append_entry(1, 1, 1, b"founder");
    wal.append_hard_state(1, 7, 1);
    wal.flush().unwrap();
    assert!(!exists(&dir).unwrap());
    wal.sync().unwrap();
    dir.crash(|| false);

    let log = read(&dir, 0).unwrap();
    assert_eq!((log.metadata, log.hard_state), (OWNER, HardState { term: 1, vote: 7, commit: 1 }));
    assert_eq!(log.entries, [Entry { kind: 1, term: 1, index: 1, data: "founder".into() }]);
    assert!(matches!(Wal::create(Arc::new(dir), options(4096), OWNER), Err(Error::Exists { .. })));
}

#[test]
fn a_repeated_index_replaces_what_follows_even_in_earlier_segments() {
    let (dir, mut wal) = create(1024);
    write(&mut wal, 1..=30, &[7; 100]);
    wal.append_entry(3, 2, 0, b"new");
    wal.sync().unwrap();
    let log = read(&dir, 0).unwrap();
    assert_eq!((indexes(&log), log.last()), (vec![1, 2, 3], Position { index: 3, term: 2 }));
    assert_eq!(read(&dir, 25).unwrap().last(), log.last());
}

#[test]
fn a_marker_replaces_the_log_only_if_it_is_confirmed_and_the_log_disagrees() {
    // The marker's index and term, the commit index after it, the next entry, the entries left.
    for (index, term, commit, next, left) in [
        (9, 2, 9, None, vec![]),
        (9, 2, 0, Some(10), vec![10]),
        (2, 2, 2, None, vec![]),
        (2, 1, 2, None, vec![1, 2, 3]),
        (9, 2, 0, None, vec![1, 2, 3]),
        (9, 2, 0, Some(4), vec![1, 2, 3, 4]),
    ] {
        let (dir, mut wal) = create(4096);
        write(&mut wal, 1..=3, b"old");
        wal.append_snapshot_marker(index, term, b"");
        wal.append_hard_state(2, 0, commit);
        next.into_iter().for_each(|next| wal.append_entry(next, 2, 0, b""));
        wal.sync().unwrap();
        assert_eq!(indexes(&read(&dir, 0).unwrap()), left, "marker {index} of term {term}");
    }
}

#[test]
fn reading_skips_all_but_one_segment_before_the_index() {
    let (dir, mut wal) = create(1024);
    wal.append_hard_state(1, 5, 0);
    write(&mut wal, 1..=100, &[7; 100]);
    let log = read(&dir, 90).unwrap();
    assert!((70..90).contains(&log.entries[0].index), "{:?}", indexes(&log));
    assert_eq!((log.last().index, log.hard_state.vote), (100, 5));
}

#[test]
fn purging_keeps_all_after_the_checkpoint_and_the_number_asked_for() {
    let (dir, mut wal) = create(1024);
    write(&mut wal, 1..=100, &[7; 100]);
    let all = segments(&dir).len();
    wal.purge(100, 0).unwrap();
    assert_eq!(segments(&dir).len(), all);
    for checkpoint in 0..60 {
        wal.purge(checkpoint, 1).unwrap();
        assert!(read(&dir, 0).unwrap().entries[0].index <= checkpoint + 1);
    }
    assert!(read(&dir, 0).unwrap().entries[0].index > 50);
    wal.purge(100, 3).unwrap();
    dir.crash(|| false);
    assert_eq!(segments(&dir).len(), 3);
}

#[test]
fn a_full_disk_loses_nothing_and_the_write_can_be_repeated() {
    let (dir, mut wal) = create(1024);
    write(&mut wal, [1], b"");
    dir.set_fault(Some(Fault::DiskFull));
    write(&mut wal, 2..=6, &[7; 100]);
    wal.append_entry(7, 1, 0, &[7; 2000]);
    assert!(wal.sync().unwrap_err().is_out_of_space());
    assert_eq!(read(&dir, 0).unwrap().last().index, 6);

    dir.set_fault(None);
    write(&mut wal, 8..=20, &[7; 100]);
    dir.crash(|| false);
    assert_eq!(indexes(&read(&dir, 0).unwrap()), Vec::from_iter(1..=20));
    assert!(segments(&dir).len() > 1);
}

#[test]
fn a_failed_fsync_is_never_retried() {
    let (dir, mut wal) = create(1024);
    write(&mut wal, [1], b"");
    dir.set_fault(Some(Fault::SyncFails));
    wal.append_entry(2, 1, 0, b"");
    assert!(matches!(wal.sync(), Err(Error::SyncFailed { .. })));
    dir.set_fault(None);
    assert!(matches!(wal.sync(), Err(Error::Poisoned { .. })));
}

#[test]
fn opening_makes_durable_what_it_recovers() {
    let (dir, mut wal) = create(1024);
    write(&mut wal, [1], b"");
    wal.append_entry(2, 1, 0, b"");
    wal.flush().unwrap();
    assert_eq!(open(&dir, 1024).unwrap().1.last().index, 2);
    dir.crash(|| false);
    assert_eq!(read(&dir, 0).unwrap().last().index, 2);
}

#[test]
fn real_segments_are_private_preallocated_and_made_in_the_background() {
    let temp = tempfile::tempdir().unwrap();
    std::fs::create_dir(temp.path().join("lost+found")).unwrap();
    let dir = Arc::new(OsDirectory::open(temp.path()).unwrap());
    let options = Options { first_segment_bytes: 4096, segment_bytes: 16384, ..Options::default() };
    let mut wal = Wal::create(dir.clone(), options, OWNER).unwrap();
    let mut last = 0;
    while segments(&*dir).len() < 3 {
        last += 1;
        write(&mut wal, [last], &[7; 1000]);
    }
    wal.purge(last, 2).unwrap();
    drop(wal);

    let names = segments(&*dir);
    let tail = std::fs::metadata(temp.path().join(&names[1])).unwrap();
    assert_eq!((names.len(), tail.len(), tail.permissions().mode() & 0o777), (2, 16384, 0o600));
    assert_eq!(Wal::open(dir, options, last).unwrap().1.last().index, last);
}

#[test]
fn a_read_can_leave_out_the_data_of_entries() {
    let (dir, mut wal) = create(4096);
    write(&mut wal, 1..=3, b"data");
    let log = read_keeping(&dir, 0, &|entry| entry.index == 2).unwrap();
    let found: Vec<_> = log.entries.iter().map(|it| (it.index, &it.data[..])).collect();
    assert_eq!(found, [(1, &b""[..]), (2, b"data"), (3, b"")]);
}
