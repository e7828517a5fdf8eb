//! The text of a certificate's subject or issuer, in each string type that Go reads.

use x509_parser::asn1_rs::{Any, Class, Tag};
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::prelude::{AttributeTypeAndValue, X509Name};

/// `None` for another type, or for bytes that the type does not allow.
pub(super) fn text(value: &Any) -> Option<String> {
    let bytes = value.data;
    let latin1 = || bytes.iter().copied().map(char::from).collect();
    let only = |is_allowed: fn(&u8) -> bool| bytes.iter().all(is_allowed).then(latin1);
    if value.class() != Class::Universal || value.header.is_constructed() {
        return None;
    }
    match value.tag() {
        Tag::Utf8String => String::from_utf8(bytes.into()).ok(),
        Tag::T61String => Some(latin1()),
        Tag::Ia5String => only(u8::is_ascii),
        Tag::NumericString => only(|&byte| byte.is_ascii_digit() || byte == b' '),
        // The standard has neither `*` nor `&`, but certificates do.
        Tag::PrintableString => {
            only(|it| it.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(it))
        }
        Tag::BmpString => {
            let (units, []) = bytes.as_chunks::<2>() else { return None };
            let units = units.strip_suffix(&[[0, 0]]).unwrap_or(units);
            let character = |&unit| match u16::from_be_bytes(unit) {
                0xfdd0..=0xfdef | 0xfffe.. => None,
                unit => char::from_u32(unit.into()),
            };
            units.iter().map(character).collect()
        }
        _ => None,
    }
}

pub(super) fn check(name: &X509Name) -> Result<(), String> {
    match name.iter_attributes().find(|it| text(it.attr_value()).is_none()) {
        Some(unreadable) => Err(format!(
            "has a {} whose string type is unsupported or does not allow its characters",
            label(unreadable)
        )),
        None => Ok(()),
    }
}

/// Such as `O=example, CN=db1`.
pub(super) fn describe(name: &X509Name) -> String {
    let pair = |it: &AttributeTypeAndValue| {
        format!("{}={}", label(it), text(it.attr_value()).as_deref().unwrap_or("?"))
    };
    name.iter_attributes().map(pair).collect::<Vec<_>>().join(", ")
}

fn label(attribute: &AttributeTypeAndValue) -> String {
    let id = attribute.attr_type();
    oid2abbrev(id, oid_registry()).map_or_else(|_| id.to_id_string(), String::from)
}
