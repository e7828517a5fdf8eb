//! Holds background writes back while the log is in use. A sync of the log waits behind whatever
//! the disk is doing, and a virtual disk that is driven past its rate stalls for a tenth of a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Well under the 125 MB/s of a cloud's plainest disks.
const BYTES_PER_SECOND: u64 = 48 << 20;
/// The log counts as in use for this long after a sync.
const LINGER: Duration = Duration::from_secs(2);

const STEP_BESIDE_LOG: usize = 256 << 10;
const STEP_ALONE: usize = 8 << 20;

/// Clones share one allowance.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pace(Arc<Mutex<Ledger>>);

#[derive(Debug, Default)]
struct Ledger {
    log_in_use_until: Option<Instant>,
    is_hurried: bool,
    step_began: Option<Instant>,
}

impl Pace {
    pub(crate) fn note_log_sync(&self) {
        self.0.lock().log_in_use_until = Some(Instant::now() + LINGER);
    }

    /// While hurried, background writes take all the speed that the disk has.
    pub(crate) fn hurry(&self, is_hurried: bool) {
        self.0.lock().is_hurried = is_hurried;
    }

    /// How much to write, or to free, between two syncs.
    pub(super) fn step_bytes(&self) -> usize {
        if self.0.lock().is_log_in_use(Instant::now()) { STEP_BESIDE_LOG } else { STEP_ALONE }
    }

    /// Call after each step has been synced.
    pub(super) fn rest_after(&self, bytes: usize) {
        let rest = self.0.lock().rest_after(bytes, Instant::now());
        std::thread::sleep(rest);
    }
}

impl Ledger {
    fn is_log_in_use(&self, now: Instant) -> bool {
        self.log_in_use_until.is_some_and(|until| now < until)
    }

    fn rest_after(&mut self, bytes: usize, now: Instant) -> Duration {
        let is_held = self.is_log_in_use(now) && !self.is_hurried;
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

    fn rests(ledger: &mut Ledger, start: Instant, step_ends: [u64; 3]) -> [u128; 3] {
        step_ends.map(|millis| {
            let rest = ledger.rest_after(TENTH_OF_A_SECOND, start + Duration::from_millis(millis));
            (rest + Duration::from_micros(500)).as_millis()
        })
    }

    #[test]
    fn beside_the_log_each_step_is_stretched_to_the_rate_and_idle_time_earns_nothing() {
        let start = Instant::now();
        let mut ledger = Ledger { log_in_use_until: Some(start + LINGER), ..Ledger::default() };
        assert_eq!(rests(&mut ledger, start, [0, 10, 130]), [0, 90, 70]);
        assert_eq!(rests(&mut ledger, start, [1000, 1010, 1300]), [0, 90, 0]);
    }

    #[test]
    fn nothing_rests_when_hurried_or_once_the_log_is_idle() {
        let start = Instant::now();
        let mut ledger = Ledger { log_in_use_until: Some(start + LINGER), ..Ledger::default() };
        ledger.is_hurried = true;
        assert_eq!(rests(&mut ledger, start, [0, 10, 20]), [0; 3]);
        ledger.is_hurried = false;
        assert_eq!(rests(&mut ledger, start + LINGER, [0, 10, 20]), [0; 3]);
    }
}
