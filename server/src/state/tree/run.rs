//! The items of a leaf or the separators of a branch, with their guide.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Deref;

use super::guide::{Guide, Keys};
use super::{Item, insert_snugly, split_snugly};

pub(in crate::state) trait Keyed: Clone {
    type Key: Ord + ?Sized;
    type Guide: Guide<Self::Key>;

    fn key(&self) -> &Self::Key;
}

impl<T: Item> Keyed for T {
    type Key = T::Key;
    type Guide = T::Guide;

    fn key(&self) -> &T::Key {
        Item::key(self)
    }
}

#[derive(Clone)]
pub(super) struct Separator<T: Item>(pub T::Separator);

impl<T: Item> Keyed for Separator<T> {
    type Key = T::Key;
    type Guide = T::Guide;

    fn key(&self) -> &T::Key {
        self.0.borrow()
    }
}

impl<E: Keyed> Keys<E::Key> for Vec<E> {
    fn count(&self) -> usize {
        self.len()
    }

    fn key(&self, at: usize) -> &E::Key {
        self[at].key()
    }
}

/// In key order.
#[derive(Clone)]
pub(super) struct Run<E: Keyed> {
    elements: Vec<E>,
    guide: E::Guide,
}

impl<E: Keyed> From<Vec<E>> for Run<E> {
    fn from(elements: Vec<E>) -> Self {
        Self { guide: Guide::of(&elements), elements }
    }
}

impl<E: Keyed> Deref for Run<E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        &self.elements
    }
}

impl<E: Keyed> Run<E> {
    /// Where the key is, or else where it belongs.
    pub(super) fn search(&self, key: &E::Key) -> Result<usize, usize> {
        let mut left = self.guide.narrow(&self.elements, key);
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            match self[middle].key().cmp(key) {
                Ordering::Less => left.start = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => left.end = middle,
            }
        }
        Err(left.start)
    }

    /// Those that a search would have to read.
    pub(super) fn candidates(&self, key: &E::Key) -> &[E] {
        &self.elements[self.guide.narrow(&self.elements, key)]
    }

    pub(super) fn insert(&mut self, at: usize, element: E) {
        insert_snugly(&mut self.elements, at, element);
        self.guide.note_insertion(&self.elements, at);
    }

    pub(super) fn remove(&mut self, at: usize) -> E {
        self.guide.note_removal(at);
        self.elements.remove(at)
    }

    /// What `edit` returns must have the same key.
    pub(super) fn replace(&mut self, at: usize, edit: impl FnOnce(E) -> Option<E>) {
        match edit(self.elements.remove(at)) {
            Some(element) => self.elements.insert(at, element),
            None => self.guide.note_removal(at),
        }
    }

    pub(super) fn split_off(&mut self, at: usize) -> Self {
        let right = split_snugly(&mut self.elements, at);
        self.guide = Guide::of(&self.elements);
        right.into()
    }

    pub(super) fn append(&mut self, between: Option<E>, right: Self) {
        self.elements.reserve_exact(between.iter().len() + right.len());
        self.elements.extend(between.into_iter().chain(right.elements));
        self.guide = Guide::of(&self.elements);
    }
}
