//! The listening end of TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::warn;

use super::address_check::AddressCheck;
use super::certificate::Certificate;
use super::chain::Role;
use super::credentials::Credentials;
use super::server_name::{self, Hello};
use super::{HANDSHAKE_TIMEOUT, TlsError, TlsSettings, TlsSide, advice, protocol, wording};
use crate::log_limiter::LogLimiter;
use crate::net::{ConnectionInfo, PeerHosts, Resolver, Stream, Url};

const LINGER: Duration = Duration::from_secs(1);
const USE_HTTPS: &[u8] = b"HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\
    Connection: close\r\n\r\nClient sent an HTTP request to an HTTPS server. Use https:// here.\n";

#[derive(Debug)]
pub(crate) struct ClientCertificate {
    /// Its CN.
    pub name: Option<Arc<str>>,
    chain: Vec<CertificateDer<'static>>,
}

#[derive(Clone)]
pub(crate) struct ServerTls(Arc<Shared>);

struct Shared {
    credentials: Arc<Credentials>,
    builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    /// For a client whose server name had to be masked.
    unmasking_builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    address_check: AddressCheck,
    rejections: LogLimiter,
}

impl ServerTls {
    /// `None` if the settings hold no certificate. Warns of `advertised` hosts it does not cover.
    pub(crate) fn load(
        settings: &TlsSettings,
        advertised: &[Url],
        resolver: &Resolver,
    ) -> Result<Option<Self>, TlsError> {
        let builder = protocol::builder(settings, ServerConfig::builder_with_provider)?;
        let unmasking_builder = protocol::builder(settings, |provider| {
            ServerConfig::builder_with_provider(server_name::unmasking(&provider))
        })?;
        if settings.can_serve() {
            advice::check_flags(settings)?;
        }
        let credentials = Credentials::load(settings, Role::Server)?;
        let Some(identity) = &credentials.identity else { return Ok(None) };
        advice::check_certificate(settings, &identity.current().cert[0], advertised);
        advice::check_acceptance(settings, advertised);
        let (address_check, rejections) =
            (AddressCheck::new(resolver.clone()), LogLimiter::default());
        let shared = Shared { credentials, builder, unmasking_builder, address_check, rejections };
        Ok(Some(Self(Arc::new(shared))))
    }

    /// The list that the check of a calling peer's address reads. It starts empty.
    pub(crate) fn peer_hosts(&self) -> PeerHosts {
        self.0.address_check.peer_hosts.clone()
    }

