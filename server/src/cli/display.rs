//! Output for people: tables, sizes and progress bars.

use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

/// Left-aligned columns, two spaces apart.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        // `format!` panics on a width past 65,535, which a key can have.
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width - cell.chars().count())
        };
        let cells: Vec<_> = row.iter().zip(widths).map(pad).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub(super) fn size(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}

/// Counts bytes on standard error if that is a terminal, and clears itself when dropped.
pub(super) fn progress(doing: &'static str, total_bytes: u64) -> ProgressBar {
    show("{spinner} {msg} [{bar:30}] {decimal_bytes}/{decimal_total_bytes}", doing, total_bytes)
}

/// As `progress`, for keys. Without a total, it shows only how many there have been.
pub(super) fn counter(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() {
        "{spinner} {msg} [{bar:30}] {pos}/{len}"
    } else {
        "{spinner} {msg} {pos}"
    };
    show(template, doing, total.unwrap_or(0))
}

fn show(template: &str, doing: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(doing);
    bar.tick();
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
