//! TLS for listeners and for calls out, from files that may change while we run.

mod address_check;
mod advice;
mod auto;
mod certificate;
mod client;
mod credentials;
mod files;
mod peer_hosts;
mod protocol;
mod rehearsal;
mod reload;
mod server;
mod settings;
mod trust;
mod verifier;

use std::time::Duration;

pub(crate) use client::ClientTls;
pub(crate) use peer_hosts::PeerHosts;
pub(crate) use server::ServerTls;
pub(crate) use settings::{AutoTls, TlsSettings, TlsSide, TlsVersion};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A fault in the TLS flags or in a file that they name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TlsError(String);

/// For the commonest alert, Go's words, which are what operators search for.
fn in_known_words(error: &str) -> String {
    error.replace("received fatal alert: BadCertificate", "remote error: tls: bad certificate")
}
