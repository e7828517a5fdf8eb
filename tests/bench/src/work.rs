//! The kinds of request, each with the check of its reply. Numbers are the schema's field tags.

use quorate_harness::request::prefix_end;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::compare::CompareTarget;

use crate::data::{Data, PREFIX, key};
use crate::protobuf::{by_tag, put_bytes, put_message, put_number, repeated};

pub(crate) const PUTS_PER_BATCH: u64 = 100;
const LEASE_TTL: u64 = 600;

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Put(Data),
    /// A txn of many puts, to fill a store quickly.
    Batch(Data),
    /// Kubernetes's create: a put if the key's mod revision is 0.
    Create(Data),
    /// A linearizable read of one key.
    Read(Data),
    /// A `Read` in neither the order of the keys nor that of their writing, after skipping this many.
    Sample(Data, u64),
    /// All keys in one reply.
    List(Data),
    /// This many keys from some key on, with the count of all that follow.
    Page(Data, u64),
    Grant,
    /// Renews this many granted leases in turn.
    Renew(u64),
}

impl Work {
    /// How many `Batch` requests write every key.
    pub(crate) fn batches(data: Data) -> u64 {
        data.keys.div_ceil(PUTS_PER_BATCH)
    }

    pub(crate) fn method(self) -> Method {
        match self {
            Self::Put(_) => Method::Put,
            Self::Batch(_) | Self::Create(_) => Method::Txn,
            Self::Read(_) | Self::Sample(..) | Self::List(_) | Self::Page(..) => Method::Range,
            Self::Grant => Method::LeaseGrant,
            Self::Renew(_) => Method::LeaseKeepAlive,
        }
    }

    /// Whether each request makes a revision.
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Put(_) | Self::Batch(_) | Self::Create(_))
    }

    pub(crate) fn encode(self, nth: u64, out: &mut Vec<u8>) {
        let put_on_success = |data: Data, nth, out: &mut Vec<u8>| {
            let put = |out: &mut Vec<u8>| data.encode_put(data.scattered(nth), out);
            put_message(out, 2, |out| put_message(out, 2, put));
        };
        match self {
            Self::Put(data) => data.encode_put(data.scattered(nth), out),
            Self::Batch(data) => batch(data, nth).for_each(|nth| put_on_success(data, nth, out)),
            Self::Create(data) => {
                put_message(out, 1, |compare| {
                    put_number(compare, 2, CompareTarget::Mod as u64);
                    put_bytes(compare, 3, &key(data.scattered(nth)));
                    put_number(compare, 6, 0);
                });
                put_on_success(data, nth, out);
            }
            Self::Read(data) => put_bytes(out, 1, &key(data.scattered(nth))),
            Self::Sample(data, skipped) => {
                Self::Read(data).encode(data.scattered(skipped + nth), out)
            }
            Self::List(_) => {
                put_bytes(out, 1, PREFIX);
                put_bytes(out, 2, &prefix_end(PREFIX));
            }
            Self::Page(data, limit) => {
                put_bytes(out, 1, &key(page_start(data, limit, nth)));
                put_bytes(out, 2, &prefix_end(PREFIX));
                put_number(out, 3, limit);
            }
            Self::Grant => {
                put_number(out, 1, LEASE_TTL);
                put_number(out, 2, nth + 1);
            }
            Self::Renew(leases) => put_number(out, 1, nth % leases + 1),
        }
    }

    /// Checks the reply to the `nth` request, and returns its header's revision.
    pub(crate) fn check(self, nth: u64, reply: &[u8]) -> u64 {
        let [_, header, second, third] = by_tag(reply);
        match self {
            Self::Put(_) => {}
            Self::Batch(data) => assert_eq!(repeated(reply, 3).count(), batch(data, nth).count()),
            Self::Create(_) => assert_eq!((second.number, repeated(reply, 3).count()), (1, 1)),
            Self::Read(data) => check_range(data, reply, data.scattered(nth), 1, 1),
            Self::Sample(data, skipped) => {
                return Self::Read(data).check(data.scattered(skipped + nth), reply);
            }
            Self::List(data) => check_range(data, reply, 0, data.keys, data.keys),
            Self::Page(data, limit) => {
                let first = page_start(data, limit, nth);
                let count = data.keys - first;
                check_range(data, reply, first, limit.min(count), count);
            }
            Self::Grant => assert_eq!((second.number, third.number), (nth + 1, LEASE_TTL)),
            Self::Renew(leases) => {
                assert_eq!((second.number, third.number), (nth % leases + 1, LEASE_TTL));
            }
        }
        by_tag::<4>(header.bytes)[3].number
    }
}

/// After the last key, batches start over.
fn batch(data: Data, nth: u64) -> std::ops::Range<u64> {
    let nth = nth % Work::batches(data);
    nth * PUTS_PER_BATCH..data.keys.min((nth + 1) * PUTS_PER_BATCH)
}

/// Requests go through the pages in order, as a paged list does.
pub(crate) fn page_start(data: Data, limit: u64, nth: u64) -> u64 {
    nth % data.keys.div_ceil(limit) * limit
}

fn check_range(data: Data, reply: &[u8], first: u64, returned: u64, counted: u64) {
    let numbers = repeated(reply, 2).map(|key_value| data.check(key_value).number);
    assert!(numbers.eq(first..first + returned), "wrong keys in a range from key {first}");
    let [.., more, count] = by_tag::<5>(reply);
    assert_eq!((more.number != 0, count.number), (returned < counted, counted));
}
