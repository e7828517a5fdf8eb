//! The search for the highest multiple of a rate that a server sustains.

/// The search ends when a multiple that failed is at most this many times one that passed.
const RESOLUTION: f64 = 1.1;
const LEAST_MULTIPLE: f64 = 1.0 / 16.0;

/// Doubles or halves from 1 until one multiple has passed and one has failed, and then bisects.
#[derive(Default)]
pub(super) struct Search {
    passed: Option<f64>,
    failed: Option<f64>,
    is_retrying: bool,
}

impl Search {
    pub(super) fn next_multiple(&self) -> Option<f64> {
        match (self.passed, self.failed) {
            (None, None) => Some(1.0),
            (Some(passed), None) => Some(passed * 2.0),
            (None, Some(failed)) => (failed > LEAST_MULTIPLE).then_some(failed / 2.0),
            (Some(passed), Some(failed)) => {
                (failed / passed > RESOLUTION).then(|| (passed * failed).sqrt())
            }
        }
    }

    pub(super) fn record(&mut self, multiple: f64, has_passed: bool) {
        // The first failure caps the result, so one stall of the machine must not decide it.
        self.is_retrying = !has_passed && self.failed.is_none() && !self.is_retrying;
        if !self.is_retrying {
            *(if has_passed { &mut self.passed } else { &mut self.failed }) = Some(multiple);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peak(capacity: f64) -> Option<f64> {
        let mut search = Search::default();
        while let Some(multiple) = search.next_multiple() {
            search.record(multiple, multiple <= capacity);
        }
        search.passed
    }

    #[test]
    fn the_peak_is_just_under_the_capacity() {
        for capacity in [0.07, 0.9, 1.0, 1.5, 23.0] {
            let found = peak(capacity).unwrap();
            assert!(found <= capacity && capacity < found * RESOLUTION, "{found} for {capacity}");
        }
        assert_eq!(peak(0.01), None);
    }

    #[test]
    fn one_failure_does_not_end_the_doubling() {
        let mut search = Search::default();
        for (multiple, has_passed) in [(1.0, false), (1.0, true), (2.0, true), (4.0, false)] {
            assert_eq!(search.next_multiple(), Some(multiple));
            search.record(multiple, has_passed);
        }
    }
}
