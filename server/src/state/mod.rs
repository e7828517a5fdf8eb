//! The replicated state machine. It reads no clock, and does no I/O but to ask for a value's bytes:
//! the state, the entry, the replicated cluster version and the two `LocalRules` alone decide what an
//! entry does.
//!
//! `State` applies entries and `View` answers reads. Each topic adds its methods to both.

mod alarm;
mod apply;
pub(crate) mod auth;
mod change;
pub(crate) mod check;
mod compaction;
mod cost;
mod effort;
mod encoding;
mod entry;
mod hash;
mod history;
mod inputs;
mod key_range;
mod key_sort;
mod lease;
mod loader;
mod membership;
mod outcome;
mod prefetch;
mod range;
mod range_stream;
mod record;
mod retained;
mod revision_writer;
mod rows;
mod stray_bytes;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod txn;
mod unreadable;
mod unsent;
mod upcoming;
mod v2_store;
mod value_sort;
mod view;

pub(crate) use alarm::{has_only_nested_puts, may_delete};
pub(crate) use apply::{LocalRules, State, Tally};
pub(crate) use change::{Change, Effect};
pub(crate) use cost::may_be_heavy;
pub(crate) use effort::Effort;
pub(crate) use entry::{FatalEntry, Payload, as_quotas_alarm, decode as decode_entry};
pub(crate) use hash::{CompactionHash, KvHash};
pub(crate) use inputs::Inputs;
pub(crate) use key_range::{KeyRange, prefix_end};
pub(crate) use lease::Lease;
pub(crate) use loader::Loader;
pub(crate) use membership::Membership;
pub(crate) use outcome::{Body, Outcome, Remainder};
pub(crate) use range::PAGE_KEYS;
pub(crate) use range_stream::RangeStream;
pub(crate) use record::{Record, RowKey};
pub(crate) use retained::no_pause;
pub(crate) use rows::{CONF_STATE, STORAGE_VERSION, parse_conf_state};
pub(crate) use unreadable::{Failure, Unreadable};
pub(crate) use unsent::{Census, Draft, PIECE_BYTES, Piece, Unsent};
pub(crate) use upcoming::Upcoming;
pub(crate) use v2_store::V2StoreError;
pub(crate) use view::View;

type RpcResult<T> = Result<T, quorate_proto::RpcError>;
