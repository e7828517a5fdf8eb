//! Who may use the console: a browser on this host that has the token.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::header::{HOST, ORIGIN};
use http::{Method, Request, StatusCode};

pub(super) struct Guard {
    token: String,
}

pub(super) struct Refusal {
    pub status: StatusCode,
    pub advice: &'static str,
}

impl Guard {
    pub(super) fn new() -> Self {
        Self { token: format!("{:032x}", rand::random::<u128>()) }
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    /// Gives the path that follows the token.
    pub(super) fn admit<'a>(&self, request: &'a Request<()>) -> Result<&'a str, Refusal> {
        let forbid = |advice| Err(Refusal { status: StatusCode::FORBIDDEN, advice });
        let headers = request.headers();
        let mut hosts = headers.get_all(HOST).iter().map(|it| it.to_str().unwrap_or_default());
        // Any other name could be one that a web site has pointed at loopback.
        let (Some(host), None) = (hosts.next().filter(|it| names_loopback(it)), hosts.next())
        else {
            return forbid("The console answers only to localhost, 127.0.0.1 and [::1].");
        };
        if headers.get_all(ORIGIN).iter().any(|it| *it != format!("http://{host}")) {
            return forbid("The console answers only its own page.");
        }
        let path = request.uri().path().strip_prefix('/').unwrap_or_default();
        let (token, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        if verify_slices_are_equal(token.as_bytes(), self.token.as_bytes()).is_err() {
            return forbid(
                "Open the whole URL that `quorate console` printed. Each run has its own.",
            );
        }
        if request.method() != Method::GET {
            let advice = "The console only reads, so it takes only GET.";
            return Err(Refusal { status: StatusCode::METHOD_NOT_ALLOWED, advice });
        }
        Ok(rest)
    }
}

/// With any port, since a tunnel may have its own.
fn names_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    address_of(name).is_some_and(|it| it.is_loopback())
}

fn address_of(name: &str) -> Option<IpAddr> {
    if name.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    match name.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']')?.parse().ok().map(IpAddr::V6),
        None => name.parse().ok().map(IpAddr::V4),
    }
}

/// Reads `host:port`, and refuses whatever another host could reach.
pub(crate) fn loopback_address(text: &str) -> Result<SocketAddr, String> {
    let parts = text.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let Some((name, port)) = parts else {
        return Err(format!("{text:?} is not a host and a port, such as 127.0.0.1:8080"));
    };
    match address_of(name) {
        Some(address) if address.is_loopback() => Ok(SocketAddr::new(address, port)),
        _ => Err(format!(
            "{text} is not on loopback, and the console reads with your credentials. To use it \
             from another host, listen on 127.0.0.1:8080 and open a tunnel: \
             ssh -L 8080:127.0.0.1:8080 <this host>"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_loopback_by_address_or_as_localhost() {
        for host in ["127.0.0.1:80", "127.8.0.1", "LocalHost:9000", "[::1]:1", "[::1]"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in [
            "",
            "::1",
            "[::]:80",
            "0.0.0.0:80",
            "localhost.example:80",
            "127.0.0.1.example",
            "localhost:80@example",
            "example:80@localhost",
        ] {
            assert!(!names_loopback(host), "{host}");
        }
    }

    #[test]
    fn only_loopback_can_be_bound() {
        assert_eq!(loopback_address("localhost:0"), Ok(([127, 0, 0, 1], 0).into()));
        assert_eq!(loopback_address("[::1]:80"), Ok("[::1]:80".parse().unwrap()));
        for text in [":80", "0.0.0.0:80", "[::]:80", "192.0.2.1:80", "example:80"] {
            assert!(loopback_address(text).unwrap_err().contains("ssh -L"), "{text}");
        }
        for text in ["", "80", "127.0.0.1", "127.0.0.1:65536"] {
            assert!(loopback_address(text).unwrap_err().contains("such as"), "{text}");
        }
    }
}
