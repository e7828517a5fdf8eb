//! Strings that are not UTF-8, which etcd before 3.7 logs and stores.
//!
//! Any client of such a member can get one committed, so it must not stop this one. Each stray
//! byte is read as the text `\xNN`.

use std::borrow::Cow;

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use prost_reflect::{Kind, MessageDescriptor};
use quorate_proto::SCHEMA;

/// No string in an entry or a row lies deeper.
const DEPTH: usize = 3;

pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    let escape = || {
        let chunks = bytes.utf8_chunks();
        chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
    };
    str::from_utf8(bytes).map_or_else(|_| Cow::Owned(escape()), Cow::Borrowed)
}

/// `name` is that of `M` in the schema.
pub(super) fn decode<M: Message + Default>(name: &str, bytes: &Bytes) -> Result<M, DecodeError> {
    M::decode(bytes.clone()).or_else(|error| {
        let kind = SCHEMA.get_message_by_name(name).expect("the message is in the schema");
        M::decode(Bytes::from(escaped(&kind, bytes, DEPTH).ok_or(error)?))
    })
}

fn escaped(kind: &MessageDescriptor, mut rest: &[u8], depth: usize) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !rest.is_empty() {
        let start = rest;
        let (tag, wire_type) = decode_key(&mut rest).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).ok()?;
            out.extend_from_slice(&start[..start.len() - rest.len()]);
            continue;
        }
        let len = decode_varint(&mut rest).ok()?.try_into().ok()?;
        let content = rest.split_off(..len)?;
        let content = match kind.get_field(tag).map(|field| field.kind()) {
            Some(Kind::String) => text(content).into_owned().into(),
            Some(Kind::Message(inner)) if depth > 1 => escaped(&inner, content, depth - 1)?,
            _ => content.into(),
        };
        prost::encoding::bytes::encode(tag, &content, &mut out);
    }
    Some(out)
}
