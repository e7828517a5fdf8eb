//! A snapshot between quorate members: the sender's segments as they are, and the rows that name
//! them. It resumes after a break, since the bytes of a segment never change.

mod frame;
mod receive;
mod send;

pub(super) use frame::MAGIC;
pub(super) use receive::Receiver;
pub(crate) use send::write;
