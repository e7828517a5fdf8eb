//! The kinds of object, with the rates and sizes that NVIDIA's NVSentinel scale report gives for
//! 25,000 nodes.

use bytes::{Buf, BufMut, Bytes};
use quorate_proto::mvccpb::KeyValue;

use crate::bench::Bench;
use crate::data::Data;
use crate::noise::mix;

const NAMESPACES: u64 = 50;
const DIGITS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Lease,
    Node,
    Pod,
    Event,
}

/// Leads each value, and tells the write that made it from all others of its kind.
pub(super) type Stamp = u64;

#[derive(Clone, Copy)]
pub(super) struct Resource {
    pub(super) kind: Kind,
    pub(super) prefix: &'static str,
    pub(super) writes_per_second: f64,
    /// The preloaded objects, without their stamps.
    data: Data,
    value_bytes: usize,
}

impl Resource {
    /// In the order of `Kind`. Fewer nodes and pods than such a cluster has, so that they load quickly.
    pub(super) fn all(bench: &Bench) -> [Self; 4] {
        let resource = |kind, prefix, writes_per_second, objects, bytes| {
            let data = bench.data(objects, bytes - size_of::<Stamp>());
            let value_bytes = size_of::<Stamp>() + data.value_bytes(0);
            Self { kind, prefix, writes_per_second, data, value_bytes }
        };
        [
            resource(Kind::Lease, "/registry/leases/", 1100.0, 25_000, 870),
            resource(Kind::Node, "/registry/minions/", 100.0, 2_500, 55_000),
            resource(Kind::Pod, "/registry/pods/", 40.0, 5_000, 15_000),
            resource(Kind::Event, "/registry/events/", 25.0, 0, 600),
        ]
    }

    pub(super) fn preloaded(self) -> u64 {
        self.data.keys
    }

    pub(super) fn value_bytes(self) -> usize {
        self.value_bytes
    }

    /// The object that the `nth` write is for. Events are created, and the rest updated.
    pub(super) fn object(self, nth: u64) -> u64 {
        if self.kind == Kind::Event { nth } else { self.data.scattered(nth) }
    }

    pub(super) fn key(self, object: u64) -> Bytes {
        let (prefix, team) = (self.prefix, object % NAMESPACES);
        Bytes::from(match self.kind {
            Kind::Lease => format!("{prefix}kube-node-lease/node-{object:0DIGITS$}"),
            Kind::Node => format!("{prefix}node-{object:0DIGITS$}"),
            Kind::Pod => format!("{prefix}team-{team}/pod-{object:0DIGITS$}"),
            Kind::Event => format!("{prefix}team-{team}/event-{object:0DIGITS$}"),
        })
    }

    pub(super) fn value(self, object: u64, stamp: Stamp) -> Bytes {
        let mut value = Vec::with_capacity(self.value_bytes);
        value.put_u64(stamp);
        self.data.append_value(mix(mix(stamp) + self.kind as u64) ^ object, &mut value);
        value.into()
    }

    /// Checks a value's length, and gives its object and its stamp.
    pub(super) fn identify(self, stored: &KeyValue) -> (u64, Stamp) {
        assert_eq!(stored.value.len(), self.value_bytes, "the length of {:?}", stored.key);
        let digits = str::from_utf8(&stored.key[stored.key.len() - DIGITS..]).unwrap();
        (digits.parse().expect("a key of the benchmark's"), (&stored.value[..]).get_u64())
    }
}
