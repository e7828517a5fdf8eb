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
    let template = "{spinner} {msg} [{bar:30}] {decimal_bytes}/{decimal_total_bytes}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar =
        ProgressBar::new(total_bytes).with_style(style.progress_chars("=> ")).with_message(doing);
    bar.tick();
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
