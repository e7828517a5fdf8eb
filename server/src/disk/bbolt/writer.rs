//! Streams a bbolt file from front to back.
//!
//! The meta pages come first but name the last page, so the rows are visited twice: once to count
//! pages and once to write them. Memory holds one node, and the first key of each leaf.

use std::io::{self, Write};

use bytes::BufMut;

use super::page::{
    BRANCH, BUCKET_BYTES, ELEMENT_BYTES, HEADER_BYTES, Header, IS_BUCKET, LEAF, Meta,
};

const PAGE_BYTES: usize = 4096;
const META_PAGES: u64 = 2;
/// A leaf takes further pages rather than leave more than this share of itself empty.
const WASTE_DIVISOR: usize = 8;

/// Rows that are the same each time they are visited.
pub(crate) trait Source {
    /// The buckets' names, ascending.
    fn buckets(&self) -> Vec<&[u8]>;
    /// Visits the rows of `buckets()[bucket]`, ascending.
    fn rows(
        &self,
        bucket: usize,
        visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()>;
    /// The same rows, with only the lengths of their values. Fails only if `visit` does.
    fn lengths(
        &self,
        bucket: usize,
        mut visit: impl FnMut(&[u8], usize) -> io::Result<()>,
    ) -> io::Result<()> {
        self.rows(bucket, |key, value| visit(key, value.len()))
    }
}

/// Exactly how many bytes `write` gives.
pub(crate) fn size(source: &impl Source) -> u64 {
    plan(source).pages * PAGE_BYTES as u64
}

pub(crate) fn write(source: &impl Source, mut out: impl Write) -> io::Result<()> {
    let meta = plan(source);
    for id in 0..META_PAGES {
        out.write_all(&Meta { transaction: id, ..meta }.to_page(id))?;
    }
    Pages::new(Some(&mut out)).file(source)?;
    out.flush()
}

fn plan(source: &impl Source) -> Meta {
    let mut pages = Pages::new(None);
    let root = pages.file(source).expect("only writing can fail");
    Meta { page_bytes: PAGE_BYTES as u32, root, pages: pages.next_id, transaction: 0 }
}

/// A written node, as its parent lists it.
struct Child {
    first_key: Vec<u8>,
    page: u64,
}

enum Element {
    Leaf { flags: u32, key_len: usize, value_len: usize },
    Branch { key_len: usize, page: u64 },
}

/// Numbers nodes and writes them, or only numbers them when there is no output.
struct Pages<'a> {
    out: Option<&'a mut dyn Write>,
    next_id: u64,
    /// The node being filled.
    elements: Vec<Element>,
    first_key: Vec<u8>,
    data: Vec<u8>,
    len: usize,
}

impl<'a> Pages<'a> {
    fn new(out: Option<&'a mut dyn Write>) -> Self {
        let (elements, first_key, data) = Default::default();
        Self { out, next_id: META_PAGES, elements, first_key, data, len: HEADER_BYTES }
    }

    /// Writes every bucket, then the leaf that names them, whose page it returns.
    fn file(&mut self, source: &impl Source) -> io::Result<u64> {
        let names = source.buckets();
        let roots: Vec<_> =
            (0..names.len()).map(|bucket| self.bucket(source, bucket)).collect::<Result<_, _>>()?;
        for (name, root) in names.into_iter().zip(roots) {
            let value = [root, 0].map(u64::to_le_bytes);
            let element =
                Element::Leaf { flags: IS_BUCKET, key_len: name.len(), value_len: BUCKET_BYTES };
            self.add(element, name, value.as_flattened());
        }
        Ok(self.close(LEAF)?.page)
    }

    fn bucket(&mut self, source: &impl Source, bucket: usize) -> io::Result<u64> {
        let (mut level, is_writing) = (Vec::new(), self.out.is_some());
        let mut add = |key: &[u8], value_len: usize, value: &[u8]| {
            let room = self.room();
            if room < ELEMENT_BYTES + key.len() + value_len && room <= self.len / WASTE_DIVISOR {
                level.push(self.close(LEAF)?);
            }
            self.add(Element::Leaf { flags: 0, key_len: key.len(), value_len }, key, value);
            Ok(())
        };
        if is_writing {
            source.rows(bucket, |key, value| add(key, value.len(), value))?;
        } else {
            source.lengths(bucket, |key, value_len| add(key, value_len, &[]))?;
        }
        level.push(self.close(LEAF)?);
        while level.len() > 1 {
            level = self.branches(&level)?;
        }
        Ok(level[0].page)
    }

    /// Writes the level above `children`. bbolt needs two children or more in every branch.
    fn branches(&mut self, children: &[Child]) -> io::Result<Vec<Child>> {
        let mut level = Vec::new();
        for (place, Child { first_key, page }) in children.iter().enumerate() {
            let may_split = self.elements.len() >= 2 && children.len() - place >= 2;
            if may_split && self.room() < ELEMENT_BYTES + first_key.len() {
                level.push(self.close(BRANCH)?);
            }
            self.add(Element::Branch { key_len: first_key.len(), page: *page }, first_key, &[]);
        }
        level.push(self.close(BRANCH)?);
        Ok(level)
    }

    /// What is left of the open node's last page.
    fn room(&self) -> usize {
        self.len.next_multiple_of(PAGE_BYTES) - self.len
    }

    fn add(&mut self, element: Element, key: &[u8], value: &[u8]) {
        if self.elements.is_empty() {
            self.first_key = key.to_vec();
        }
        let value_len = match element {
            Element::Leaf { value_len, .. } => value_len,
            Element::Branch { .. } => 0,
        };
        self.elements.push(element);
        self.len += ELEMENT_BYTES + key.len() + value_len;
        if self.out.is_some() {
            self.data.extend_from_slice(key);
            self.data.extend_from_slice(value);
        }
    }

    fn close(&mut self, kind: u16) -> io::Result<Child> {
        let (id, pages, room) = (self.next_id, self.len.div_ceil(PAGE_BYTES), self.room());
        if let Some(out) = &mut self.out {
            let count = self.elements.len();
            let mut head = Vec::with_capacity(HEADER_BYTES + count * ELEMENT_BYTES);
            Header { id, kind, count: count as u16, overflow: pages as u32 - 1 }.put(&mut head);
            // Each element gives the distance from itself to its key.
            let mut distance = count * ELEMENT_BYTES;
            for element in &self.elements {
                match *element {
                    Element::Leaf { flags, key_len, value_len } => {
                        let fields = [flags, distance as u32, key_len as u32, value_len as u32];
                        head.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened());
                        distance += key_len + value_len;
                    }
                    Element::Branch { key_len, page } => {
                        head.put_u32_le(distance as u32);
                        head.put_u32_le(key_len as u32);
                        head.put_u64_le(page);
                        distance += key_len;
                    }
                }
                distance -= ELEMENT_BYTES;
            }
            self.data.extend_from_slice(&[0; PAGE_BYTES][..room]);
            out.write_all(&head)?;
            out.write_all(&self.data)?;
        }
        self.elements.clear();
        self.data.clear();
        self.len = HEADER_BYTES;
        self.next_id += pages as u64;
        Ok(Child { first_key: std::mem::take(&mut self.first_key), page: id })
    }
}
