//! An SVG bar chart of how many times better quorate's figures are than etcd's.

use std::fmt::Write;

use crate::report::{Figure, Unit};

/// The figures that are drawn, each with its legend and colour.
const SERIES: [(&str, &str, &str); 3] = [
    ("throughput", "more throughput", "#0072b2"),
    ("server CPU each", "less CPU each", "#009e73"),
    ("p99", "lower p99", "#e69f00"),
];

const WIDTH: f64 = 720.0;
const LEFT: f64 = 90.0;
const TOP: f64 = 56.0;
const LONGEST_BAR: f64 = 570.0;
const BAR_HEIGHT: f64 = 14.0;
const LOAD_HEIGHT: f64 = 54.0;

#[derive(Default)]
pub(crate) struct Chart {
    loads: Vec<(&'static str, [f64; SERIES.len()])>,
}

impl Chart {
    /// A load that lacks one of the figures is left out.
    pub(crate) fn add(&mut self, load: &'static str, quorate: &[Figure], etcd: &[Figure]) {
        let gains = SERIES.map(|(name, ..)| {
            let (ours, theirs) = quorate.iter().zip(etcd).find(|(ours, _)| ours.name == name)?;
            let ratio = ours.value / theirs.value;
            let gain = if matches!(ours.unit, Unit::PerSecond) { ratio } else { ratio.recip() };
            gain.is_finite().then_some(gain)
        });
        if gains.iter().all(Option::is_some) {
            self.loads.push((load, gains.map(Option::unwrap)));
        }
    }

    pub(crate) fn svg(&self) -> Result<String, std::fmt::Error> {
        let greatest = self.loads.iter().flat_map(|(_, gains)| *gains).fold(1.0, f64::max);
        let x = |gain: f64| LEFT + gain / greatest * LONGEST_BAR;
        let height = TOP + LOAD_HEIGHT * self.loads.len() as f64;
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
             font-family='sans-serif' font-size='12'>\n\
             <title>How many times better quorate is than etcd</title>\n\
             <rect width='100%' height='100%' fill='white'/>\n"
        );
        for (index, (_, legend, colour)) in SERIES.iter().enumerate() {
            let left = LEFT + 150.0 * index as f64;
            writeln!(svg, "<rect x='{left}' y='10' width='12' height='12' fill='{colour}'/>")?;
            writeln!(svg, "<text x='{}' y='20'>{legend}</text>", left + 18.0)?;
        }
        for (row, (load, gains)) in self.loads.iter().enumerate() {
            let top = TOP + LOAD_HEIGHT * row as f64;
            let (right, middle) = (LEFT - 10.0, top + 25.0);
            writeln!(svg, "<text x='{right}' y='{middle}' text-anchor='end'>{load}</text>")?;
            for (index, (&gain, (.., colour))) in gains.iter().zip(SERIES).enumerate() {
                let (y, end) = (top + BAR_HEIGHT * index as f64, x(gain));
                let size = format!("width='{:.0}' height='{}'", end - LEFT, BAR_HEIGHT - 1.0);
                writeln!(svg, "<rect x='{LEFT}' y='{y}' {size} fill='{colour}'/>")?;
                writeln!(svg, "<text x='{:.0}' y='{}'>{gain:.1}x</text>", end + 4.0, y + 11.0)?;
            }
        }
        let (even, top) = (x(1.0).round(), TOP - 8.0);
        writeln!(svg, "<path d='M{even} {top}V{height}' stroke='black' stroke-dasharray='3'/>")?;
        writeln!(svg, "<text x='{even}' y='{}' text-anchor='middle'>etcd</text>", top - 4.0)?;
        Ok(svg + "</svg>\n")
    }
}
