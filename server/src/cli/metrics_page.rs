//! Reads a member's `/metrics`, which is all that an etcd member tells about its disk and its load.

use crate::insight::latency::Buckets;

pub(super) struct MetricsPage(pub String);

impl MetricsPage {
    pub(super) fn gauge(&self, name: &str) -> Option<f64> {
        self.series(name).next().map(|(_, value)| value)
    }

    /// Each series of the metric, by its value of one label. That must hold no quote.
    pub(super) fn by_label(&self, name: &str, label: &str) -> Vec<(&str, f64)> {
        let opening = format!("{label}=\"");
        self.series(name)
            .filter_map(|(labels, value)| {
                Some((labels.split_once(&opening)?.1.split_once('"')?.0, value))
            })
            .collect()
    }

    pub(super) fn buckets(&self, histogram: &str) -> Buckets {
        let buckets = self.by_label(&format!("{histogram}_bucket"), "le").into_iter();
        buckets.filter_map(|(bound, count)| Some((bound.parse().ok()?, count as u64))).collect()
    }

    fn series<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }
}
