//! A persistent B+tree. A clone costs one reference count, and a write copies only those nodes on
//! its path that a clone still shares.

mod bulk;
mod guide;
mod iter;
mod prefetch;
mod run;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;

use triomphe::Arc;

use self::guide::Guide;
pub(super) use self::guide::{Heads, Unguided};
use self::run::{Run, Separator};
use super::prefetch::prefetch;

/// Small, because copying a shared node touches the reference count of everything in it.
const MAX_WIDTH: usize = 16;
const MIN_WIDTH: usize = MAX_WIDTH / 3;

pub(super) trait Item: Clone {
    type Key: Ord + ?Sized;
    /// A copy of a key for the inner nodes, where it may outlive its item.
    type Separator: Borrow<Self::Key> + Clone;
    type Guide: Guide<Self::Key>;

    fn key(&self) -> &Self::Key;

    fn separator(&self) -> Self::Separator;

    /// Asks for a key that lies behind a pointer, without waiting for it.
    fn prefetch(&self) {}

    /// How much the item adds to the tree's counts.
    fn weight(&self) -> usize {
        1
    }
}

/// Items in key order. Searches take `is_before`, which holds for all keys up to some point.
#[derive(Clone)]
pub(super) struct Tree<T: Item> {
    root: Option<Arc<Node<T>>>,
}

#[derive(Clone)]
enum Node<T: Item> {
    Leaf(Run<T>),
    Branch(Branch<T>),
}

#[derive(Clone)]
struct Branch<T: Item> {
    /// `separators[i]` is above every key of child `i`, and above none of child `i + 1`.
    /// Copies of a branch share them, since most writes leave them alone.
    separators: Arc<Run<Separator<T>>>,
    children: Vec<Child<T>>,
}

#[derive(Clone)]
struct Child<T: Item> {
    weight: usize,
    node: Arc<Node<T>>,
}

/// What an update did to a subtree.
#[derive(Clone, Copy, Default)]
struct Edit {
    weight_change: isize,
    removed: bool,
    /// The item is now the last of the whole tree.
    is_last: bool,
}

impl<T: Item> Default for Tree<T> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<T: Item> Tree<T> {
    pub(super) fn weight(&self) -> usize {
        self.root.as_ref().map_or(0, |root| root.weight())
    }

    pub(super) fn get(&self, key: &T::Key) -> Option<&T> {
        let mut node = &**self.root.as_ref()?;
        loop {
            prefetch(node);
            node.prefetch_contents();
            match node {
                Node::Branch(branch) => node = &branch.children[branch.child_for(key)].node,
                Node::Leaf(items) => return items.search(key).ok().map(|at| &items[at]),
            }
        }
    }

    pub(super) fn last_before(&self, is_before: impl Fn(&T::Key) -> bool) -> Option<&T> {
        self.root.as_ref()?.last_before(&is_before)
    }

    pub(super) fn weight_before(&self, is_before: impl Fn(&T::Key) -> bool) -> usize {
        let Some(mut node) = self.root.as_deref() else { return 0 };
        let mut weight = 0;
        loop {
            match node {
                Node::Branch(branch) => {
                    let at = branch.find(&is_before);
                    weight += branch.children[..at].iter().map(|child| child.weight).sum::<usize>();
                    node = &branch.children[at].node;
                }
                Node::Leaf(items) => {
                    let at = items.partition_point(|item| is_before(item.key()));
                    return weight + items[..at].iter().map(T::weight).sum::<usize>();
                }
            }
        }
    }

    pub(super) fn insert(&mut self, item: T) {
        let copy = item.clone();
        self.update(copy.key(), |_| Some(item));
    }

    pub(super) fn remove(&mut self, key: &T::Key) -> Option<T> {
        let mut removed = None;
        self.update(key, |item| {
            removed = item;
            None
        });
        removed
    }

    /// Replaces what is at `key`, if anything, with what `edit` returns, which must have that key.
    pub(super) fn update(&mut self, key: &T::Key, edit: impl FnOnce(Option<T>) -> Option<T>) {
        let Some(mut root) = self.root.take() else {
            self.root = edit(None).map(|item| Arc::new(Node::Leaf(vec![item].into())));
            return;
        };
        let edit = Arc::make_mut(&mut root).update(key, edit);
        if root.width() > MAX_WIDTH {
            let only_child = Child { weight: root.weight(), node: root };
            let separators = Arc::new(Vec::new().into());
            let mut branch = Branch { separators, children: vec![only_child] };
            branch.split(0, edit.is_last);
            root = Arc::new(Node::Branch(branch));
        }
        while let Node::Branch(branch) = &*root
            && let [only_child] = &branch.children[..]
        {
            root = only_child.node.clone();
        }
        self.root = (root.width() > 0).then_some(root);
    }
}

/// Grows a node's vector in small steps: doubling would waste a third of the tree's memory.
fn insert_snugly<T>(items: &mut Vec<T>, at: usize, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(items.len().clamp(1, 4));
    }
    items.insert(at, item);
}

fn split_snugly<T>(items: &mut Vec<T>, at: usize) -> Vec<T> {
    let right = items.split_off(at);
    items.shrink_to_fit();
    right
}

