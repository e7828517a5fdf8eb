//! Passes what the `raft` crate logs on to `tracing`.

use slog::{Drain, Level, Never, OwnedKVList, Record};

pub(super) fn logger() -> slog::Logger {
    slog::Logger::root(ToTracing, slog::o!())
}

struct ToTracing;

impl Drain for ToTracing {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &Record<'_>, _values: &OwnedKVList) -> Result<(), Never> {
        match record.level() {
            Level::Critical | Level::Error => tracing::error!("raft: {}", record.msg()),
            Level::Warning => tracing::warn!("raft: {}", record.msg()),
            Level::Info if only_names_a_type(&record.msg().to_string()) => {}
            // It prints IDs in decimal; the member logs elections itself.
            Level::Info => tracing::debug!("raft: {}", record.msg()),
            Level::Debug | Level::Trace => {}
        }
        Ok(())
    }
}

/// The crate announces two of its constructors.
fn only_names_a_type(message: &str) -> bool {
    message == "newRaft" || message.starts_with("RawNode created")
}
