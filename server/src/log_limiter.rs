//! Keeps a fault that repeats from flooding the log.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 20;

/// Admits each kind of line once per window, and only so many kinds.
#[derive(Default)]
pub(crate) struct LogLimiter(Mutex<Window>);

#[derive(Default)]
struct Window {
    opened: Option<Instant>,
    kinds: HashSet<u64>,
    suppressed: u64,
}

impl LogLimiter {
    /// If this line may be logged, how many were held back since the last one that was.
    pub(crate) fn admit(&self, kind: impl Hash) -> Option<u64> {
        self.admit_at(kind, Instant::now())
    }

    fn admit_at(&self, kind: impl Hash, now: Instant) -> Option<u64> {
        let mut window = self.0.lock();
        if window.opened.is_none_or(|opened| now >= opened + WINDOW) {
            window.opened = Some(now);
            window.kinds.clear();
        }
        let kind = window.kinds.hasher().hash_one(kind);
        if window.kinds.len() < LINES_PER_WINDOW && window.kinds.insert(kind) {
            return Some(std::mem::take(&mut window.suppressed));
        }
        window.suppressed += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_held_back_and_counted() {
        let (limiter, start) = (LogLimiter::default(), Instant::now());
        assert_eq!(limiter.admit_at("a", start), Some(0));
        assert_eq!(limiter.admit_at("a", start), None);
        assert_eq!(limiter.admit_at("b", start), Some(1));
        let admitted = (0..100).filter_map(|kind| limiter.admit_at(kind, start)).count();
        assert_eq!(admitted, LINES_PER_WINDOW - 2);
        assert_eq!(limiter.admit_at("a", start + WINDOW), Some(100 - admitted as u64));
    }
}
