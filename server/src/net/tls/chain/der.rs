//! Reads DER element by element, and fails on any that is not as expected.
//!
//! x509-parser ends a list at the first element that it cannot read, and overlooks wrong tags. A
//! damaged extension would then lift the constraints that follow it.

use x509_parser::asn1_rs::{Any, FromDer};

const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
const OID: u8 = 0x06;
pub(super) const UTC_TIME: u8 = 0x17;
pub(super) const GENERALIZED_TIME: u8 = 0x18;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const SET: u8 = 0x31;

/// The tag `[number]` on a plain value.
pub(super) const fn field(number: u8) -> u8 {
    0x80 | number
}

/// The tag `[number]` around other elements.
pub(super) const fn group(number: u8) -> u8 {
    0xa0 | number
}

/// The bytes that are still to be read. Every method gives `None` if they are malformed.
#[derive(Clone, Copy, Default)]
pub(super) struct Der<'a>(pub &'a [u8]);

impl<'a> Der<'a> {
    /// The next element's tag and contents.
    pub(super) fn any(&mut self) -> Option<(u8, Self)> {
        let (rest, Any { data, .. }) = Any::from_der(self.0).ok()?;
        let length_bytes = if data.len() < 0x80 { 0 } else { data.len().ilog2() as usize / 8 + 1 };
        let is_shortest = self.0.len() == 2 + length_bytes + data.len() + rest.len();
        let tag = std::mem::replace(&mut self.0, rest)[0];
        is_shortest.then_some((tag, Self(data)))
    }

    pub(super) fn take(&mut self, tag: u8) -> Option<Self> {
        self.any().filter(|(found, _)| *found == tag).map(|(_, contents)| contents)
    }

    pub(super) fn optional(&mut self, tag: u8) -> Option<Option<Self>> {
        if self.0.first() == Some(&tag) { self.take(tag).map(Some) } else { Some(None) }
    }

    /// Reads all that is left, one item at a time.
    pub(super) fn list<T>(mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(&mut self))).collect()
    }

    pub(super) fn sequences(self) -> Option<Vec<Self>> {
        self.list(|rest| rest.take(SEQUENCE))
    }

    pub(super) fn oid(&mut self) -> Option<&'a [u8]> {
        let bytes = self.take(OID)?.0;
        let is_padded = bytes.split_inclusive(|&byte| byte < 0x80).any(|arc| arc[0] == 0x80);
        (*bytes.last()? < 0x80 && !is_padded).then_some(bytes)
    }

    /// A boolean that is false if it is left out.
    pub(super) fn flag(&mut self) -> Option<bool> {
        match self.optional(BOOLEAN)? {
            None | Some(Self([0])) => Some(false),
            Some(Self([0xff])) => Some(true),
            Some(_) => None,
        }
    }

    /// These contents as an integer, if they are one. A large one saturates.
    pub(super) fn integer(self) -> Option<i64> {
        let (first, rest) = match self.0 {
            [] | [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] => return None,
            [first, rest @ ..] => (first, rest),
        };
        let shift_in = |sum: i64, &byte: &u8| sum.saturating_mul(256).saturating_add(byte.into());
        Some(rest.iter().fold(first.cast_signed().into(), shift_in))
    }
}
