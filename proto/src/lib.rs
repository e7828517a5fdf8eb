//! etcd's vocabulary: the messages of its APIs and its log, its errors, and its stored names.

mod bucket;
pub mod error;
mod member_info;
mod method;
mod nested_txn;

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

pub use bucket::Bucket;
pub use error::{Code, RpcError};
pub use member_info::MemberInfo;
pub use method::{Method, Shape};
pub use nested_txn::{MAX_TXN_DEPTH, NestedTxn, THREAD_STACK_BYTES};

/// The watch ID in a reply that is for no watch, or for all.
pub const NO_WATCH: i64 = -1;

/// What etcd allows a gRPC request, or a fragment of a watch reply, beyond `--max-request-bytes`.
pub const MESSAGE_SLACK_BYTES: usize = 512 << 10;

/// The schema, from which the JSON mapping is derived.
pub static SCHEMA: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let encoded = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    DescriptorPool::decode(&encoded[..]).expect("the build wrote a valid schema")
});

macro_rules! generated {
    ($($package:ident),*) => {$(
        #[allow(clippy::all)]
        pub mod $package {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($package), ".rs"));
        }
    )*};
}
generated!(authpb, etcdserverpb, leasepb, membershippb, mvccpb, raftpb, v3electionpb, v3lockpb);
generated!(quoratepb);

#[allow(clippy::all)]
pub mod healthpb {
    include!(concat!(env!("OUT_DIR"), "/grpc.health.v1.rs"));
}
