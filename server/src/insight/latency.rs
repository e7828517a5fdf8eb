//! Percentiles from a histogram's buckets.

/// Each bucket's upper bound in seconds, with the count of all samples up to it, in rising order.
pub(crate) type Buckets = Vec<(f64, u64)>;

/// The bound of the bucket that holds the 99th percentile, or the largest if it lies beyond all.
pub(crate) fn p99(buckets: &Buckets) -> Option<f64> {
    let samples = buckets.last().map(|(_, all)| *all).filter(|all| *all > 0)?;
    let mut bounded = buckets.iter().filter(|(bound, _)| bound.is_finite());
    let holding = bounded.clone().find(|(_, count)| *count as f64 >= 0.99 * samples as f64);
    holding.or(bounded.next_back()).map(|(bound, _)| *bound)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_slowest_hundredth_is_passed_over() {
        let p99 = |counts: [u64; 3]| {
            super::p99(&[0.001, 0.002, f64::INFINITY].into_iter().zip(counts).collect())
        };
        assert_eq!(p99([0, 0, 0]), None);
        assert_eq!(p99([99, 99, 100]), Some(0.001));
        assert_eq!(p99([98, 100, 100]), Some(0.002));
        assert_eq!(p99([0, 0, 1]), Some(0.002));
    }
}
