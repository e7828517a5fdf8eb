use std::slice;

use super::{Child, Item, Node, Tree, prefetch};

pub(in crate::state) struct Iter<'a, T: Item> {
    /// For each branch above the current leaf, the children still to visit.
    path: Vec<slice::Iter<'a, Child<T>>>,
    leaf: slice::Iter<'a, T>,
    is_backward: bool,
    skips_weightless: bool,
}

impl<T: Item> Tree<T> {
    pub(in crate::state) fn iter(&self) -> Iter<'_, T> {
        self.iter_after(|_| false)
    }

    /// The items for which `is_before` does not hold, first to last.
    pub(in crate::state) fn iter_after(&self, is_before: impl Fn(&T::Key) -> bool) -> Iter<'_, T> {
        self.seek(is_before, false)
    }

    /// The items for which `is_before` holds, last to first.
    pub(in crate::state) fn iter_before(&self, is_before: impl Fn(&T::Key) -> bool) -> Iter<'_, T> {
        self.seek(is_before, true)
    }

    fn seek(&self, is_before: impl Fn(&T::Key) -> bool, is_backward: bool) -> Iter<'_, T> {
        let mut iter =
            Iter { path: Vec::new(), leaf: [].iter(), is_backward, skips_weightless: false };
        let mut next = self.root.as_deref();
        while let Some(node) = next.take() {
            match node {
                Node::Branch(branch) => {
                    let (at, children) = (branch.find(&is_before), &branch.children);
                    let rest = if is_backward { &children[..at] } else { &children[at + 1..] };
                    if !rest.is_empty() {
                        iter.path.push(rest.iter());
                    }
                    next = Some(&children[at].node);
                }
                Node::Leaf(items) => {
                    let at = items.partition_point(|item| is_before(item.key()));
                    iter.leaf = if is_backward { &items[..at] } else { &items[at..] }.iter();
                }
            }
        }
        iter
    }
}

impl<T: Item> Iter<'_, T> {
    /// Lets the iterator pass over whole subtrees of no weight. It may still yield such items.
    pub(in crate::state) fn skip_weightless(self, skips_weightless: bool) -> Self {
        Self { skips_weightless, ..self }
    }

    /// Each is asked for one step earlier than what it points to.
    fn prefetch_next_leaves(&self) {
        let mut later = self.path.last().cloned().unwrap_or_default();
        if let Some(next) = step(&mut later, self.is_backward) {
            next.node.prefetch_contents();
        }
        if let Some(next_but_one) = step(&mut later, self.is_backward) {
            prefetch(&*next_but_one.node);
        }
    }
}

fn step<'a, T>(items: &mut slice::Iter<'a, T>, is_backward: bool) -> Option<&'a T> {
    if is_backward { items.next_back() } else { items.next() }
}

impl<'a, T: Item> Iterator for Iter<'a, T> {
    type Item = &'a T;

    fn next(&mut self) -> Option<&'a T> {
        loop {
            if let Some(item) = step(&mut self.leaf, self.is_backward) {
                return Some(item);
            }
            match step(self.path.last_mut()?, self.is_backward) {
                None => drop(self.path.pop()),
                Some(child) if self.skips_weightless && child.weight == 0 => {}
                Some(child) => match &*child.node {
                    Node::Leaf(items) => {
                        items.iter().for_each(T::prefetch);
                        self.prefetch_next_leaves();
                        self.leaf = items.iter();
                    }
                    Node::Branch(branch) => self.path.push(branch.children.iter()),
                },
            }
        }
    }
}
