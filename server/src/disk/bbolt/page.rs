//! The layout of pages.

use std::hash::Hasher;

use bytes::{Buf, BufMut};

pub(super) const HEADER_BYTES: usize = 16;
pub(super) const ELEMENT_BYTES: usize = 16;
/// A bucket's value: its root page and its sequence.
pub(super) const BUCKET_BYTES: usize = 16;
/// A meta page's header, fields and checksum.
pub(super) const META_BYTES: usize = HEADER_BYTES + 64;

pub(super) const BRANCH: u16 = 1;
pub(super) const LEAF: u16 = 2;
const META: u16 = 4;
/// Marks a leaf element whose value is a bucket.
pub(super) const IS_BUCKET: u32 = 1;

const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u32 = 2;
/// bbolt then finds the free pages by itself.
const NO_FREELIST: u64 = u64::MAX;

pub(super) struct Header {
    pub id: u64,
    pub kind: u16,
    pub count: u16,
    /// How many more pages follow as part of this one.
    pub overflow: u32,
}

impl Header {
    pub(super) fn parse(page: &[u8]) -> Option<Self> {
        let mut fields = page.get(..HEADER_BYTES)?;
        Some(Self {
            id: fields.get_u64_le(),
            kind: fields.get_u16_le(),
            count: fields.get_u16_le(),
            overflow: fields.get_u32_le(),
        })
    }

    pub(super) fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.id);
        out.put_u16_le(self.kind);
        out.put_u16_le(self.count);
        out.put_u32_le(self.overflow);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Meta {
    pub page_bytes: u32,
    pub root: u64,
    pub pages: u64,
    pub transaction: u64,
}

impl Meta {
    pub(super) fn parse(page: &[u8; META_BYTES]) -> Option<Self> {
        let (mut fields, checksum) = page[HEADER_BYTES..].split_last_chunk()?;
        let is_intact = fnv1a(fields) == u64::from_le_bytes(*checksum);
        let [magic, version, page_bytes, _flags] = [(); 4].map(|()| fields.get_u32_le());
        let [root, _sequence, _freelist, pages, transaction] =
            [(); 5].map(|()| fields.get_u64_le());
        (is_intact && magic == MAGIC && version == VERSION).then_some(Self {
            page_bytes,
            root,
            pages,
            transaction,
        })
    }

    pub(super) fn to_page(self, id: u64) -> Vec<u8> {
        let mut page = Vec::new();
        Header { id, kind: META, count: 0, overflow: 0 }.put(&mut page);
        page.extend([MAGIC, VERSION, self.page_bytes, 0].map(u32::to_le_bytes).as_flattened());
        let fields = [self.root, 0, NO_FREELIST, self.pages, self.transaction];
        page.extend(fields.map(u64::to_le_bytes).as_flattened());
        page.put_u64_le(fnv1a(&page[HEADER_BYTES..]));
        page.resize(self.page_bytes as usize, 0);
        page
    }
}

fn fnv1a(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
