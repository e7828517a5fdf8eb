//! A span for one stage of the current call.

use std::time::Instant;

use super::Trace;
use crate::runtime::Runtime;

/// It ends when it is dropped, so a call that fails or is abandoned shows where it stood.
pub(crate) struct StageSpan(Option<Box<Open>>);

struct Open {
    trace: Trace,
    runtime: Runtime,
    name: &'static str,
    began: Instant,
}

impl StageSpan {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn begin(name: &'static str, runtime: &Runtime) -> Self {
        let open = |trace| Open { trace, runtime: runtime.clone(), name, began: runtime.now() };
        Self(Trace::current().map(|trace| Box::new(open(trace))))
    }

    /// Ends it in the past. Gives the trace, for the stages that have followed.
    pub(crate) fn end_at(&mut self, ended: Instant) -> Option<Trace> {
        let open = self.0.take()?;
        open.trace.record(open.name, open.began, ended);
        Some(open.trace)
    }
}

impl Drop for StageSpan {
    fn drop(&mut self) {
        if let Some(open) = &self.0 {
            self.end_at(open.runtime.now());
        }
    }
}
