//! What a process tells of its own work beyond metrics and logs: traces and CPU profiles.

pub(crate) mod profile;
pub(crate) mod traces;

/// Must come before the process exits, or replaces itself.
pub(crate) fn finish() {
    profile::stop_for_good();
    traces::flush();
}
