//! Reads a bbolt file that may hold any bytes at all.
//!
//! No page is read twice and no two rows overlap, so time is linear in the file's length. Memory
//! holds the nodes on one path from a root, and a flag for each page.

use std::io;

use bytes::Buf;

use super::page::{
    BRANCH, BUCKET_BYTES, ELEMENT_BYTES, HEADER_BYTES, Header, IS_BUCKET, LEAF, META_BYTES, Meta,
};
use crate::disk::file_system::File;

/// Every branch has two children or more, so no real tree comes near this.
const MAX_DEPTH: usize = 48;
const MAX_BUCKETS: usize = 1024;
const PAGE_SIZES: [u32; 8] = [4096, 16384, 65536, 8192, 32768, 2048, 1024, 512];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Invalid(String),
}

/// A bucket as the file's root lists it.
pub(crate) struct StoredBucket {
    pub name: Vec<u8>,
    value: Vec<u8>,
}

pub(crate) struct Reader<'a> {
    file: &'a dyn File,
    meta: Meta,
    is_visited: Vec<bool>,
}

/// Takes each leaf element's flags, key and value, and the value's offset in the file if it is known.
type Visit<'a> = dyn FnMut(u32, &[u8], &[u8], Option<u64>) -> Result<(), String> + 'a;

impl<'a> Reader<'a> {
    pub(crate) fn open(file: &'a dyn File) -> Result<Self, ReadError> {
        let len = file.len()?;
        let Some(meta) = newest_meta(file, len)? else {
            let reason = if len == 0 { "it is empty" } else { "it does not begin as a bbolt file" };
            return Err(ReadError::Invalid(reason.into()));
        };
        let stated = meta.pages.saturating_mul(meta.page_bytes.into());
        if len < stated {
            return Err(ReadError::Invalid(format!("it is truncated: {len} bytes of {stated}")));
        }
        Ok(Self { file, meta, is_visited: vec![false; meta.pages as usize] })
    }

    /// The bytes in its pages. The file may go on beyond them.
    pub(crate) fn size(&self) -> u64 {
        self.meta.pages * u64::from(self.meta.page_bytes)
    }

    /// The buckets, ascending by name. Call it once.
    pub(crate) fn buckets(&mut self) -> Result<Vec<StoredBucket>, ReadError> {
        let mut buckets = Vec::new();
        let mut visit = ascending(|flags, name, value, _| {
            if flags != IS_BUCKET || buckets.len() == MAX_BUCKETS {
                return Err("its root is not a short list of buckets".into());
            }
            buckets.push(StoredBucket { name: name.into(), value: value.into() });
            Ok(())
        });
        self.walk(self.meta.root, 0, &mut visit)?;
        drop(visit);
        Ok(buckets)
    }

    /// Visits a bucket's rows, ascending by key. Call it once for each bucket.
    pub(crate) fn rows(
        &mut self,
        bucket: &StoredBucket,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), String>,
    ) -> Result<(), ReadError> {
        self.located_rows(bucket, |key, value, _| visit(key, value))
    }

    /// Like `rows`, with each value's offset in the file. A bucket too small for a page gives none.
    pub(crate) fn located_rows(
        &mut self,
        bucket: &StoredBucket,
        mut visit: impl FnMut(&[u8], &[u8], Option<u64>) -> Result<(), String>,
    ) -> Result<(), ReadError> {
        let mut visit = ascending(|flags, key, value, offset| match flags {
            0 => visit(key, value, offset),
            _ => Err("it has a nested bucket, which etcd never makes".into()),
        });
        let Some((mut fields, inline)) = bucket.value.split_at_checked(BUCKET_BYTES) else {
            return Err(malformed(self.meta.root));
        };
        match fields.get_u64_le() {
            0 => visit_leaf(inline, self.meta.root, None, &mut visit),
            root => self.walk(root, 0, &mut visit),
        }
    }

    fn walk(&mut self, id: u64, depth: usize, visit: &mut Visit) -> Result<(), ReadError> {
        let (header, node) = self.node(id)?;
        if header.kind != BRANCH {
            return visit_leaf(&node, id, Some(id * u64::from(self.meta.page_bytes)), visit);
        }
        let elements = elements(&header, &node).filter(|_| header.count > 0 && depth < MAX_DEPTH);
        for element in elements.ok_or_else(|| malformed(id))? {
            self.walk((&element[8..]).get_u64_le(), depth + 1, visit)?;
        }
        Ok(())
    }

    fn node(&mut self, id: u64) -> Result<(Header, Vec<u8>), ReadError> {
        let page_bytes = self.meta.page_bytes as usize;
        if !(2..self.meta.pages).contains(&id) {
            return Err(ReadError::Invalid(format!("it refers to page {id}, which it lacks")));
        }
        let offset = id * page_bytes as u64;
        let mut node = vec![0; page_bytes];
        self.file.read_exact_at(&mut node, offset)?;
        let header = Header::parse(&node).filter(|header| header.id == id);
        let header = header.ok_or_else(|| malformed(id))?;

        let pages = header.overflow as usize + 1;
        let flags = self.is_visited[id as usize..].get_mut(..pages).ok_or_else(|| malformed(id))?;
        if flags.contains(&true) {
            return Err(ReadError::Invalid(format!("it uses page {id} twice")));
        }
        flags.fill(true);
        node.try_reserve_exact((pages - 1) * page_bytes).map_err(|_| malformed(id))?;
        node.resize(pages * page_bytes, 0);
        self.file.read_exact_at(&mut node[page_bytes..], offset + page_bytes as u64)?;
        Ok((header, node))
    }
}

