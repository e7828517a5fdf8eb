//! The four forms of name that can be constrained, and their syntax.

use std::fmt;
use std::net::IpAddr;

use x509_parser::asn1_rs::{Any, Class};

use crate::net::tls::certificate::quoted;

/// An alternative name or, in a constraint, the base of a subtree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Name<'a> {
    Mailbox(&'a str),
    Dns(&'a str),
    Uri(&'a str),
    /// In a constraint, a mask follows the address.
    Ip(&'a [u8]),
}

pub(super) struct Malformed;

impl<'a> Name<'a> {
    /// An alternative name, or `None` for another form.
    pub(super) fn read(element: &Any<'a>) -> Result<Option<Self>, Malformed> {
        match Self::read_unchecked(element)? {
            Some(Self::Ip(bytes)) if ![4, 16].contains(&bytes.len()) => Err(Malformed),
            Some(Self::Uri(uri)) if uri_host(uri).is_none() => Err(Malformed),
            name => Ok(name),
        }
    }

    /// The base of a subtree, or `None` for another form.
    pub(super) fn read_base(element: &Any<'a>) -> Result<Option<Self>, Malformed> {
        let Some(base) = Self::read_unchecked(element)? else { return Ok(None) };
        let is_valid = match base {
            Self::Ip(bytes) => [8, 32].contains(&bytes.len()) && is_mask(&bytes[bytes.len() / 2..]),
            Self::Mailbox(text) if text.contains('@') => mailbox(text).is_some(),
            Self::Uri(text) if text.parse::<IpAddr>().is_ok() => false,
            Self::Mailbox(text) | Self::Dns(text) | Self::Uri(text) => {
                text != "." && is_domain(text.strip_prefix('.').unwrap_or(text))
            }
        };
        if is_valid { Ok(Some(base)) } else { Err(Malformed) }
    }

    fn read_unchecked(element: &Any<'a>) -> Result<Option<Self>, Malformed> {
        if element.class() != Class::ContextSpecific || element.header.is_constructed() {
            return Ok(None);
        }
        let text = || str::from_utf8(element.data).ok().filter(|it| it.is_ascii()).ok_or(Malformed);
        Ok(Some(match element.tag().0 {
            1 => Self::Mailbox(text()?),
            2 => Self::Dns(text()?),
            6 => Self::Uri(text()?),
            7 => Self::Ip(element.data),
            _ => return Ok(None),
        }))
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Mailbox(text) => write!(f, "mail address {}", quoted(text)),
            Self::Dns(text) => write!(f, "DNS name {}", quoted(text)),
            Self::Uri(text) => write!(f, "URI {}", quoted(text)),
            Self::Ip(bytes) => match crate::net::tls::certificate::address(bytes) {
                Some(ip) => write!(f, "address {ip}"),
                None => f.write_str("address"),
            },
        }
    }
}

/// Ones, and then only zeros.
fn is_mask(bytes: &[u8]) -> bool {
    match bytes.iter().position(|&byte| byte != 0xff) {
        Some(edge) => {
            bytes[edge].leading_ones() == bytes[edge].count_ones()
                && bytes[edge + 1..].iter().all(|&byte| byte == 0)
        }
        None => true,
    }
}

/// Empty, or labels of visible characters.
pub(super) fn is_domain(text: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|it| it.is_ascii_graphic());
    text.is_empty() || text.split('.').all(is_label)
}

/// The local part, without quotes or escapes, and the domain.
pub(super) fn mailbox(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('"');
    let mut rest = text[usize::from(is_quoted)..].chars();
    let mut local = String::new();
    loop {
        match rest.next()? {
            '\\' => local.push(rest.next()?),
            '"' if is_quoted => break rest.next().filter(|&next| next == '@').map(drop)?,
            '@' if !is_quoted => break,
            '\0' | '\t' | '\n' | '\r' => return None,
            c if is_quoted || c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~.".contains(c) => {
                local.push(c);
            }
            _ => return None,
        }
    }
    let is_whole = is_quoted || local.split('.').all(|atom| !atom.is_empty());
    (is_whole && is_domain(rest.as_str())).then_some((local, rest.as_str()))
}

/// Without user or port. It is empty for a URI such as `urn:x`, and `None` for a malformed one.
pub(super) fn uri_host(uri: &str) -> Option<&str> {
    if uri.bytes().any(|byte| byte.is_ascii_control()) {
        return None;
    }
    let mut rest = uri.split(['?', '#']).next()?;
    if let Some((scheme, after)) = rest.split_once(':').filter(|(it, _)| !it.contains('/')) {
        let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        rest = is_scheme.then_some(after)?;
        if !rest.starts_with('/') {
            return Some("");
        }
    }
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !rest.split('%').skip(1).all(is_escape) {
        return None;
    }
    let Some(rest) = rest.strip_prefix("//") else { return Some("") };
    let place = rest.split('/').next()?.rsplit('@').next()?;
    let (host, port) =
        place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
    let is_valid = is_domain(place)
        && !host.contains(['%', '\\', '^', '`', '{', '|', '}'])
        && port.bytes().all(|byte| byte.is_ascii_digit());
    is_valid.then_some(host)
}
