//! Holds background writes back while the log is in use. A sync of the log waits behind whatever
//! the disk is doing, and a virtual disk that is driven past its rate stalls for a tenth of a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::background;

/// Well under the 125 MB/s of a cloud's plainest disks.
const BYTES_PER_SECOND: u64 = 32 << 20;

/// Each step costs a sync. Such a disk writes this much in 2 ms.
const STEP_BESIDE_LOG: usize = 256 << 10;
const STEP_HURRIED: usize = 1 << 20;
const STEP_ALONE: usize = 8 << 20;

/// Clones share one allowance.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pace(Arc<Mutex<Ledger>>);

#[derive(Debug, Default)]
struct Ledger {
    is_hurried: bool,
    step_began: Option<Instant>,
}

impl Pace {
    /// For writes that someone waits for.
    pub(super) fn hurried() -> Self {
        Self(Arc::new(Ledger { is_hurried: true, step_began: None }.into()))
    }

    /// While hurried, background writes take all the speed that the disk has.
    pub(crate) fn hurry(&self, is_hurried: bool) {
        self.0.lock().is_hurried = is_hurried;
    }

    pub(super) fn is_hurried(&self) -> bool {
        self.0.lock().is_hurried
    }

    /// How much to write, or to free, between two syncs.
    pub(super) fn step_bytes(&self) -> usize {
        match (background::are_writes_under_way(), self.0.lock().is_hurried) {
            (false, _) => STEP_ALONE,
            (true, false) => STEP_BESIDE_LOG,
            (true, true) => STEP_HURRIED,
        }
    }

    /// Call after each step has been synced.
    pub(super) fn rest_after(&self, bytes: usize) {
        let is_log_in_use = background::are_writes_under_way();
        let rest = self.0.lock().rest_after(bytes, is_log_in_use, Instant::now());
        std::thread::sleep(rest);
    }

    /// Call as the writes are prepared.
    pub(super) fn give_way(&self) {
        if !self.0.lock().is_hurried {
            background::give_way();
        }
    }
}

impl Ledger {
    fn rest_after(&mut self, bytes: usize, is_log_in_use: bool, now: Instant) -> Duration {
        let is_held = is_log_in_use && !self.is_hurried;
        let due = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND as f64);
        let next = self.step_began.filter(|_| is_held).map_or(now, |began| now.max(began + due));
        self.step_began = Some(next);
        next - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TENTH_OF_A_SECOND: usize = BYTES_PER_SECOND as usize / 10;

    fn rests<const N: usize>(is_hurried: bool, is_log_in_use: bool, ends: [u64; N]) -> [u128; N] {
        let (mut ledger, start) = (Ledger { is_hurried, step_began: None }, Instant::now());
        ends.map(|millis| {
            let end = start + Duration::from_millis(millis);
            let rest = ledger.rest_after(TENTH_OF_A_SECOND, is_log_in_use, end);
            (rest + Duration::from_micros(500)).as_millis()
        })
    }

    #[test]
    fn beside_the_log_each_step_is_stretched_to_the_rate_and_idle_time_earns_nothing() {
        assert_eq!(rests(false, true, [0, 10, 130, 1000, 1010, 1300]), [0, 90, 70, 0, 90, 0]);
    }

    #[test]
    fn nothing_rests_when_hurried_or_once_the_log_is_idle() {
        assert_eq!(rests(true, true, [0, 10, 20]), [0; 3]);
        assert_eq!(rests(false, false, [0, 10, 20]), [0; 3]);
    }
}
