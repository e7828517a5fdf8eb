//! The TLS flags of one side of a member, as plain data.

use std::path::PathBuf;
use std::str::FromStr;

use rustls::CipherSuite as Id;

/// Which family of flags the settings came from, so that errors can name the right one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TlsSide {
    #[default]
    Client,
    Peer,
    Discovery,
    /// A subcommand that takes etcdctl's flags.
    Tool,
}

impl TlsSide {
    /// This side's name for the flag that the client side calls `--<name>`.
    pub(crate) fn flag(self, name: &str) -> String {
        match (self, name) {
            (Self::Client, "cert-allowed-cn" | "cert-allowed-hostname" | "crl-file") => {
                format!("--client-{name}")
            }
            (Self::Client, _) => format!("--{name}"),
            (Self::Peer, _) => format!("--peer-{name}"),
            (Self::Tool, "trusted-ca-file") => "--cacert".into(),
            (Self::Tool, _) => format!("--{}", name.trim_end_matches("-file")),
            (Self::Discovery, "trusted-ca-file") => "--discovery-cacert".into(),
            (Self::Discovery, _) => format!("--discovery-{}", name.trim_end_matches("-file")),
        }
    }
}

/// Loading refuses the combinations that make no sense, such as a certificate without a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TlsSettings {
    pub side: TlsSide,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// Presented instead of `cert_file` when calling out.
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
    pub trusted_ca_file: Option<PathBuf>,
    pub crl_file: Option<PathBuf>,
    pub client_cert_auth: bool,
    pub allowed_cns: Vec<String>,
    pub allowed_hostnames: Vec<String>,
    /// Ignored if there is a `cert_file`.
    pub auto_tls: Option<AutoTls>,
    /// Do not check a calling peer's address against its certificate.
    pub skip_client_san_verification: bool,
    /// When calling out, accept any certificate.
    pub insecure_skip_verify: bool,
    /// When calling out, demand this name instead of the URL's host, as SRV discovery does.
    pub server_name: Option<String>,
    pub min_version: Option<TlsVersion>,
    pub max_version: Option<TlsVersion>,
    /// For TLS 1.2. Empty means all.
    pub cipher_suites: Vec<CipherSuite>,
}

impl TlsSettings {
    /// Whether there is a certificate to listen with.
    pub(crate) fn can_serve(&self) -> bool {
        self.cert_file.is_some() || self.key_file.is_some() || self.auto_tls.is_some()
    }

    pub(super) fn is_self_signed(&self) -> bool {
        self.auto_tls.is_some() && self.cert_file.is_none()
    }

    /// As in etcd, naming the authorities is enough to demand a certificate.
    pub(crate) fn verifies_clients(&self) -> bool {
        self.client_cert_auth || self.trusted_ca_file.is_some()
    }

    pub(super) fn verifies_servers(&self) -> bool {
        !self.insecure_skip_verify && !self.is_self_signed()
    }
}

/// A self-signed certificate, made on first use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AutoTls {
    /// `<data-dir>/fixtures/client` or `<data-dir>/fixtures/peer`.
    pub dir: PathBuf,
    /// The hosts of this side's listen URLs.
    pub hosts: Vec<String>,
    pub validity_years: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsVersion {
    V1_2,
    V1_3,
}

impl FromStr for TlsVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "TLS1.2" => Ok(Self::V1_2),
            "TLS1.3" => Ok(Self::V1_3),
            _ => Err(format!("unexpected TLS version {text:?} (must be one of: TLS1.2, TLS1.3)")),
        }
    }
}

/// A suite that etcd knows, parsed from its IANA name. Not all of them are safe enough to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CipherSuite {
    pub(super) name: &'static str,
    pub(super) id: Option<Id>,
}

const OFFERED: [(&str, Id); 11] = [
    ("TLS_AES_128_GCM_SHA256", Id::TLS13_AES_128_GCM_SHA256),
    ("TLS_AES_256_GCM_SHA384", Id::TLS13_AES_256_GCM_SHA384),
    ("TLS_CHACHA20_POLY1305_SHA256", Id::TLS13_CHACHA20_POLY1305_SHA256),
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", Id::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", Id::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", Id::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", Id::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", ECDSA_CHACHA20),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", ECDSA_CHACHA20),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", RSA_CHACHA20),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", RSA_CHACHA20),
];
const ECDSA_CHACHA20: Id = Id::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256;
const RSA_CHACHA20: Id = Id::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256;

/// Without forward secrecy or authenticated encryption. Hardening guides still list some of them.
const OBSOLETE: [&str; 16] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_RSA_WITH_RC4_128_SHA",
];

impl FromStr for CipherSuite {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let offered = OFFERED.into_iter().map(|(name, id)| Self { name, id: Some(id) });
        let obsolete = OBSOLETE.into_iter().map(|name| Self { name, id: None });
        offered.chain(obsolete).find(|suite| suite.name == text).ok_or_else(|| {
            format!("unexpected TLS cipher suite {text:?}; docs/security.md lists the known ones")
        })
    }
}
