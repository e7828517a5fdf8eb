//! Watchers, as cursors into the history that all readers share.
//!
//! While a watcher has nothing to send it is parked in a `Matcher`, which wakes it at the first
//! change in its range. Its stream's `Watchers` then read on from the cursor, a reply at a time.

mod batch;
mod intervals;
mod matcher;
mod notice;
mod pace;
#[cfg(test)]
mod tests;
mod watchers;

pub(crate) use matcher::Matcher;
pub(crate) use notice::{Notice, denial_reason};
pub(crate) use pace::Pace;
pub(crate) use watchers::Watchers;
