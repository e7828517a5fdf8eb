//! The versions and cipher suites that the flags leave.

use std::sync::{Arc, LazyLock};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, SupportedProtocolVersion, WantsVerifier, WantsVersions};

use super::{TlsError, TlsSettings, TlsVersion};

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| default_provider().signature_verification_algorithms);

/// The start of every connection's configuration.
pub(super) fn builder<Side: ConfigSide>(
    settings: &TlsSettings,
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>, TlsError> {
    let allowed = settings.min_version.unwrap_or(TlsVersion::V1_2)
        ..=settings.max_version.unwrap_or(TlsVersion::V1_3);
    let mut provider = default_provider();
    if !settings.cipher_suites.is_empty() {
        provider.cipher_suites.retain(|suite| {
            let listed = settings.cipher_suites.iter().any(|it| it.id == Some(suite.suite()));
            listed || suite.tls13().is_some()
        });
    }
    let has_suite = |version| provider.cipher_suites.iter().any(|it| it.version() == version);
    let versions: Vec<&SupportedProtocolVersion> =
        [(TlsVersion::V1_3, &TLS13), (TlsVersion::V1_2, &TLS12)]
            .into_iter()
            .filter(|(name, version)| allowed.contains(name) && has_suite(*version))
            .map(|(_, version)| version)
            .collect();
    start(provider.into()).with_protocol_versions(&versions).map_err(|_| {
        let fix = "add an ECDHE suite with GCM or CHACHA20";
        TlsError(format!("--cipher-suites leaves none for TLS1.2; {fix}"))
    })
}