impl<T: Item> Node<T> {
    fn width(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    fn weight(&self) -> usize {
        match self {
            Self::Leaf(items) => items.iter().map(T::weight).sum(),
            Self::Branch(branch) => branch.children.iter().map(|child| child.weight).sum(),
        }
    }

    fn last_before(&self, is_before: &impl Fn(&T::Key) -> bool) -> Option<&T> {
        match self {
            Self::Leaf(items) => {
                items[..items.partition_point(|item| is_before(item.key()))].last()
            }
            // A separator can be lower than its child's first key; then the child before has it.
            Self::Branch(branch) => branch.children[..=branch.find(is_before)]
                .iter()
                .rev()
                .find_map(|child| child.node.last_before(is_before)),
        }
    }

    /// Leaves the node too wide or too narrow for its parent to mend.
    fn update(&mut self, key: &T::Key, edit: impl FnOnce(Option<T>) -> Option<T>) -> Edit {
        let items = match self {
            Self::Branch(branch) => return branch.update(key, edit),
            Self::Leaf(items) => items,
        };
        let (place, mut done) = (items.search(key), Edit::default());
        let (Ok(at) | Err(at)) = place;
        done.is_last = at + usize::from(place.is_ok()) == items.len();
        let noted_edit = |old: Option<T>| {
            let weigh = |item: &Option<T>| item.as_ref().map_or(0, T::weight) as isize;
            let (old_weight, new) = (weigh(&old), edit(old));
            (done.weight_change, done.removed) = (weigh(&new) - old_weight, new.is_none());
            new
        };
        if place.is_ok() {
            items.replace(at, |old| noted_edit(Some(old)));
        } else if let Some(item) = noted_edit(None) {
            items.insert(at, item);
        }
        done
    }

    fn split_off(&mut self, at: usize) -> (Separator<T>, Self) {
        match self {
            Self::Leaf(items) => {
                (Separator(items[at].separator()), Self::Leaf(items.split_off(at)))
            }
            Self::Branch(branch) => {
                let left = Arc::make_mut(&mut branch.separators);
                let separators = Arc::new(left.split_off(at));
                let children = split_snugly(&mut branch.children, at);
                (left.remove(at - 1), Self::Branch(Branch { separators, children }))
            }
        }
    }

    fn append(&mut self, separator: Separator<T>, right: Self) {
        match (self, right) {
            (Self::Leaf(left), Self::Leaf(right)) => left.append(None, right),
            (Self::Branch(left), Self::Branch(right)) => {
                let separators = Arc::unwrap_or_clone(right.separators);
                Arc::make_mut(&mut left.separators).append(Some(separator), separators);
                left.children.extend(right.children);
            }
            _ => unreachable!("siblings have the same height"),
        }
    }
}

impl<T: Item> Branch<T> {
    /// The child in which `is_before` stops holding.
    fn find(&self, is_before: impl Fn(&T::Key) -> bool) -> usize {
        self.separators.iter().for_each(|separator| prefetch::<T::Key>(separator.0.borrow()));
        self.separators.partition_point(|separator| is_before(separator.0.borrow()))
    }

    fn child_for(&self, key: &T::Key) -> usize {
        self.separators.search(key).map_or_else(|at| at, |at| at + 1)
    }

    fn update(&mut self, key: &T::Key, edit: impl FnOnce(Option<T>) -> Option<T>) -> Edit {
        let at = self.child_for(key);
        let is_last_child = at + 1 == self.children.len();
        let child = &mut self.children[at];
        let mut edit = Arc::make_mut(&mut child.node).update(key, edit);
        child.weight = child.weight.wrapping_add_signed(edit.weight_change);
        edit.is_last &= is_last_child;
        match child.node.width() {
            0 => self.drop_child(at),
            width if width > MAX_WIDTH => self.split(at, edit.is_last),
            width if width < MIN_WIDTH && edit.removed && self.children.len() > 1 => {
                self.merge(at.saturating_sub(1));
            }
            _ => {}
        }
        edit
    }

    fn drop_child(&mut self, at: usize) {
        self.children.remove(at);
        if !self.children.is_empty() {
            Arc::make_mut(&mut self.separators).remove(at.saturating_sub(1));
        }
    }

    /// While items are appended, the left part stays full: nothing more will land in it.
    fn split(&mut self, at: usize, is_appending: bool) {
        let left = &mut self.children[at];
        let keep = if is_appending { MAX_WIDTH } else { left.node.width() / 2 };
        let (separator, right) = Arc::make_mut(&mut left.node).split_off(keep);
        let right = Child { weight: right.weight(), node: Arc::new(right) };
        left.weight -= right.weight;
        insert_snugly(&mut self.children, at + 1, right);
        Arc::make_mut(&mut self.separators).insert(at, separator);
    }

    /// Joins child `at` with the next, and splits them evenly again if they do not fit in one.
    fn merge(&mut self, at: usize) {
        let right = self.children.remove(at + 1);
        let separator = Arc::make_mut(&mut self.separators).remove(at);
        let left = &mut self.children[at];
        left.weight += right.weight;
        Arc::make_mut(&mut left.node).append(separator, Arc::unwrap_or_clone(right.node));
        if left.node.width() > MAX_WIDTH {
            self.split(at, false);
        }
    }
}
