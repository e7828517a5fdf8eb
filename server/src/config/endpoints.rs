//! etcdctl's way to name members and the TLS to reach them with, which several commands share.

use super::values::{Values, parse_url};
use crate::net::{TlsSettings, TlsSide, Url};

impl Values {
    /// From `--cacert`, `--cert`, `--key` and `--insecure-skip-tls-verify`, and whether any is set.
    pub(crate) fn endpoint_tls(&self) -> (TlsSettings, bool) {
        let unset = TlsSettings { side: TlsSide::Tool, ..TlsSettings::default() };
        let settings = TlsSettings {
            trusted_ca_file: self.path("cacert"),
            cert_file: self.path("cert"),
            // A command that takes a key of the store has another name for this one.
            key_file: self.path(self.command.flag("cert-key").map_or("key", |flag| flag.name)),
            insecure_skip_verify: self.bool("insecure-skip-tls-verify"),
            ..unset.clone()
        };
        let is_set = settings != unset;
        (settings, is_set)
    }

    /// `is_tls` decides only for an endpoint without a scheme.
    pub(crate) fn endpoints(&self, is_tls: bool) -> Result<Vec<Url>, String> {
        self.list("endpoints").iter().map(|text| self.place("endpoints", text, is_tls)).collect()
    }

    /// A URL or a host:port, given in `flag`.
    pub(super) fn place(&self, flag: &str, text: &str, is_tls: bool) -> Result<Url, String> {
        let scheme = match (text.contains("://"), is_tls) {
            (true, _) => "",
            (false, true) => "https://",
            (false, false) => "http://",
        };
        let url = parse_url(&format!("{scheme}{}", text.trim()));
        url.map_err(|reason| format!("{}: {reason}", self.origin(flag)))
    }
}
