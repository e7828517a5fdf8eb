use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::state::tests::seeded;

/// A key and its weight.
type Pair = (u16, usize);

impl Item for Pair {
    type Key = u16;
    type Separator = u16;
    type Guide = Unguided;

    fn key(&self) -> &u16 {
        &self.0
    }

    fn separator(&self) -> u16 {
        self.0
    }

    fn weight(&self) -> usize {
        self.1
    }
}

impl Item for Vec<u8> {
    type Key = [u8];
    type Separator = Self;
    type Guide = Heads;

    fn key(&self) -> &[u8] {
        self
    }

    fn separator(&self) -> Self {
        self.clone()
    }
}

/// Keys that begin alike for shorter and longer than a node keeps, end in zeros, and begin one another.
fn similar_key() -> impl Strategy<Value = Vec<u8>> {
    let part = prop::sample::select(vec![&b"\0"[..], b"a", b"\xff", b"aaaa", &[b'/'; 30]]);
    prop::collection::vec(part, 0..6).prop_map(|parts| parts.concat())
}

/// Checks a subtree's invariants, and returns the depth and width of each of its leaves.
fn leaves(node: &Node<Pair>, keys: std::ops::Range<u16>) -> Vec<(usize, usize)> {
    assert!((1..=MAX_WIDTH).contains(&node.width()));
    let branch = match node {
        Node::Branch(branch) => branch,
        Node::Leaf(items) => {
            assert!(items.iter().all(|(key, _)| keys.contains(key)));
            return vec![(0, items.len())];
        }
    };
    assert_eq!(branch.separators.len() + 1, branch.children.len());
    let separators = branch.separators.iter().map(|separator| separator.0);
    let bounds: Vec<_> = [keys.start].into_iter().chain(separators).chain([keys.end]).collect();
    let below = branch.children.iter().zip(bounds.windows(2)).flat_map(|(child, bounds)| {
        assert_eq!(child.weight, child.node.weight());
        leaves(&child.node, bounds[0]..bounds[1])
    });
    below.map(|(depth, width)| (depth + 1, width)).collect()
}

fn leaf_widths(tree: &Tree<Pair>) -> Vec<usize> {
    let leaves = tree.root.as_ref().map_or(Vec::new(), |root| leaves(root, 0..u16::MAX));
    assert!(leaves.iter().all(|(depth, _)| *depth == leaves[0].0));
    leaves.into_iter().map(|(_, width)| width).collect()
}

fn assert_same(tree: &Tree<Pair>, map: &BTreeMap<u16, usize>, probe: u16) {
    assert_eq!(leaf_widths(tree).iter().sum::<usize>(), map.len());
    assert_eq!(tree.weight(), map.values().sum::<usize>());
    assert_eq!(tree.get(&probe).map(|pair| &pair.1), map.get(&probe));

    let is_before = |key: &u16| *key < probe;
    let (before, after): (Vec<Pair>, Vec<Pair>) =
        map.clone().into_iter().partition(|(key, _)| is_before(key));
    assert_eq!(tree.last_before(is_before), before.last());
    assert_eq!(tree.weight_before(is_before), before.iter().map(|pair| pair.1).sum::<usize>());
    assert!(tree.iter_before(is_before).eq(before.iter().rev()));
    assert!(tree.iter_after(is_before).eq(&after));
    let is_heavy = |pair: &&Pair| pair.1 > 0;
    let skipping = tree.iter_after(is_before).skip_weightless(true);
    assert!(skipping.filter(is_heavy).eq(after.iter().filter(is_heavy)));
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Each run inserts keys of one weight, or removes them, at even steps from a first key.
    #[test]
    fn behaves_like_a_btree_map_and_leaves_clones_alone(
        runs in prop::collection::vec(
            (0..1500u16, 1..400u16, 1..1500u16, prop::option::weighted(0.55, 0..3usize), 0..1500u16),
            1..25,
        ),
    ) {
        let (mut tree, mut map) = (Tree::default(), BTreeMap::new());
        let mut clones = Vec::new();
        for (first, len, step, weight, probe) in runs {
            let step = if step % 2 == 0 { 1 } else { step };
            let mut key = first;
            for _ in 0..len {
                key = (key + step) % 1500;
                match weight {
                    Some(weight) => {
                        tree.insert((key, weight));
                        map.insert(key, weight);
                    }
                    None => assert_eq!(tree.remove(&key), map.remove_entry(&key)),
                }
            }
            assert_same(&tree, &map, probe);
            if probe % 3 == 0 {
                clones.push((tree.clone(), map.clone(), first));
            }
        }
        clones.iter().for_each(|(tree, map, probe)| assert_same(tree, map, *probe));
    }

    /// Each run inserts its keys, or removes what follows each of them.
    #[test]
    fn heads_lead_to_every_key_and_to_no_other(
        first in prop::collection::btree_set(similar_key(), 0..400),
        runs in prop::collection::vec((any::<bool>(), prop::collection::vec(similar_key(), 1..300)), 1..8),
    ) {
        let (mut tree, mut set): (_, BTreeSet<_>) = (Tree::from_sorted(first.iter().cloned()), first);
        for (inserts, keys) in runs {
            for key in &keys {
                if inserts {
                    tree.insert(key.clone());
                    set.insert(key.clone());
                } else if let Some(next) = set.range(key.clone()..).next().cloned() {
                    assert_eq!(tree.remove(&next), set.take(&next));
                }
            }
            tree.prefetch(&Vec::from_iter(keys.iter().map(Vec::as_slice)));
            assert!(tree.iter().eq(&set));
            keys.iter().chain(&set).for_each(|key| assert_eq!(tree.get(key), set.get(key)));
        }
    }
}

#[test]
fn appending_fills_nodes_and_removing_merges_them() {
    let mut tree = Tree::default();
    (0..4800).for_each(|key| tree.insert((key, 1)));
    assert_eq!(leaf_widths(&tree), [MAX_WIDTH; 300]);

    (0..4800).filter(|key| key % 50 != 0).for_each(|key| assert!(tree.remove(&key).is_some()));
    assert!(leaf_widths(&tree).iter().all(|&width| width >= MIN_WIDTH));

    (0..4800).step_by(50).for_each(|key| assert!(tree.remove(&key).is_some()));
    assert!(tree.root.is_none());
}
