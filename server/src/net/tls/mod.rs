//! TLS for listeners and for calls out, from files that may change while we run.

mod address_check;
mod advice;
mod auto;
mod certificate;
mod chain;
mod client;
mod credentials;
mod files;
#[cfg(any(fuzzing, test))]
pub(super) mod fuzzing;
mod peer_hosts;
mod pem;
mod protocol;
mod rehearsal;
mod reload;
mod server;
mod server_name;
mod settings;
mod subject;
mod trust;
mod verifier;
mod watch;
mod wording;

use std::time::Duration;

pub(super) use certificate::expiry;
pub(crate) use client::ClientTls;
pub(crate) use peer_hosts::PeerHosts;
pub(crate) use rehearsal::Finding;
pub(crate) use server::{ClientCertificate, ServerTls};
pub(crate) use settings::{AutoTls, TlsSettings, TlsSide, TlsVersion};
pub(crate) use watch::{FileState, file_states, keep_watch};
pub(super) use wording::reword;

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A fault in the TLS flags or in a file that they name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TlsError(String);
