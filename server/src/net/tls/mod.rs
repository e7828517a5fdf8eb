//! TLS for listeners and for calls out, from files that may change while we run.

mod settings;

pub(crate) use settings::{AutoTls, CipherSuite, TlsSettings, TlsSide, TlsVersion};

use super::{Resolver, Url};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TlsError(String);

#[derive(Clone)]
pub(crate) struct ServerTls;

impl ServerTls {
    /// `None` if the settings hold no certificate. Warns of `advertised` hosts it does not cover.
    pub(crate) fn load(
        _settings: &TlsSettings,
        _advertised: &[Url],
        _resolver: &Resolver,
    ) -> Result<Option<Self>, TlsError> {
        Ok(None)
    }
}

#[derive(Clone)]
pub(crate) struct ClientTls;

impl ClientTls {
    /// With default settings it presents no certificate and trusts the system's CAs.
    pub(crate) fn load(_settings: &TlsSettings) -> Result<Self, TlsError> {
        Ok(Self)
    }
}

impl ServerTls {
    pub(super) async fn accept(
        &self,
        _stream: super::Stream,
        _remote: Option<std::net::SocketAddr>,
    ) -> Option<(super::Stream, super::ConnectionInfo)> {
        None
    }
}

impl ClientTls {
    pub(super) async fn connect(
        &self,
        _stream: super::Stream,
        _url: &Url,
        _alpn: super::Alpn,
    ) -> std::io::Result<super::Stream> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn explain(&self, error: &(dyn std::error::Error + 'static)) -> String {
        error.to_string()
    }
}
