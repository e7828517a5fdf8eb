//! The calling end of TLS.

use std::error::Error;
use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ConfigBuilder, WantsVerifier};
use tokio_rustls::TlsConnector;

use super::certificate::Certificate;
use super::chain::Role;
use super::credentials::Credentials;
use super::{HANDSHAKE_TIMEOUT, TlsError, TlsSettings, TlsSide, advice, protocol, wording};
use crate::logging;
use crate::net::{Alpn, Stream, Url};

#[derive(Clone)]
pub(crate) struct ClientTls {
    credentials: Arc<Credentials>,
    builder: ConfigBuilder<ClientConfig, WantsVerifier>,
}

impl ClientTls {
    /// With default settings it presents no certificate and trusts the system's CAs.
    pub(crate) fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        advice::check_auto_tls(settings)?;
        let load = || Credentials::load(settings, Role::Client);
        let is_for_a_command = settings.side == TlsSide::Tool;
        Ok(Self {
            builder: protocol::builder(settings, ClientConfig::builder_with_provider)?,
            credentials: if is_for_a_command { logging::showing_warnings(load) } else { load() }?,
        })
    }

    /// The CN of the certificate that it presents, if there is one. It reads the file, and so blocks.
    pub(crate) fn common_name(&self) -> Option<String> {
        let identity = self.credentials.identity.as_ref()?.current();
        let name = Certificate::parse(&identity.cert[0]).ok()?.common_name();
        Some(name).filter(|name| !name.is_empty())
    }

    pub(in crate::net) async fn connect(
        &self,
        stream: Stream,
        url: &Url,
        alpn: Alpn,
    ) -> io::Result<Stream> {
        let name = self.server_name(url)?;
        let (identity, verifier) = self.credentials.current().await?;
        let builder =
            self.builder.clone().dangerous().with_custom_certificate_verifier(verifier.clone());
        let mut config = match identity {
            Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        if alpn == Alpn::H2 {
            config.alpn_protocols = vec!["h2".into()];
        }
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream.below_tls());
        let reason = match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => return Ok(Stream::Tls(Box::new(stream.into()))),
            Ok(Err(error)) => {
                verifier.refusal().unwrap_or_else(|| self.explain(&wording::reword(error)))
            }
            Err(_) => "it timed out".into(),
        };
        Err(io::Error::other(format!("the TLS handshake failed: {reason}")))
    }

    fn server_name(&self, url: &Url) -> io::Result<ServerName<'static>> {
        let name = match (&self.credentials.settings.server_name, url.ip()) {
            (Some(name), _) => name,
            (None, Some(ip)) => return Ok(ip.into()),
            (None, None) => url.host(),
        };
        ServerName::try_from(name.to_owned())
            .map_err(|_| io::Error::other(format!("no certificate can cover the host {name:?}")))
    }

    /// An error with its causes, and the flag to look at if TLS is among them. It goes by the text,
    /// since h2 keeps no more of a cause than that.
    pub(in crate::net) fn explain(&self, error: &(dyn Error + 'static)) -> String {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        let alert = text.split_once(wording::ALERT).map_or("", |(_, alert)| alert);
        let flag = self.credentials.settings.side.flag("cert-file");
        if alert.contains("certificate") || alert.starts_with("decode error") {
            return match self.credentials.identity {
                Some(_) => format!("{text}; it refuses the certificate in {flag}, and logs why"),
                None => format!("{text}; it demands a certificate, so set {flag} and its key"),
            };
        }
        if text.contains(wording::NOT_TLS) {
            return format!("{text}; it does not seem to speak TLS, so check the URL's scheme");
        }
        text
    }
}
