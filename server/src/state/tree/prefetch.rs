//! Brings the way to some keys into the processor's cache.

use super::{Item, Node, Tree, prefetch};

impl<T: Item> Tree<T> {
    /// All keys go down one level at a time, so that they wait for memory together.
    pub(in crate::state) fn prefetch(&self, keys: &[&T::Key]) {
        let Some(root) = self.root.as_deref() else { return };
        let mut ways: Vec<_> = keys.iter().map(|key| (root, *key)).collect();
        while !ways.is_empty() {
            ways.iter().for_each(|(node, _)| node.prefetch_contents());
            ways.retain_mut(|(node, key)| match node {
                Node::Branch(branch) => {
                    *node = &branch.children[branch.child_for(key)].node;
                    prefetch(*node);
                    true
                }
                Node::Leaf(items) => {
                    items.candidates(key).first().into_iter().for_each(T::prefetch);
                    false
                }
            });
        }
    }
}

impl<T: Item> Node<T> {
    pub(super) fn prefetch_contents(&self) {
        match self {
            Self::Leaf(items) => prefetch::<[T]>(items),
            Self::Branch(branch) => {
                prefetch(&*branch.separators);
                prefetch(&*branch.children);
            }
        }
    }
}
