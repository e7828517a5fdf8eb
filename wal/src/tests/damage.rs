//! One test for each row of the recovery table in `docs/storage.md`.

use proptest::prelude::*;

use super::*;

/// Entries 1 and 2 synced apart, then 3 to 5 in one write. Returns where each of those three ends,
/// after where they begin.
fn with_last_write(data: &[u8]) -> (MemoryDirectory, Vec<usize>) {
    let (dir, mut wal) = create(8192);
    write(&mut wal, 1..=2, data);
    let mut ends = vec![end(&dir)];
    for index in 3..=5 {
        wal.append_entry(index, 1, 0, data);
        ends.push(ends[0] + wal.buffered_bytes());
    }
    wal.flush().unwrap();
    (dir, ends)
}

#[track_caller]
fn refusal(dir: &MemoryDirectory) -> String {
    let before: Vec<_> = segments(dir).iter().map(|name| dir.read(name).unwrap()).collect();
    let error = open(dir, 8192).map(|(_, log)| log).unwrap_err();
    assert!(error.is_damage() && error.to_string().contains("restore a snapshot"), "{error}");
    assert!(segments(dir).iter().map(|name| dir.read(name).unwrap()).eq(before));
    error.to_string()
}

/// Checks that the log opens with entries up to `last`, and that it can then be continued.
#[track_caller]
fn assert_recovers(dir: &MemoryDirectory, last: u64) {
    let (mut wal, log) = open(dir, 8192).unwrap();
    assert_eq!(indexes(&log), Vec::from_iter(1..=last));
    assert_eq!(read(dir, 0).unwrap().torn_tail, None);
    write(&mut wal, [last + 1], b"next");
    assert_eq!(indexes(&read(dir, 0).unwrap()), Vec::from_iter(1..=last + 1));
}

#[test]
fn a_tail_cut_at_any_byte_keeps_the_whole_records_before_it() {
    let (dir, ends) = with_last_write(&[7; 201]);
    let whole = dir.read(FIRST).unwrap();
    for cut in ends[0]..=ends[3] {
        let mut zeroed = whole[..cut].to_vec();
        zeroed.resize(whole.len(), 0);
        for bytes in [&zeroed, &whole[..cut]] {
            let kept = ends[1..].iter().filter(|&&end| bytes.get(..end) == Some(&whole[..end]));
            let dir = MemoryDirectory::default();
            replace(&dir, FIRST, bytes);
            assert_recovers(&dir, 2 + kept.count() as u64);
        }
    }
}

#[test]
fn any_sectors_of_the_last_write_may_be_missing() {
    for survivors in 0..128 {
        let (dir, ends) = with_last_write(&[7; 900]);
        let (whole, mut sector) = (dir.read(FIRST).unwrap(), 0);
        dir.crash(|| {
            sector += 1;
            survivors >> (sector - 1) & 1 == 1
        });
        let torn = dir.read(FIRST).unwrap();
        let kept = ends[1..].iter().filter(|&&end| torn[..end] == whole[..end]);
        assert_recovers(&dir, 2 + kept.count() as u64);
    }
}

#[test]
fn no_flipped_bit_changes_the_log_unnoticed() {
    let (dir, mut wal) = create(512);
    for index in 1..=8 {
        wal.append_entry(index, 1, 0, &b"some value"[..index as usize]);
        wal.append_hard_state(1, 2, index);
        wal.sync().unwrap();
    }
    let (intact, names) = (read(&dir, 0).unwrap(), segments(&dir));
    assert_eq!(names.len(), 2);
    for name in names {
        let whole = dir.read(&name).unwrap();
        for (offset, bit) in
            (0..whole.len()).flat_map(|offset| (0..8).map(move |bit| (offset, bit)))
        {
            let mut bytes = whole.clone();
            bytes[offset] ^= 1 << bit;
            replace(&dir, &name, &bytes);
            match read(&dir, 0) {
                // Padding and free space mean nothing.
                Ok(log) if whole[offset] == 0 => {
                    assert_eq!(Recovered { torn_tail: None, ..log }, intact)
                }
                Ok(log) => panic!("bit {bit} of byte {offset} in {name} gave {log:?}"),
                Err(error) => assert!(error.to_string().contains(&name), "{error}"),
            }
        }
        replace(&dir, &name, &whole);
    }
}

