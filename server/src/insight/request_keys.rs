//! Finds the keys in an encoded request, for much less than decoding it would cost.

use prost::encoding::decode_varint;
use quorate_proto::Method;

/// Of a txn, only so many different keys are found, and only so deep.
const MOST_KEYS: usize = 16;
const DEEPEST_TXN: usize = 8;

/// In the order of their first mention. A range counts as its first key.
#[derive(Default)]
pub(crate) struct RequestKeys<'a> {
    keys: [&'a [u8]; MOST_KEYS],
    len: usize,
}

impl<'a> RequestKeys<'a> {
    pub(crate) fn of(method: Method, request: &'a [u8]) -> Self {
        use Method::*;
        let mut found = Self::default();
        match method {
            Range | RangeStream | Put | DeleteRange | Lock | Unlock | Campaign | Leader
            | Observe => found.add(field(request, 1)),
            Watch | Proclaim | Resign => found.add(field(field(request, 1), 1)),
            Txn => found.add_txn(request, DEEPEST_TXN),
            _ => {}
        }
        found
    }

    pub(crate) fn as_slice(&self) -> &[&'a [u8]] {
        &self.keys[..self.len]
    }

    pub(crate) fn add(&mut self, key: &'a [u8]) {
        if !key.is_empty() && self.len < MOST_KEYS && !self.as_slice().contains(&key) {
            self.keys[self.len] = key;
            self.len += 1;
        }
    }

    fn add_txn(&mut self, txn: &'a [u8], depth: usize) {
        for (number, part) in fields(txn) {
            match (number, fields(part).next()) {
                _ if self.len == MOST_KEYS => return,
                (1, _) => self.add(field(part, 3)),
                (2 | 3, Some((1..=3, request))) => self.add(field(request, 1)),
                (2 | 3, Some((4, nested))) if depth > 0 => self.add_txn(nested, depth - 1),
                _ => {}
            }
        }
    }
}

fn field(message: &[u8], wanted: u64) -> &[u8] {
    fields(message).find(|(number, _)| *number == wanted).map_or(&[], |(_, bytes)| bytes)
}

/// The fields that hold bytes or messages, by number, up to the first that is malformed.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            let (tag, value) =
                (decode_varint(&mut message).ok()?, decode_varint(&mut message).ok()?);
            match tag & 7 {
                0 => {}
                2 => return Some((tag >> 3, message.split_off(..value.try_into().ok()?)?)),
                _ => break,
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use quorate_proto::NestedTxn;
    use quorate_proto::etcdserverpb::request_op::Request;
    use quorate_proto::etcdserverpb::*;

    use super::*;

    fn put(key: String) -> RequestOp {
        let put = PutRequest { key: key.into(), value: "v".into(), ..Default::default() };
        RequestOp { request: Some(Request::RequestPut(put)) }
    }

    #[test]
    fn a_txn_gives_each_key_once_from_compares_both_branches_and_nested_txns() {
        let nested = TxnRequest { success: vec![put("c".into())], ..Default::default() };
        let txn = TxnRequest {
            compare: vec![Compare { result: 1, target: 2, key: "a".into(), ..Default::default() }],
            success: vec![put("a".into()), put("b".into())],
            failure: vec![RequestOp { request: Some(Request::RequestTxn(NestedTxn(nested))) }],
        };
        let encoded = txn.encode_to_vec();
        assert_eq!(RequestKeys::of(Method::Txn, &encoded).as_slice(), [b"a", b"b", b"c"]);
    }

    #[test]
    fn a_large_txn_gives_its_first_keys() {
        let success = (0..100).map(|number| put(number.to_string())).collect();
        let encoded = TxnRequest { success, ..Default::default() }.encode_to_vec();
        let found = RequestKeys::of(Method::Txn, &encoded);
        assert_eq!(found.as_slice().last(), Some(&&b"15"[..]));
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_give_only_parts_of_themselves(bytes: Vec<u8>) {
            for method in Method::ALL {
                let found = RequestKeys::of(*method, &bytes);
                assert!(found.as_slice().iter().all(|key| bytes.as_ptr_range().contains(&key.as_ptr())));
            }
        }
    }
}