    /// Runs the handshake and every check. Logs why, if it rejects the connection.
    pub(in crate::net) async fn accept(
        &self,
        mut stream: Stream,
        remote: Option<SocketAddr>,
    ) -> Option<(Stream, ConnectionInfo)> {
        // A connection that says nothing is a port probe, and not worth a line.
        let first_byte = timeout(HANDSHAKE_TIMEOUT, stream.read_u8()).await.ok()?.ok()?;
        if first_byte.is_ascii_uppercase() {
            self.log_rejection(remote, "it spoke plain HTTP; it must use https");
            stream.write_all(USE_HTTPS).await.ok()?;
            close_gently(stream).await;
            return None;
        }
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.handshake(stream, first_byte)).await;
        let stream = match handshake.unwrap_or(Err(("the handshake timed out".into(), None))) {
            Ok(stream) => stream,
            Err((reason, stream)) => {
                self.log_rejection(remote, &reason);
                close_gently(stream?).await;
                return None;
            }
        };
        let identified = self.identify(stream.get_ref().1.peer_certificates(), remote).await;
        let certificate = identified.map_err(|reason| self.log_rejection(remote, &reason)).ok()?;
        // As in etcd, a trusted CA alone admits clients but does not make them users.
        let settings = &self.0.credentials.settings;
        let is_user = settings.side == TlsSide::Peer || settings.client_cert_auth;
        let common_name = certificate.as_ref().filter(|_| is_user).and_then(|it| it.name.clone());
        let info = ConnectionInfo { remote, is_tls: true, certificate, common_name };
        Some((Stream::Tls(Box::new(stream.into())), info))
    }

    async fn handshake(
        &self,
        mut stream: Stream,
        first_byte: u8,
    ) -> Result<TlsStream<Stream>, (String, Option<Stream>)> {
        let Shared { credentials, builder, unmasking_builder, .. } = &*self.0;
        let hello = Hello::read(&mut stream, vec![first_byte]).await;
        let hello = hello.map_err(|error| (self.explain(error), None))?;
        let builder = if hello.is_masked { unmasking_builder } else { builder };
        let Ok((Some(identity), verifier)) = credentials.current().await else {
            return Err(("the server is stopping".into(), None));
        };
        let mut config = (builder.clone())
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        // A resumed session would skip the checks, and outlive a revocation.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        if credentials.settings.side == TlsSide::Client {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        let config = Arc::new(config);
        let outcome = match hello.answer(config.clone(), &mut stream).await {
            Ok(begun) => {
                let accept = TlsAcceptor::from(config)
                    .accept_with(stream.below_tls(), |fresh| *fresh = begun);
                accept.into_fallible().await
            }
            Err(error) => Err((error, stream)),
        };
        outcome.map_err(|(error, stream)| {
            (verifier.refusal().unwrap_or_else(|| self.explain(error)), Some(stream))
        })
    }

    fn explain(&self, error: std::io::Error) -> String {
        let flag = |name| self.0.credentials.settings.side.flag(name);
        let cause = error.get_ref().and_then(|inner| inner.downcast_ref()).cloned();
        let error = wording::reword(error);
        match cause {
            Some(rustls::Error::NoCertificatesPresented) => format!(
                "it showed no certificate, and {} or {} demands one from a trusted authority",
                flag("client-cert-auth"),
                flag("trusted-ca-file")
            ),
            Some(rustls::Error::AlertReceived(_)) => {
                format!("{error}; it may not trust the certificate in {}", flag("cert-file"))
            }
            Some(rustls::Error::PeerIncompatible(_)) => format!(
                "we share no version or cipher suite ({error}); \
                 see --tls-min-version, --tls-max-version and --cipher-suites"
            ),
            _ => error.to_string(),
        }
    }

    /// Whether this listener would take the certificate that was shown on another's connection.
    pub(crate) async fn would_admit(&self, connection: &ConnectionInfo) -> bool {
        let credentials = &self.0.credentials;
        let chain = connection.certificate.as_ref().map(|it| &it.chain[..]);
        let (Some([leaf, rest @ ..]), true) = (chain, credentials.settings.verifies_clients())
        else {
            return false;
        };
        let Ok((_, verifier)) = credentials.current().await else { return false };
        verifier.check(leaf, rest, Role::Client, None, UnixTime::now()).is_ok()
            && self.identify(chain, connection.remote).await.is_ok()
    }

    /// A peer's address is checked against its certificate.
    async fn identify(
        &self,
        chain: Option<&[CertificateDer<'static>]>,
        remote: Option<SocketAddr>,
    ) -> Result<Option<Arc<ClientCertificate>>, String> {
        let Some(chain @ [der, ..]) = chain else { return Ok(None) };
        let leaf = Certificate::parse(der)?;
        let settings = &self.0.credentials.settings;
        let checks_address =
            settings.side == TlsSide::Peer && !settings.skip_client_san_verification;
        if let Some(remote) = remote.filter(|_| checks_address) {
            self.0.address_check.run(remote.ip(), &leaf.hosts()).await?;
        }
        let name = Some(leaf.common_name()).filter(|name| !name.is_empty()).map(Arc::from);
        Ok(Some(Arc::new(ClientCertificate { name, chain: chain.to_vec() })))
    }

    fn log_rejection(&self, remote: Option<SocketAddr>, reason: &str) {
        if let Some(suppressed) = self.0.rejections.admit((remote.map(|it| it.ip()), reason)) {
            let remote = remote.map_or("a Unix socket".into(), |remote| remote.to_string());
            let side = self.0.credentials.settings.side;
            let endpoint = if side == TlsSide::Peer { "peer" } else { "client" };
            warn!(remote, error = reason, suppressed, "rejected connection on {endpoint} endpoint");
        }
    }
}

/// Closing with input unread would reset the connection, and the caller would lose our last words.
async fn close_gently(mut stream: Stream) {
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
