//! Builds a tree from the leaves up, with full nodes.

use triomphe::Arc;

use super::{Branch, Child, Item, MAX_WIDTH, Node, Separator, Tree};

impl<T: Item> Tree<T> {
    /// The items' keys must ascend.
    pub(in crate::state) fn from_sorted(items: impl Iterator<Item = T>) -> Self {
        let mut leaves = groups(items);
        let Some(first) = leaves.next() else { return Self::default() };
        let Some(second) = leaves.next() else {
            return Self { root: Some(Arc::new(Node::Leaf(first.into()))) };
        };
        let leaf =
            |items: Vec<T>| (Separator(items[0].separator()), child(Node::Leaf(items.into())));
        let mut level: Vec<_> = [first, second].into_iter().chain(leaves).map(leaf).collect();
        while level.len() > 1 {
            level = groups(level.into_iter()).map(branch).collect();
        }
        Self { root: level.pop().map(|(_, root)| root.node) }
    }
}

fn groups<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        let first = items.next()?;
        let most = items.size_hint().1.map_or(MAX_WIDTH, |more| MAX_WIDTH.min(more + 1));
        let mut group = Vec::with_capacity(most);
        group.push(first);
        group.extend(items.by_ref().take(MAX_WIDTH - 1));
        Some(group)
    })
}

fn child<T: Item>(node: Node<T>) -> Child<T> {
    Child { weight: node.weight(), node: Arc::new(node) }
}

/// Each node comes with its first key.
fn branch<T: Item>(nodes: Vec<(Separator<T>, Child<T>)>) -> (Separator<T>, Child<T>) {
    let (mut separators, children): (Vec<_>, _) = nodes.into_iter().unzip();
    let first = separators.remove(0);
    (first, child(Node::Branch(Branch { separators: Arc::new(separators.into()), children })))
}
