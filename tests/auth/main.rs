//! Authentication, permissions, locks and elections, on real members.

mod certificates;
mod concurrency;
mod doors;
mod revocation;
mod setup;
mod table;
mod tokens;
mod v2;
