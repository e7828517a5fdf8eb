//! Protobuf read in place and written by appending, so that checking a reply allocates nothing.

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;

/// A field's value. Only the part that matches its wire type is set.
#[derive(Clone, Copy, Default)]
pub(crate) struct Value<'a> {
    pub(crate) number: u64,
    pub(crate) bytes: &'a [u8],
}

/// The tags and values of a message, in order.
pub(crate) fn fields(mut message: &[u8]) -> impl Iterator<Item = (usize, Value<'_>)> {
    std::iter::from_fn(move || {
        message.first()?;
        let key = varint(&mut message);
        let number = varint(&mut message);
        let value = match key & 7 {
            VARINT => Value { number, bytes: &[] },
            DELIMITED => Value { number: 0, bytes: message.split_off(..number as usize).unwrap() },
            other => panic!("etcd's messages have no wire type {other}"),
        };
        Some(((key >> 3) as usize, value))
    })
}

/// The last value of each tag below `N`, indexed by tag.
pub(crate) fn by_tag<const N: usize>(message: &[u8]) -> [Value<'_>; N] {
    let mut values = [Value::default(); N];
    for (tag, value) in fields(message).filter(|(tag, _)| *tag < N) {
        values[tag] = value;
    }
    values
}

/// The elements of a repeated message field.
pub(crate) fn repeated(message: &[u8], wanted: usize) -> impl Iterator<Item = &[u8]> {
    fields(message).filter(move |(tag, _)| *tag == wanted).map(|(_, value)| value.bytes)
}

pub(crate) fn varint(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first().expect("a whole varint");
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number;
        }
        shift += 7;
    }
}

pub(crate) fn put_number(out: &mut Vec<u8>, tag: u64, number: u64) {
    put_varint(out, tag << 3 | VARINT);
    put_varint(out, number);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, tag: u64, bytes: &[u8]) {
    put_length(out, tag, bytes.len());
    out.extend_from_slice(bytes);
}

/// Starts a field whose bytes the caller appends.
pub(crate) fn put_length(out: &mut Vec<u8>, tag: u64, length: usize) {
    put_varint(out, tag << 3 | DELIMITED);
    put_varint(out, length as u64);
}

/// Appends the message that `encode` appends, as a field.
pub(crate) fn put_message(out: &mut Vec<u8>, tag: u64, encode: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    encode(out);
    let end = out.len();
    put_varint(out, tag << 3 | DELIMITED);
    put_varint(out, (end - start) as u64);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
}

fn put_varint(out: &mut Vec<u8>, number: u64) {
    prost::encoding::encode_varint(number, out);
}
