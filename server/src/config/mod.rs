//! Flags, environment and YAML, parsed once into small validated groups.

mod groups;

pub(crate) use groups::*;
pub(crate) fn parse_duration(_: &str) -> Option<std::time::Duration> {
    todo!()
}
