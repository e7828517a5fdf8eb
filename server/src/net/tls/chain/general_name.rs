//! The four forms of name that can be constrained, and their syntax.

use std::fmt;
use std::net::IpAddr;

use super::der::{Der, field};
use crate::net::tls::certificate::{address, quoted};

const MAILBOX: u8 = field(1);
const DNS: u8 = field(2);
pub(super) const URI: u8 = field(6);
const IP: u8 = field(7);

/// An alternative name or, in a constraint, the base of a subtree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Name<'a> {
    Mailbox(&'a str),
    Dns(&'a str),
    Uri(&'a str),
    /// In a constraint, a mask follows the address.
    Ip(&'a [u8]),
}

/// Each method gives `None` if the name is malformed, and `Some(None)` if it has another form.
impl<'a> Name<'a> {
    /// An alternative name.
    pub(super) fn read(der: &mut Der<'a>) -> Option<Option<Self>> {
        Self::read_unchecked(der).filter(|name| match name {
            Some(Self::Ip(bytes)) => address(bytes).is_some(),
            Some(Self::Uri(uri)) => uri_host(uri).is_some(),
            _ => true,
        })
    }

    /// The base of a subtree.
    pub(super) fn read_base(der: &mut Der<'a>) -> Option<Option<Self>> {
        let is_valid = |base| match base {
            Self::Ip(bytes) => [8, 32].contains(&bytes.len()) && is_mask(&bytes[bytes.len() / 2..]),
            Self::Mailbox(text) if text.contains('@') => mailbox(text).is_some(),
            Self::Uri(text) if text.parse::<IpAddr>().is_ok() => false,
            Self::Mailbox(text) | Self::Dns(text) | Self::Uri(text) => {
                text != "." && is_domain(text.strip_prefix('.').unwrap_or(text))
            }
        };
        Self::read_unchecked(der).filter(|base| base.is_none_or(is_valid))
    }

    fn read_unchecked(der: &mut Der<'a>) -> Option<Option<Self>> {
        let (tag, Der(bytes)) = der.any()?;
        let text = || str::from_utf8(bytes).ok().filter(|it| it.is_ascii());
        Some(match tag {
            MAILBOX => Some(Self::Mailbox(text()?)),
            DNS => Some(Self::Dns(text()?)),
            URI => Some(Self::Uri(text()?)),
            IP => Some(Self::Ip(bytes)),
            _ => None,
        })
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Mailbox(text) => write!(f, "mail address {}", quoted(text)),
            Self::Dns(text) => write!(f, "DNS name {}", quoted(text)),
            Self::Uri(text) => write!(f, "URI {}", quoted(text)),
            Self::Ip(bytes) => match address(bytes) {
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
