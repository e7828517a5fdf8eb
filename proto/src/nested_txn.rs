//! Decoding txns that nest deeper than prost's fixed recursion limit allows.

use std::cell::Cell;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::etcdserverpb::TxnRequest;

/// Txns decode to at least this depth. etcd's own limit is `--max-txn-ops`, 128 by default.
pub const MAX_TXN_DEPTH: usize = 1024;

/// A thread that handles requests or entries needs this much stack for the deepest txn.
pub const THREAD_STACK_BYTES: usize = 32 << 20;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A txn inside a txn. On the wire it is a plain `TxnRequest`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NestedTxn(pub TxnRequest);

impl Message for NestedTxn {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        inherited: DecodeContext,
    ) -> Result<(), DecodeError> {
        let depth = DEPTH.replace(DEPTH.get() + 1);
        // Each level gets a fresh recursion allowance; past the limit prost's runs out.
        let context = if depth < MAX_TXN_DEPTH { DecodeContext::default() } else { inherited };
        let merged = self.0.merge_field(tag, wire_type, buf, context);
        DEPTH.set(depth);
        merged
    }

    fn encode_raw(&self, buf: &mut impl BufMut) {
        self.0.encode_raw(buf);
    }

    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcdserverpb::{RequestOp, request_op::Request};

    fn survives_a_round_trip(depth: usize) -> bool {
        let check = move || {
            let txn = (0..depth).fold(TxnRequest::default(), |inner, _| TxnRequest {
                success: vec![RequestOp { request: Some(Request::RequestTxn(NestedTxn(inner))) }],
                ..Default::default()
            });
            TxnRequest::decode(&txn.encode_to_vec()[..]).is_ok_and(|decoded| decoded == txn)
        };
        let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
        thread.spawn(check).unwrap().join().unwrap()
    }

    #[test]
    fn nesting_decodes_up_to_the_limit_and_fails_cleanly_past_it() {
        assert!(survives_a_round_trip(MAX_TXN_DEPTH));
        assert!(!survives_a_round_trip(MAX_TXN_DEPTH + 100));
    }
}
