use std::collections::BTreeMap;
use std::io::{self, Write};

use proptest::prelude::*;

use super::page::{BRANCH, HEADER_BYTES, Header, Meta};
use super::*;
use crate::state::tests::seeded;

const PAGE: usize = 4096;

type Buckets = BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Vec<u8>>>;

impl Source for Buckets {
    fn buckets(&self) -> Vec<&[u8]> {
        self.keys().map(Vec::as_slice).collect()
    }

    fn rows(
        &self,
        bucket: usize,
        mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.values().nth(bucket).unwrap().iter().try_for_each(|(key, value)| visit(key, value))
    }
}

fn encode(buckets: &Buckets) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(buckets, &mut bytes).unwrap();
    assert_eq!(bytes.len() as u64, size(buckets));
    bytes
}

fn decode(bytes: &[u8]) -> Result<Buckets, String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let read = || {
        let (mut reader, mut buckets) = (Reader::open(&file)?, Buckets::new());
        for bucket in reader.buckets()? {
            let rows = buckets.entry(bucket.name.clone()).or_default();
            reader.rows(&bucket, |key, value| {
                rows.insert(key.into(), value.into());
                Ok(())
            })?;
        }
        Ok(buckets)
    };
    read().map_err(|error| match error {
        ReadError::Invalid(reason) => reason,
        ReadError::Io(error) => panic!("bad bytes were taken for a bad disk: {error}"),
    })
}

fn one_bucket(rows: u32, key_bytes: usize, value_bytes: usize) -> Buckets {
    let row = |n: u32| (format!("{n:0key_bytes$}").into(), vec![n as u8; value_bytes]);
    [("key".into(), (0..rows).map(row).collect())].into()
}

/// The offset and header of each branch.
fn branches(bytes: &[u8]) -> Vec<(usize, Header)> {
    let (mut offset, mut found) = (2 * PAGE, Vec::new());
    while let Some(header) = Header::parse(&bytes[offset..]) {
        let next = offset + (header.overflow as usize + 1) * PAGE;
        found.extend((header.kind == BRANCH).then_some((offset, header)));
        offset = next;
    }
    found
}

fn buckets() -> impl Strategy<Value = Buckets> {
    let key = (any::<u16>(), prop_oneof![6 => 1..4usize, 1 => 500..3000usize])
        .prop_map(|(n, repeats)| n.to_be_bytes().repeat(repeats));
    let value =
        (any::<u8>(), prop_oneof![6 => 0..300usize, 2 => 3900..4200usize, 1 => 0..20_000usize])
            .prop_map(|(fill, len)| vec![fill; len]);
    let name = prop::collection::vec(any::<u8>(), 1..9);
    prop::collection::btree_map(name, prop::collection::btree_map(key, value, 0..120), 0..4)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn what_is_written_is_read_back(buckets in buckets()) {
        let bytes = encode(&buckets);
        prop_assert!(branches(&bytes).iter().all(|(_, header)| header.count >= 2));
        prop_assert!(decode(&bytes).unwrap() == buckets);
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn no_bytes_cause_a_panic_or_give_more_than_the_file_holds(
        edits in prop::collection::vec((0..16usize, 0..100usize, prop_oneof![0..20u8, any::<u8>()]), 1..6),
    ) {
        let mut bytes = encode(&one_bucket(24, 900, 100));
        let pages = bytes.len() / PAGE;
        for (page, offset, byte) in edits {
            bytes[page % pages * PAGE + offset] = byte;
        }
        let rows = decode(&bytes).unwrap_or_default().into_values().flatten();
        prop_assert!(rows.map(|(key, value)| key.len() + value.len()).sum::<usize>() <= bytes.len());
    }
}

#[test]
fn a_deep_tree_is_read_back_and_values_of_any_size_waste_little() {
    for (rows, key_bytes, value_bytes) in
        [(600, 1000, 0), (300, 17, 2100), (100, 17, 4100), (9000, 17, 30)]
    {
        let buckets = one_bucket(rows, key_bytes, value_bytes);
        let bytes = encode(&buckets);
        assert!(decode(&bytes).unwrap() == buckets);
        let needed = rows as usize * (16 + key_bytes + value_bytes);
        assert!(bytes.len() < needed * 7 / 5, "{} bytes for {needed}", bytes.len());
    }
}

#[test]
fn a_truncated_or_foreign_file_is_refused_with_the_reason() {
    let bytes = encode(&one_bucket(100, 8, 100));
    for len in (100..bytes.len()).step_by(509) {
        assert!(decode(&bytes[..len]).unwrap_err().contains("truncated"), "{len}");
    }
    assert_eq!(decode(&[]).unwrap_err(), "it is empty");
    assert!(decode(&b"PK\x03\x04".repeat(5000)).unwrap_err().contains("bbolt"));
}

#[test]
fn the_newer_intact_meta_page_counts() {
    let buckets = one_bucket(3, 1, 1);
    let bytes = encode(&buckets);
    let meta = Meta::parse(bytes.first_chunk().unwrap()).unwrap();
    for page in 0..2 {
        let with_bad_root = |transaction| {
            let mut bytes = bytes.clone();
            let other = 1 - page;
            bytes[other * PAGE..][..PAGE]
                .copy_from_slice(&Meta { transaction: 5, ..meta }.to_page(other as u64));
            bytes[page * PAGE..][..PAGE]
                .copy_from_slice(&Meta { root: 99, transaction, ..meta }.to_page(page as u64));
            bytes
        };
        assert_eq!(decode(&with_bad_root(4)).unwrap(), buckets);
        let mut newer = with_bad_root(6);
        assert!(decode(&newer).unwrap_err().contains("page 99"));
        newer[page * PAGE + 40] ^= 1;
        assert_eq!(decode(&newer).unwrap(), buckets);
    }
}

#[test]
fn cycles_shared_pages_and_disorder_are_refused() {
    let bytes = encode(&one_bucket(100, 8, 100));
    let (offset, branch) = branches(&bytes).remove(0);
    for (children, reason) in
        [([2, branch.id], "twice"), ([2, 2], "twice"), ([3, 2], "out of order"), ([2, 0], "lacks")]
    {
        let mut bytes = bytes.clone();
        for (place, child) in children.into_iter().enumerate() {
            bytes[offset + HEADER_BYTES + place * 16 + 8..][..8]
                .copy_from_slice(&child.to_le_bytes());
        }
        assert!(decode(&bytes).unwrap_err().contains(reason), "{children:?}");
    }
}
