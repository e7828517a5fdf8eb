//! Keeps a proxy from forwarding to itself.

use std::net::{IpAddr, Ipv4Addr};

use super::Url;

impl Url {
    /// Whether a call to this would arrive at the listener `own`, and so go round for ever. A member
    /// that advertises the default, `localhost:2379`, is enough for that.
    pub(crate) fn leads_to(&self, own: &Url) -> bool {
        let meaning = |url: &Url| match url.host() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            "" => Some(Ipv4Addr::UNSPECIFIED.into()),
            _ => url.ip(),
        };
        let reaches = meaning(self).zip(meaning(own)).is_some_and(|(to, own)| {
            to == own
                || (to.is_unspecified() && own.is_loopback())
                || (own.is_unspecified() && is_of_this_host(to))
        });
        self == own || (!self.is_unix() && !own.is_unix() && self.port() == own.port() && reaches)
    }
}

fn is_of_this_host(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}
