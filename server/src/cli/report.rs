//! What the checks found, one line each.

use std::fmt::{self, Display};

use crate::logging::escape_controls;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ok,
    Warning,
    /// The member would not start, or could not be reached.
    Fault,
}

#[derive(PartialEq, Eq)]
struct Finding {
    verdict: Verdict,
    topic: &'static str,
    text: String,
}

#[derive(Default)]
pub(super) struct Report(Vec<Finding>);

/// Adds findings on one topic. A warning or a fault gives the cause, and then the fix.
pub(super) struct Section<'a> {
    report: &'a mut Report,
    topic: &'static str,
}

impl Report {
    pub(super) fn section(&mut self, topic: &'static str) -> Section<'_> {
        Section { report: self, topic }
    }

    pub(super) fn has_faults(&self) -> bool {
        self.count(Verdict::Fault) > 0
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.0.iter().filter(|finding| finding.verdict == verdict).count()
    }
}

impl Section<'_> {
    pub(super) fn ok(&mut self, text: impl Display) {
        self.add(Verdict::Ok, text);
    }

    pub(super) fn warning(&mut self, text: impl Display) {
        self.add(Verdict::Warning, text);
    }

    pub(super) fn fault(&mut self, text: impl Display) {
        self.add(Verdict::Fault, text);
    }

    fn add(&mut self, verdict: Verdict, text: impl Display) {
        let finding = Finding { verdict, topic: self.topic, text: text.to_string() };
        if !self.report.0.contains(&finding) {
            self.report.0.push(finding);
        }
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { verdict, topic, text } in &self.0 {
            let verdict = match verdict {
                Verdict::Ok => "ok",
                Verdict::Warning => "WARNING",
                Verdict::Fault => "FAULT",
            };
            writeln!(out, "{verdict:9}{topic:14}{}", escape_controls(text))?;
        }
        let (faults, warnings) = (self.count(Verdict::Fault), self.count(Verdict::Warning));
        writeln!(out, "\nfaults: {faults}, warnings: {warnings}")
    }
}
