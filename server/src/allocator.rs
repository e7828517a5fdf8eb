//! Gives freed memory back to the system.

use std::time::Duration;
use std::{io, thread};

use mimalloc::sys::{mi_option_arena_purge_mult, mi_option_purge_delay};

use crate::background;

/// mimalloc's own 4 s would let what a member frees under load add up to hundreds of megabytes.
const DELAY_MILLIS: i32 = 100;

/// mimalloc looks only as it allocates, so a member that falls idle would keep its peak.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) fn return_freed_memory() -> io::Result<()> {
    mimalloc::option_set(mi_option_purge_delay, DELAY_MILLIS.into());
    mimalloc::option_set(mi_option_arena_purge_mult, 1);
    background::spawn("allocator", || {
        loop {
            thread::sleep(IDLE_INTERVAL);
            mimalloc::collect(false);
        }
    })
}
