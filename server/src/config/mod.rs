//! Flags, environment and YAML, parsed once into small validated groups.

mod groups;

pub(crate) use groups::*;
