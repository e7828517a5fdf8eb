//! A map from key ranges that finds those containing a key: a treap in which each node knows how
//! far its subtree reaches.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::ops::Bound;

use crate::replica::Hasher;
use crate::state::KeyRange;

/// It takes no single-key ranges.
pub(super) struct Intervals<V> {
    root: Link<V>,
    priorities: Hasher,
}

type Link<V> = Option<Box<Node<V>>>;

struct Node<V> {
    range: KeyRange,
    value: V,
    priority: u64,
    /// The range of this subtree that ends last.
    furthest: KeyRange,
    left: Link<V>,
    right: Link<V>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum End<'a> {
    Before(&'a [u8]),
    Never,
}

fn end(range: &KeyRange) -> End<'_> {
    match range.end() {
        Bound::Excluded(key) => End::Before(key),
        _ => End::Never,
    }
}

fn order(a: &KeyRange, b: &KeyRange) -> Ordering {
    (a.start(), end(a)).cmp(&(b.start(), end(b)))
}

impl<V> Default for Intervals<V> {
    fn default() -> Self {
        Self { root: None, priorities: Hasher::default() }
    }
}

impl<V> Intervals<V> {
    pub(super) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub(super) fn get_mut(&mut self, range: &KeyRange) -> Option<&mut V> {
        let mut node = self.root.as_mut()?;
        loop {
            node = match order(range, &node.range) {
                Ordering::Less => node.left.as_mut()?,
                Ordering::Equal => return Some(&mut node.value),
                Ordering::Greater => node.right.as_mut()?,
            };
        }
    }

    /// `range` must not be there yet.
    pub(super) fn insert(&mut self, range: KeyRange, value: V) {
        let (before, after) = split(self.root.take(), &range);
        let (furthest, priority) = (range.clone(), self.priorities.hash_one(&range));
        let node = Node { range, value, priority, furthest, left: None, right: None };
        self.root = join(join(before, Some(Box::new(node))), after);
    }

    pub(super) fn remove(&mut self, range: &KeyRange) -> Option<V> {
        remove(&mut self.root, range)
    }

    pub(super) fn pop(&mut self) -> Option<V> {
        let root = self.root.take()?;
        self.root = join(root.left, root.right);
        Some(root.value)
    }

    pub(super) fn has_one_containing(&self, key: &[u8]) -> bool {
        let reaches = |range: &KeyRange| End::Before(key) < end(range);
        let mut link = &self.root;
        while let Some(node) = link {
            if key < node.range.start() {
                link = &node.left;
            } else if reaches(&node.range) || node.left.iter().any(|it| reaches(&it.furthest)) {
                return true;
            } else {
                link = &node.right;
            }
        }
        false
    }

    pub(super) fn for_each_containing(
        &mut self,
        key: &[u8],
        mut visit: impl FnMut(&KeyRange, &mut V),
    ) {
        visit_containing(&mut self.root, key, &mut visit);
    }
}

impl<V> Node<V> {
    fn update_furthest(&mut self) {
        let children = [&self.left, &self.right].into_iter().flatten().map(|it| &it.furthest);
        let furthest = children.max_by_key(|range| end(range));
        let furthest = furthest.filter(|it| end(it) > end(&self.range)).unwrap_or(&self.range);
        if end(furthest) != end(&self.furthest) {
            self.furthest = furthest.clone();
        }
    }
}

fn visit_containing<V>(link: &mut Link<V>, key: &[u8], visit: &mut impl FnMut(&KeyRange, &mut V)) {
    let Some(node) = link.as_mut().filter(|node| End::Before(key) < end(&node.furthest)) else {
        return;
    };
    visit_containing(&mut node.left, key, visit);
    if node.range.start() <= key {
        if End::Before(key) < end(&node.range) {
            visit(&node.range, &mut node.value);
        }
        visit_containing(&mut node.right, key, visit);
    }
}

fn remove<V>(link: &mut Link<V>, range: &KeyRange) -> Option<V> {
    let node = link.as_mut()?;
    let removed = match order(range, &node.range) {
        Ordering::Less => remove(&mut node.left, range),
        Ordering::Greater => remove(&mut node.right, range),
        Ordering::Equal => {
            let node = link.take()?;
            *link = join(node.left, node.right);
            return Some(node.value);
        }
    };
    node.update_furthest();
    removed
}

/// Into the ranges before `at`, and the rest.
fn split<V>(link: Link<V>, at: &KeyRange) -> (Link<V>, Link<V>) {
    let Some(mut node) = link else { return (None, None) };
    if order(&node.range, at).is_lt() {
        let (before, rest) = split(node.right.take(), at);
        node.right = before;
        node.update_furthest();
        (Some(node), rest)
    } else {
        let (before, rest) = split(node.left.take(), at);
        node.left = rest;
        node.update_furthest();
        (before, Some(node))
    }
}

fn join<V>(before: Link<V>, after: Link<V>) -> Link<V> {
    let mut top = match (before, after) {
        (None, only) | (only, None) => return only,
        (Some(mut before), Some(after)) if before.priority > after.priority => {
            before.right = join(before.right.take(), Some(after));
            before
        }
        (before, Some(mut after)) => {
            after.left = join(before, after.left.take());
            after
        }
    };
    top.update_furthest();
    Some(top)
}
