//! Measured figures, and the table that sets quorate's beside etcd's.

use std::time::Duration;

#[derive(Default)]
pub(crate) struct Latencies(Vec<Duration>);

impl From<Vec<Duration>> for Latencies {
    fn from(latencies: Vec<Duration>) -> Self {
        Self(latencies)
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, latency: Duration) {
        self.0.push(latency);
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub(crate) fn quantile(&mut self, fraction: f64) -> Duration {
        let rank = (self.0.len() as f64 * fraction).ceil() as usize;
        *self.0.select_nth_unstable(rank.saturating_sub(1)).1
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Unit {
    PerSecond,
    Seconds,
    Bytes,
    BytesPerSecond,
    Count,
    Number,
    Fraction,
}

#[derive(Clone)]
pub(crate) struct Figure {
    pub(crate) name: String,
    pub(crate) value: f64,
    pub(crate) unit: Unit,
}

impl Figure {
    pub(crate) fn new(name: &str, value: f64, unit: Unit) -> Self {
        Self { name: name.into(), value, unit }
    }

    pub(crate) fn rate(name: &str, per_second: f64) -> Self {
        Self::new(name, per_second, Unit::PerSecond)
    }

    pub(crate) fn time(name: &str, time: Duration) -> Self {
        Self::new(name, time.as_secs_f64(), Unit::Seconds)
    }

    /// `None` if the load gave up waiting.
    pub(crate) fn wait(name: &str, time: Option<Duration>) -> Self {
        Self::new(name, time.map_or(f64::INFINITY, |time| time.as_secs_f64()), Unit::Seconds)
    }

    pub(crate) fn bytes(name: &str, bytes: u64) -> Self {
        Self::new(name, bytes as f64, Unit::Bytes)
    }

    fn text(&self) -> String {
        let value = self.value;
        match self.unit {
            Unit::PerSecond => format!("{}/s", rounded(value)),
            Unit::Seconds if value.is_infinite() => "gave up".into(),
            Unit::Seconds if value.abs() < 1e-3 => format!("{} µs", rounded(value * 1e6)),
            Unit::Seconds if value.abs() < 1.0 => format!("{} ms", rounded(value * 1e3)),
            Unit::Seconds => format!("{} s", rounded(value)),
            Unit::Bytes => format!("{} MB", rounded(value / 1e6)),
            Unit::BytesPerSecond => format!("{} MB/s", rounded(value / 1e6)),
            Unit::Number => rounded(value),
            Unit::Count => format!("{value:.0}"),
            Unit::Fraction => format!("{:.0}%", value * 100.0),
        }
    }
}

/// The figures of one part of a load, named after it.
pub(crate) fn labelled(label: &str, figures: Vec<Figure>) -> Vec<Figure> {
    let label = |figure: Figure| Figure { name: format!("{label}: {}", figure.name), ..figure };
    figures.into_iter().map(label).collect()
}

/// For a report of progress.
pub(crate) fn in_a_line(figures: &[Figure]) -> String {
    let texts = figures.iter().map(|figure| format!("{} {}", figure.name, figure.text()));
    texts.collect::<Vec<_>>().join("; ")
}

/// Each figure's median over several runs of one load.
pub(crate) fn medians(runs: &[Vec<Figure>]) -> Vec<Figure> {
    let median = |(index, figure): (usize, &Figure)| {
        let mut values: Vec<_> = runs.iter().map(|run| run[index].value).collect();
        values.sort_by(f64::total_cmp);
        let value = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
        Figure { value, ..figure.clone() }
    };
    runs[0].iter().enumerate().map(median).collect()
}

/// Prints a column for each server, and the first's figures over the second's.
pub(crate) fn print_table(columns: &[(&str, Vec<Figure>)]) {
    let print_row = |name: &str, cells: Vec<String>| {
        let cells: String = cells.iter().map(|cell| format!("{cell:>14}")).collect();
        println!("  {name:<46}{cells}");
    };
    let titles = columns.iter().map(|(title, _)| title.to_string());
    print_row("", titles.chain((columns.len() == 2).then(|| "ratio".into())).collect());
    for (row, figure) in columns[0].1.iter().enumerate() {
        let cells = columns.iter().map(|(_, figures)| figures[row].text());
        let ratio = columns.get(1).map(|(_, figures)| figure.value / figures[row].value);
        let ratio = ratio.filter(|ratio| ratio.is_normal()).map(|ratio| format!("{ratio:.2}x"));
        print_row(&figure.name, cells.chain(ratio).collect());
    }
}

/// With three significant digits, or all of the whole ones.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}