/// The intact meta page with the later transaction. If the first is not intact, the page size is
/// unknown, so the second is sought at each possible size.
fn newest_meta(file: &dyn File, len: u64) -> io::Result<Option<Meta>> {
    let meta_at = |offset: u32| -> io::Result<Option<Meta>> {
        let mut page = [0; META_BYTES];
        if u64::from(offset) + META_BYTES as u64 <= len {
            file.read_exact_at(&mut page, offset.into())?;
        }
        Ok(Meta::parse(&page).filter(|meta| PAGE_SIZES.contains(&meta.page_bytes)))
    };
    let first = meta_at(0)?;
    let mut second = None;
    for size in PAGE_SIZES {
        if second.is_none() && first.is_none_or(|first| first.page_bytes == size) {
            second = meta_at(size)?.filter(|meta| meta.page_bytes == size);
        }
    }
    Ok(first.into_iter().chain(second).max_by_key(|meta| meta.transaction))
}

fn elements<'a>(header: &Header, node: &'a [u8]) -> Option<&'a [[u8; ELEMENT_BYTES]]> {
    node[HEADER_BYTES..].as_chunks().0.get(..header.count.into())
}

fn visit_leaf(
    node: &[u8],
    id: u64,
    offset: Option<u64>,
    visit: &mut Visit,
) -> Result<(), ReadError> {
    let header = Header::parse(node).filter(|header| header.kind == LEAF);
    let elements =
        header.and_then(|header| elements(&header, node)).ok_or_else(|| malformed(id))?;
    // bbolt packs keys and values one after another, behind the elements.
    let mut next = HEADER_BYTES + elements.len() * ELEMENT_BYTES;
    for (place, element) in elements.iter().enumerate() {
        let mut fields = &element[..];
        let [flags, distance, key_len, value_len] = [(); 4].map(|()| fields.get_u32_le() as usize);
        let is_packed = HEADER_BYTES + place * ELEMENT_BYTES + distance == next;
        let row = node[next..].get(..key_len + value_len).filter(|_| is_packed);
        let (key, value) = row.ok_or_else(|| malformed(id))?.split_at(key_len);
        let offset = offset.map(|of_node| of_node + (next + key_len) as u64);
        visit(flags as u32, key, value, offset).map_err(ReadError::Invalid)?;
        next += key_len + value_len;
    }
    Ok(())
}

/// Passes elements on to `visit` as long as their keys ascend.
fn ascending(
    mut visit: impl FnMut(u32, &[u8], &[u8], Option<u64>) -> Result<(), String>,
) -> impl FnMut(u32, &[u8], &[u8], Option<u64>) -> Result<(), String> {
    let mut previous: Option<Vec<u8>> = None;
    move |flags, key, value, offset| {
        if previous.as_deref().is_some_and(|previous| previous >= key) {
            return Err("its keys are out of order".into());
        }
        key.clone_into(previous.get_or_insert_default());
        visit(flags, key, value, offset)
    }
}

fn malformed(page: u64) -> ReadError {
    ReadError::Invalid(format!("page {page} is malformed"))
}
