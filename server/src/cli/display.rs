//! Output for people: tables, sizes and progress bars.

use std::process::ExitCode;
use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

use crate::config::{Flag, Kind, Values};
use crate::logging::escape_controls;
use crate::net::BoxError;

const FORMATS: Kind = Kind::Choice(&["table", "simple", "json"]);
pub(super) const WRITE_OUT: Flag =
    Flag::new("write-out", FORMATS, "table", "The format of the output.").aliases(&["w"]);

/// Prints whichever `--write-out` asks for.
pub(super) fn report(
    values: &Values,
    json: impl serde::Serialize,
    text: &str,
) -> Result<ExitCode, BoxError> {
    match values.text("write-out").as_str() {
        "json" => super::print(&(serde_json::to_string(&json)? + "\n")),
        _ => super::print(text),
    }
}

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

/// To the largest unit that leaves a number worth reading.
pub(super) fn span(seconds: f64) -> String {
    match seconds {
        ..0.0095 => format!("{:.1} ms", seconds * 1000.0),
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        ..172_800.0 => format!("{:.0} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// Lines that say what an answer leaves out.
pub(super) fn notes(notes: &[String]) -> String {
    let lines: String = notes.iter().map(|it| format!("Note: {}\n", escape_controls(it))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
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
