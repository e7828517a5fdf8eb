//! A bound on what all of the clients' partly received requests hold. They cannot wait for room
//! instead, since their unread frames would fill the connection's window and stop its other calls.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use quorate_proto::{RpcError, error};

const MOST_BYTES: usize = 128 << 20;
/// A request is never refused for this much, so that small calls go on.
const EXEMPT_BYTES: usize = 16 << 10;

static ALL: AtomicUsize = AtomicUsize::new(0);

/// One request's share, which is given back when it is dropped.
#[derive(Default)]
pub(crate) struct Unfinished(usize);

impl Unfinished {
    pub(crate) fn grow_to(&mut self, buffered: usize) -> Result<(), RpcError> {
        let growth = buffered.saturating_sub(EXEMPT_BYTES + self.0);
        if growth == 0 {
            return Ok(());
        }
        self.0 += growth;
        // A request alone may be as large as `--max-request-bytes` allows.
        let others = ALL.fetch_add(growth, Relaxed) + growth - self.0;
        if others > MOST_BYTES { Err(error::TOO_MANY_REQUESTS) } else { Ok(()) }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if self.0 > 0 {
            ALL.fetch_sub(self.0, Relaxed);
        }
    }
}
