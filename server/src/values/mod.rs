//! The bytes of values: in memory, in a segment on disk, or both. Where they are is a member's own
//! affair, so it changes under views that are otherwise immutable. What they are never changes.

mod checksum;
mod compression;
mod segment;
mod value;

pub(crate) use compression::{Dictionary, Packer};
pub(crate) use segment::{Place, ReadAt, Segment};
pub(crate) use value::{Damage, Peek, Value};
