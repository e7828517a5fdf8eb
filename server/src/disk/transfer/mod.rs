//! A snapshot between quorate members: the sender's segments as they are, and the rows that name
//! them. It resumes after a break, since the bytes of a segment never change.

mod frame;
mod receive;
mod send;

pub(crate) use frame::MAGIC;
pub(crate) use receive::Receiver;
pub(crate) use send::write;
