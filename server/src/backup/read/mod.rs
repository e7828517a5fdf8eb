//! Reading an archive: what it can restore, and the state at any of its points.

mod catalog;
mod choice;
mod fetch;
mod replay;
mod verify;

pub(crate) use catalog::{Break, Catalog, Span, Timeline};
pub(crate) use choice::{Stop, Target};
pub(crate) use fetch::{Progress, Reader};
pub(crate) use replay::{Checks, Rebuilt};
pub(crate) use verify::Verdict;
