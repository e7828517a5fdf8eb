//! Hashes, trimming and loading.

use super::*;

/// Takes pairs of revision and hash.
#[track_caller]
fn assert_hashes(node: &Node, expected: &[(i64, u32)]) {
    for &(revision, hash) in expected {
        assert_eq!(
            node.view().hash_kv(revision, no_pause).unwrap().hash,
            hash,
            "at revision {revision}"
        );
    }
}

/// The hash that the compaction caches, and the compaction revision that goes with it.
fn compaction_hash(node: &mut Node, revision: i64) -> (u32, i64) {
    node.ok([compact(revision)]);
    let Some(Effect::Compacted { hash, .. }) = node.state.take_effects().pop() else { panic!() };
    let hash = hash.compute(no_pause);
    assert_eq!(hash.revision, revision);
    (hash.hash, hash.compact_revision)
}

/// The hashes are what etcd 3.7.1 answers after the same requests.
#[test]
fn hash_kv_equals_etcd_s_however_far_trimming_has_got() {
    for budget in [None, Some(1), Some(100)] {
        let node = &mut Node::new();
        let compact = |node: &mut Node, revision| {
            let hash = compaction_hash(node, revision);
            if let Some(budget) = budget {
                node.state.trim(budget);
            }
            hash
        };
        assert_hashes(node, &[(0, 1084519789)]);
        node.ok([grant(7, 600), put("a", "1"), leased_put("b", "2", 7), put("a", "")]);
        node.ok([put("c", "3"), delete("b", ""), put("d", "4"), put("a", "5")]);
        assert_hashes(node, &[(0, 4227916818), (4, 2178602040), (6, 2630233096)]);
        assert_eq!(compact(node, 4), (2178602040, -1));
        assert_hashes(node, &[(0, 3459373073), (5, 287070339), (6, 2974168302)]);
        assert_eq!(compact(node, 6), (2974168302, 4));
        assert_hashes(node, &[(0, 198569622), (7, 2815110269)]);
        node.ok([delete("a", "z")]);
        assert_hashes(node, &[(0, 2724056801), (8, 198569622)]);
        assert_eq!(compact(node, 9), (4126145114, 6));
        assert_hashes(node, &[(0, 1084519789)]);
        node.ok([put("e", "6"), delete("e", ""), put("f", "7")]);
        assert_hashes(node, &[(10, 2765420604), (11, 323032428)]);
        assert_eq!(compact(node, 12), (2263475340, 9));
        assert_hashes(node, &[(0, 421887999)]);
        assert_eq!(node.view().hash_kv(11, no_pause), Err(error::COMPACTED));
        assert_eq!(node.view().hash_kv(13, no_pause), Err(error::FUTURE_REVISION));
    }
}

#[test]
fn hash_covers_leases_but_not_the_place_in_the_log() {
    let mut node = Node::new();
    let empty = node.view().hash(no_pause);
    node.ok([grant(1, 60)]);
    assert_ne!(node.view().hash(no_pause), empty);
    node.ok([revoke(1)]);
    assert_eq!(node.view().hash(no_pause), empty);
}

#[test]
fn trimming_frees_space_in_slices_and_only_then_withholds_events() {
    let mut node = Node::new();
    node.ok([put("a", "v")]);
    let one_revision = node.view().retained_bytes();
    node.ok([put("a", "v"), put("a", "v"), put("a", "v"), compact(5)]);
    let progress = |node: &Node| {
        let view = node.view();
        (view.retained_bytes() / one_revision, view.history_floor(), view.trimmed_revision())
    };
    assert_eq!(progress(&node), (4, -1, -1));
    assert!(node.state.trim(2));
    assert_eq!(progress(&node), (3, 5, -1));
    assert!(!node.state.trim(2));
    assert_eq!(progress(&node), (1, 5, 5));
    assert_eq!(node.view().previous(node.view().get(b"a").unwrap()), None);
}

#[test]
fn a_backup_with_a_bumped_revision_loads() {
    let mut node = Node::new();
    node.ok([put("a", "old"), put("a", "new")]);
    let bumped = RowKey::first_of(1000).to_bytes().as_ref().to_vec();
    node.store.insert((Bucket::Key, bumped.clone()), Vec::new());
    node.store.insert((Bucket::Meta, "scheduledCompactRev".into()), bumped);
    node.restart();
    assert_eq!((node.view().revision(), node.view().trimmed_revision()), (1000, 1000));
    assert_eq!(read(node.view(), &range("\0", "\0")).unwrap().count, 1);
    node.checkpoint();
    assert_eq!(node.store, rows_of(node.view()));
}

#[test]
fn a_damaged_row_is_named() {
    let row = RowKey::first_of(2).to_bytes();
    let cases: [(Bucket, &[u8], &[u8]); 7] = [
        (Bucket::Key, b"short", b""),
        (Bucket::Key, row.as_ref(), b"\x0a\x05a"),
        (Bucket::Meta, b"consistent_index", b"1"),
        (Bucket::Meta, b"finishedCompactRev", b"1"),
        (Bucket::Members, b"a", br#"{"id":11}"#),
        (Bucket::Cluster, b"clusterVersion", b"three"),
        (Bucket::Lease, b"12345678", b"\xff"),
    ];
    for (bucket, key, value) in cases {
        let refusal = Loader::new(LocalRules::default()).add(bucket, key, value).unwrap_err();
        let expected = format!("row \"{}\" of bucket {:?}", key.escape_ascii(), bucket.name());
        assert!(refusal.to_string().starts_with(&expected), "{refusal}");
    }
    let mut loader = Loader::new(LocalRules::default());
    loader.add(Bucket::Key, row.as_ref(), b"").unwrap();
    assert!(loader.add(Bucket::Key, row.as_ref(), b"").is_err());
}
