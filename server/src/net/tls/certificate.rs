//! What we read from a certificate. Nothing here decides whether to trust it.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;

use x509_parser::oid_registry as oid;
use x509_parser::prelude::{FromDer, X509Certificate};
use x509_parser::public_key::PublicKey;

use super::subject;

const UNCOMPRESSED_POINT: u8 = 4;

pub(super) struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Result<Self, String> {
        match X509Certificate::from_der(der) {
            Ok(([], parsed)) => Ok(Self(parsed)),
            Ok(_) => Err("is malformed: it has trailing bytes".into()),
            Err(_) => Err("is malformed: it is not X.509 in DER".into()),
        }
    }

    /// The last one counts, as in etcd.
    pub(super) fn common_name(&self) -> String {
        let last = self.subject().iter_common_name().last();
        last.and_then(|name| subject::text(name.attr_value())).unwrap_or_default()
    }

    /// Names a key that is too weak, or of a kind that we cannot use.
    pub(super) fn check_key(&self) -> Result<(), String> {
        let algorithm = &self.public_key().algorithm;
        let curve = algorithm.parameters().and_then(|parameters| parameters.as_oid().ok());
        let curves = [oid::OID_EC_P256, oid::OID_NIST_EC_P384, oid::OID_NIST_EC_P521];
        let kind = match self.public_key().parsed() {
            Ok(PublicKey::RSA(key)) => match bit_length(key.modulus) {
                2048..=8192 => return Ok(()),
                bits @ ..2048 => format!("a weak {bits}-bit RSA key"),
                bits => format!("a {bits}-bit RSA key"),
            },
            Ok(PublicKey::EC(key)) if curve.is_some_and(|curve| curves.contains(&curve)) => {
                match key.data() {
                    [UNCOMPRESSED_POINT, ..] => return Ok(()),
                    _ => "an EC key in compressed form".into(),
                }
            }
            Ok(PublicKey::EC(key)) => {
                format!("a {}-bit EC key on a weak or unsupported curve", key.key_size())
            }
            Ok(PublicKey::DSA(_)) => "a weak DSA key".into(),
            _ if algorithm.algorithm == oid::OID_SIG_ED25519 => return Ok(()),
            _ => format!("a key of the unsupported kind {}", algorithm.algorithm),
        };
        Err(format!("has {kind}; use RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519"))
    }

    /// Names a signature whose hash is broken.
    pub(super) fn check_hash(&self) -> Result<(), String> {
        let hash = match self.signature_algorithm.algorithm.to_id_string().as_str() {
            "1.2.840.113549.1.1.4" => "MD5",
            "1.2.840.113549.1.1.5" | "1.2.840.10045.4.1" => "SHA-1",
            _ => return Ok(()),
        };
        Err(format!("is signed with the weak hash {hash}; sign it again with SHA-256"))
    }

    /// `now` is in Unix seconds.
    pub(super) fn check_dates(&self, now: i64) -> Result<(), String> {
        let (from, until) = (self.validity().not_before, self.validity().not_after);
        if now < from.timestamp() {
            return Err(format!("is not valid before {from}; check the clocks"));
        }
        if now > until.timestamp() {
            return Err(format!("expired on {until}"));
        }
        Ok(())
    }
}

impl<'a> Deref for Certificate<'a> {
    type Target = X509Certificate<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "certificate {}", quoted(subject::describe(self.subject())))
    }
}

/// In Unix seconds.
pub(in crate::net) fn expiry(der: &[u8]) -> Option<i64> {
    Some(Certificate::parse(der).ok()?.validity().not_after.timestamp())
}

/// A stranger's text, made safe and short enough for a log line.
pub(super) fn quoted(text: impl fmt::Display) -> String {
    format!("{:?}", text.to_string().chars().take(256).collect::<String>())
}

pub(super) fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn bit_length(number: &[u8]) -> usize {
    let first = number.iter().position(|&byte| byte != 0);
    first.map_or(0, |first| (number.len() - first) * 8 - number[first].leading_zeros() as usize)
}

pub(super) fn canonical(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// The subject alternative names. The CN is never taken for a host.
#[derive(Default)]
pub(super) struct Hosts {
    pub names: Vec<String>,
    pub ips: Vec<IpAddr>,
}

impl Hosts {
    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty() && self.ips.is_empty()
    }

    /// A wildcard stands for exactly one label.
    pub(super) fn cover(&self, host: &str) -> bool {
        if let Ok(ip) = host.parse::<IpAddr>() {
            return self.ips.contains(&ip.to_canonical());
        }
        let host = canonical(host);
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.names.iter().any(|name| {
            *name == host || parent.is_some_and(|parent| name.strip_prefix("*.") == Some(parent))
        })
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("no host, for it has no subject alternative names");
        }
        let names = self.names.iter().map(|name| name.escape_debug().to_string());
        let all: Vec<_> = names.chain(self.ips.iter().map(IpAddr::to_string)).collect();
        f.write_str(&all.join(", "))
    }
}
