//! The bytes, as an independent protobuf decoder sees them.

use prost::Message;

use super::*;

/// etcd's view of a record, without the stamp.
#[derive(Message)]
struct PlainRecord {
    #[prost(int64, required, tag = "1")]
    kind: i64,
    #[prost(uint32, required, tag = "2")]
    crc: u32,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

fn sample() -> (MemoryDirectory, Vec<PlainRecord>) {
    let (dir, mut wal) = create(4096);
    wal.append_entry(1, 2, 0, b"value");
    wal.append_hard_state(2, 3, 1);
    wal.sync().unwrap();
    let bytes = dir.read(FIRST).unwrap();
    let (mut rest, mut records) = (&bytes[..], Vec::new());
    while let [a, b, c, d, 0, 0, 0, top] = rest[..8]
        && let len @ 1.. = u32::from_le_bytes([a, b, c, d]) as usize
    {
        let padding = usize::from(top & 7);
        assert_eq!(((len + padding) % 8, top >= 0x80), (0, padding > 0));
        records.push(PlainRecord::decode(&rest[8..8 + len]).unwrap());
        rest = &rest[8 + len + padding..];
    }
    (dir, records)
}

#[test]
fn records_have_etcds_kinds_fields_and_running_checksum() {
    let expected: [(i64, &[u8]); 5] = [
        (4, b""),
        (1, b"\x08\xa1\x01\x10\xc1\x01"),
        (5, b"\x08\x00\x10\x00"),
        (2, b"\x08\x00\x10\x02\x18\x01\x22\x05value"),
        (3, b"\x08\x02\x10\x03\x18\x01"),
    ];
    let (records, mut all) = (sample().1, Vec::new());
    assert_eq!(records.len(), expected.len());
    for (record, (kind, data)) in records.iter().zip(expected) {
        all.extend(data);
        assert_eq!((record.kind, &record.data[..], record.crc), (kind, data, crc32c::crc32c(&all)));
    }
}

#[test]
fn a_log_without_stamps_is_read_and_continued() {
    let (dir, records) = sample();
    let stamped = read(&dir, 0).unwrap();
    let mut plain = Vec::new();
    for message in records.iter().map(Message::encode_to_vec) {
        let padding = (message.len().next_multiple_of(8) - message.len()) as u64;
        let top = if padding > 0 { 0x80 | padding } else { 0 };
        plain.extend((top << 56 | message.len() as u64).to_le_bytes());
        plain.extend(message);
        plain.resize(plain.len() + padding as usize, 0);
    }
    replace(&dir, FIRST, &plain);
    let (mut wal, log) = open(&dir, 4096).unwrap();
    assert_eq!(log, stamped);
    write(&mut wal, 2..=3, b"");
    assert_eq!(indexes(&read(&dir, 0).unwrap()), [1, 2, 3]);
}