#[test]
fn damage_that_looks_torn_is_refused_if_a_later_write_followed_its_sync() {
    let (dir, _) = with_last_write(&[0; 1100]);
    let mut bytes = dir.read(FIRST).unwrap();
    bytes[1500] = 1;
    replace(&dir, FIRST, &bytes);
    assert!(refusal(&dir).contains("was synced"));

    let (dir, _) = with_last_write(&[7; 1100]);
    let mut bytes = dir.read(FIRST).unwrap();
    bytes[1024..2048].fill(0);
    replace(&dir, FIRST, &bytes);
    assert!(refusal(&dir).contains("was synced"));
}

#[test]
fn a_whole_last_record_with_a_wrong_length_or_checksum_is_refused_with_its_offset() {
    for (place, reason) in [(1, "length"), (50, "checksum")] {
        let (dir, ends) = with_last_write(&[7; 100]);
        let mut bytes = dir.read(FIRST).unwrap();
        bytes[ends[2] + place] ^= 1;
        replace(&dir, FIRST, &bytes);
        let message = refusal(&dir);
        assert!(message.contains(&format!("{FIRST} is damaged at byte {}", ends[2])), "{message}");
        assert!(message.contains(reason), "{message}");
    }
}

fn three_segments(owner: Metadata) -> (MemoryDirectory, Vec<String>) {
    let dir = MemoryDirectory::default();
    let mut wal = Wal::create(Arc::new(dir.clone()), options(1024), owner).unwrap();
    write(&mut wal, 1..=18, &[7; 100]);
    let names = segments(&dir);
    assert_eq!(names.len(), 3);
    (dir, names)
}

#[test]
fn an_earlier_segment_cut_anywhere_is_refused() {
    let (dir, names) = three_segments(OWNER);
    let whole = dir.read(&names[1]).unwrap();
    for cut in 0..=whole.iter().rposition(|&byte| byte != 0).unwrap() {
        replace(&dir, &names[1], &whole[..cut]);
        refusal(&dir);
    }
}

#[test]
fn a_missing_segment_is_refused() {
    let (dir, names) = three_segments(OWNER);
    dir.remove(&names[1]).unwrap();
    assert!(refusal(&dir).contains("lacks log segment number 0000000000000001"));
}

#[test]
fn an_emptied_last_segment_is_refused() {
    let (dir, names) = three_segments(OWNER);
    replace(&dir, &names[2], &[0; 1024]);
    assert!(refusal(&dir).contains("header"));
}

#[test]
fn another_members_segment_is_refused() {
    let (dir, names) = three_segments(OWNER);
    let (other, _) = three_segments(Metadata { member_id: 0xa2, ..OWNER });
    replace(&dir, &names[2], &other.read(&names[2]).unwrap());
    assert!(refusal(&dir).contains("another member"));
}

#[test]
fn a_gap_between_entries_is_refused() {
    let (dir, mut wal) = create(1024);
    write(&mut wal, [1, 2, 4], b"");
    assert!(refusal(&dir).contains("entry 4 follows entry 2"));
}

proptest! {
    #[test]
    fn no_bytes_cause_a_panic_or_invent_an_entry(
        edits in prop::collection::vec((0..400usize, prop::collection::vec(any::<u8>(), 1..12)), 1..4),
        len in 0..600usize,
    ) {
        let (dir, _) = with_last_write(b"value");
        let (intact, mut bytes) = (read(&dir, 0).unwrap(), dir.read(FIRST).unwrap());
        for (offset, garbage) in edits {
            bytes[offset..][..garbage.len()].copy_from_slice(&garbage);
        }
        replace(&dir, FIRST, &bytes[..len]);
        if let Ok(log) = read(&dir, 0) {
            prop_assert!(intact.entries.starts_with(&log.entries));
        }
    }
}
