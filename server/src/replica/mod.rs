//! Every decision of a member, as machines that take an input and the time, and give outputs.
//! Nothing here does I/O, reads a clock, waits, or takes a lock. `member` runs them.

pub(crate) mod admission;
pub(crate) mod applier;
pub(crate) mod auto_compaction;
pub(crate) mod checkpoints;
pub(crate) mod driver;
pub(crate) mod founding;
pub(crate) mod gate;
pub(crate) mod ids;
pub(crate) mod integrity;
pub(crate) mod leases;
pub(crate) mod members;
pub(crate) mod pending;
mod quorum;
pub(crate) mod quota;
pub(crate) mod reads;
mod removal;
pub(crate) mod request_ids;
#[cfg(test)]
mod tests;
pub(crate) mod versions;
pub(crate) mod waiter;
pub(crate) mod watch;

/// Clients choose the keys, so the seed is secret. A simulation needs the same order in each run.
#[cfg(not(test))]
type Hasher = foldhash::fast::RandomState;
#[cfg(test)]
type Hasher = foldhash::fast::FixedState;

type HashMap<K, V> = std::collections::HashMap<K, V, Hasher>;
type HashSet<T> = std::collections::HashSet<T, Hasher>;
