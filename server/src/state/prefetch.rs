//! Asks for memory before it is read. In a large index most of a lookup is spent waiting for the
//! processor's cache, and waits that are begun together take little longer than one.

use std::ptr;

const LINE_BYTES: usize = 64;
const INTO_EVERY_CACHE: i32 = 0;

pub(super) fn prefetch<T: ?Sized>(thing: &T) {
    prefetch_bytes(ptr::from_ref(thing).cast(), size_of_val(thing));
}

/// It is only a hint, so any address will do.
pub(super) fn prefetch_bytes(start: *const u8, len: usize) {
    let into_line = start.addr() % LINE_BYTES;
    let first_line = start.wrapping_sub(into_line);
    for offset in (0..into_line + len).step_by(LINE_BYTES) {
        branches::prefetch_read_data::<_, INTO_EVERY_CACHE>(first_line.wrapping_add(offset));
    }
}
