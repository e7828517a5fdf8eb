//! A file of values, one after another. It has no framing: the index says where each one lies.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::compression::{self, Dictionary};

const LEAST_BUFFER_BYTES: usize = 32 << 10;

/// Fills a buffer from an offset, or fails.
pub(crate) type ReadAt = Box<dyn Fn(&mut [u8], u64) -> io::Result<()> + Send + Sync>;

/// It keeps its file open, so whoever holds a value can read it even after the file has lost its name.
pub(crate) struct Segment {
    pub number: u64,
    pub path: PathBuf,
    pub dictionary: Option<Arc<Dictionary>>,
    len: AtomicU32,
    read_at: ReadAt,
}

impl Segment {
    pub(crate) fn new(
        number: u64,
        path: PathBuf,
        dictionary: Option<Arc<Dictionary>>,
        len: u32,
        read_at: ReadAt,
    ) -> Arc<Self> {
        Arc::new(Self { number, path, dictionary, len: len.into(), read_at })
    }

    /// The bytes up to here never change.
    pub(crate) fn len(&self) -> u32 {
        self.len.load(Ordering::Acquire)
    }

    pub(crate) fn grow_to(&self, len: u32) {
        self.len.store(len, Ordering::Release);
    }

    pub(crate) fn read_stored(&self, out: &mut [u8], offset: u32) -> Result<(), String> {
        (self.read_at)(out, offset.into()).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => "the file is cut short".into(),
            _ => error.to_string(),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Place {
    pub segment: Arc<Segment>,
    pub offset: u32,
    /// Less than the value's length if it is compressed.
    pub stored_len: u32,
}

impl Place {
    /// `out` has the value's length. The caller checks what it gets.
    pub(super) fn read(&self, out: &mut [u8]) -> Result<(), String> {
        let Self { segment, offset, stored_len } = self;
        if *stored_len as usize >= out.len() {
            return segment.read_stored(out, *offset);
        }
        // In few sizes, since the allocator keeps memory for each size in each thread.
        let mut packed = Vec::with_capacity(LEAST_BUFFER_BYTES.max(*stored_len as usize));
        packed.resize(*stored_len as usize, 0);
        segment.read_stored(&mut packed, *offset)?;
        let is_whole = compression::unpack(&packed, segment.dictionary.as_deref(), out);
        if is_whole { Ok(()) } else { Err("it cannot be decompressed".into()) }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.segment, &other.segment) && self.offset == other.offset
    }
}
