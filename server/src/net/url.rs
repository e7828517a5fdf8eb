//! The URLs that members listen on and advertise.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scheme {
    Http,
    Https,
    Unix,
    Unixs,
}

impl Scheme {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Unix => "unix",
            Self::Unixs => "unixs",
        }
    }
}

/// It prints as it was written but for the scheme's case, since member IDs are hashed from that
/// text. Two URLs are equal if they spell the same place, whatever their text.
#[derive(Clone)]
pub(crate) struct Url(Arc<Parts>);

struct Parts {
    text: String,
    scheme: Scheme,
    place: Place,
}

#[derive(PartialEq, Eq, Hash)]
struct Place {
    /// In lower case, without brackets, and in its shortest form if it is an address.
    host: String,
    port: u16,
    socket: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("URL {url:?} {fault}")]
pub(crate) struct UrlError {
    url: String,
    fault: &'static str,
}

impl Url {
    pub(crate) fn as_str(&self) -> &str {
        &self.0.text
    }

    pub(crate) fn scheme(&self) -> Scheme {
        self.0.scheme
    }

    pub(crate) fn is_tls(&self) -> bool {
        matches!(self.scheme(), Scheme::Https | Scheme::Unixs)
    }

    pub(crate) fn is_unix(&self) -> bool {
        self.socket_path().is_some()
    }

    /// Empty in `http://:2379`. For a socket it is the name that its certificate must cover: the
    /// file's name, less any `:port`.
    pub(crate) fn host(&self) -> &str {
        &self.0.place.host
    }

    /// Zero for a socket.
    pub(crate) fn port(&self) -> u16 {
        self.0.place.port
    }

    /// The host, if it is an address and so needs no lookup.
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.host().split('%').next()?.parse().ok()
    }

    /// The interface in `[fe80::1%25eth0]`.
    pub(super) fn zone(&self) -> Option<&str> {
        Some(self.host().split_once('%')?.1)
    }

    pub(crate) fn socket_path(&self) -> Option<&Path> {
        self.0.place.socket.as_deref()
    }

    /// What a request to this URL gives as its `Host`.
    pub(crate) fn authority(&self) -> String {
        match self.ip() {
            _ if self.is_unix() || self.host().is_empty() => "localhost".into(),
            Some(IpAddr::V6(ip)) => format!("[{ip}]:{}", self.port()),
            _ => format!("{}:{}", self.host(), self.port()),
        }
    }
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        parse(text)
            .map(|parts| Self(Arc::new(parts)))
            .map_err(|fault| UrlError { url: without_login(text), fault })
    }
}

/// Errors are logged, and what stands before an `@` may hold a password.
fn without_login(text: &str) -> String {
    let Some((login, place)) = text.rsplit_once('@') else { return text.into() };
    let scheme = login.find("://").map_or("", |end| &login[..end + 3]);
    format!("{scheme}***@{place}")
}

fn parse(text: &str) -> Result<Parts, &'static str> {
    const NO_SCHEME: &str = "must start with http://, https://, unix:// or unixs://";
    let (name, rest) = text.split_once(':').ok_or(NO_SCHEME)?;
    let scheme = [Scheme::Http, Scheme::Https, Scheme::Unix, Scheme::Unixs]
        .into_iter()
        .find(|scheme| name.eq_ignore_ascii_case(scheme.as_str()))
        .ok_or(NO_SCHEME)?;
    if rest.contains(char::is_control) {
        return Err("must not contain control characters");
    }
    let place = match scheme {
        Scheme::Http | Scheme::Https => host_and_port(rest.strip_prefix("//").ok_or(NO_SCHEME)?)?,
        Scheme::Unix | Scheme::Unixs => socket(rest.strip_prefix("//").unwrap_or(rest))?,
    };
    Ok(Parts { text: format!("{}:{rest}", scheme.as_str()), scheme, place })
}

fn host_and_port(text: &str) -> Result<Place, &'static str> {
    const NO_PORT: &str = "must have the form host:port, but has no port";
    if text.contains('/') {
        return Err("must not contain a path, even a lone \"/\"; end it after the port");
    }
    if text.contains(['?', '#', '@']) {
        return Err("must not contain a query, a fragment or a user name");
    }
    let (host, port) = if let Some(bracketed) = text.strip_prefix('[') {
        let (address, rest) = bracketed.split_once(']').ok_or("lacks the closing \"]\"")?;
        (bracketed_host(address)?, rest.strip_prefix(':').ok_or(NO_PORT)?)
    } else {
        let (host, port) = text.rsplit_once(':').ok_or(NO_PORT)?;
        if host.contains(':') {
            return Err("has too many colons; put an IPv6 address in brackets, as in [::1]:2379");
        }
        if !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err("has a host with characters other than letters, digits and \"-._\"");
        }
        (host.to_ascii_lowercase(), port)
    };
    let port = Some(port)
        .filter(|port| !port.starts_with('+'))
        .and_then(|port| port.parse().ok())
        .ok_or("must end in a port number from 0 to 65535")?;
    Ok(Place { host, port, socket: None })
}

/// Scripts for both families put any address in brackets, and etcd 3.4 and 3.5 take that.
fn bracketed_host(text: &str) -> Result<String, &'static str> {
    if let Ok(address) = text.parse::<Ipv4Addr>() {
        return Ok(address.to_string());
    }
    let (address, zone) = text.split_once("%25").map_or((text, None), |(a, z)| (a, Some(z)));
    let address: Ipv6Addr =
        address.parse().map_err(|_| "has no valid IPv4 or IPv6 address in brackets")?;
    Ok(match zone {
        Some(zone) => format!("{address}%{zone}"),
        None => address.to_canonical().to_string(),
    })
}

fn socket(path: &str) -> Result<Place, &'static str> {
    let file = path.rsplit('/').next().filter(|file| !file.is_empty());
    let file = file.ok_or("must name a socket file, as in unix:///run/etcd.sock")?;
    let host = file.rsplit_once(':').map_or(file, |(host, _)| host);
    Ok(Place { host: host.to_ascii_lowercase(), port: 0, socket: Some(path.into()) })
}

impl PartialEq for Url {
    fn eq(&self, other: &Self) -> bool {
        (self.scheme(), &self.0.place) == (other.scheme(), &other.0.place)
    }
}

impl Eq for Url {}

impl Hash for Url {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scheme(), &self.0.place).hash(state);
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mutations;

    #[test]
    fn a_refusal_never_repeats_a_password() {
        for (text, shown) in [
            ("http://me:se@cr/et@a.test:1", "http://***@a.test:1"),
            ("me:secret@a.test:1", "***@a.test:1"),
            ("http://a.test", "http://a.test"),
        ] {
            assert_eq!(text.parse::<Url>().unwrap_err().url, shown);
        }
    }

    const SAMPLES: &[&str] = &[
        "http://127.0.0.1:2379",
        "HTTPS://a-1.Example.com:2380",
        "http://:0",
        "https://[fe80::1%25eth0]:65535",
        "http://[::ffff:10.0.0.1]:1",
        "http://[10.0.0.1]:1",
        "unix:///run/etcd.sock",
        "unixs:localhost:2379",
    ];

    proptest! {
        #[test]
        fn no_text_causes_a_panic_or_gives_an_unusable_url(text in mutations::of_text(SAMPLES)) {
            if let Ok(url) = text.parse::<Url>() {
                prop_assert_eq!(url.as_str().parse(), Ok(url.clone()));
                prop_assert!(url.authority().parse::<http::uri::Authority>().is_ok(), "{url}");
            }
        }
    }
}
