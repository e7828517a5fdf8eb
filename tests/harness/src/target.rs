//! Where a client connects, and with which certificates.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

/// PEM files for one end of a connection.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The authorities that this end trusts.
    pub ca: PathBuf,
    /// Its own certificate and key. A client may have none.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub fn new(ca: impl Into<PathBuf>, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { ca: ca.into(), identity: Some((cert.into(), key.into())) }
    }

    pub fn anonymous(ca: impl Into<PathBuf>) -> Self {
        Self { ca: ca.into(), identity: None }
    }

    /// Flags that serve with these files and demand a certificate. `side` is `""` or `"peer-"`.
    pub fn server_flags(&self, side: &str) -> Vec<String> {
        let (cert, key) = self.identity.as_ref().expect("a server needs a certificate");
        vec![
            format!("--{side}cert-file={}", cert.display()),
            format!("--{side}key-file={}", key.display()),
            format!("--{side}trusted-ca-file={}", self.ca.display()),
            format!("--{side}client-cert-auth=true"),
        ]
    }

    pub fn client_config(&self) -> ClientConfig {
        let certificates = |path| CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.ca));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_root_certificates(roots);
        match &self.identity {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).unwrap();
                builder.with_client_auth_cert(certificates(cert).collect(), key).unwrap()
            }
        }
    }
}

/// A connection of any kind.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// An `http`, `https`, `unix` or `unixs` URL, with the files that the TLS schemes need.
#[derive(Clone, Debug)]
pub struct Target {
    pub url: String,
    pub tls: Option<TlsFiles>,
}

impl Target {
    pub fn new(url: impl Into<String>, tls: Option<TlsFiles>) -> Self {
        Self { url: url.into(), tls }
    }

    /// The value of a `Host` header.
    pub fn authority(&self) -> &str {
        match self.parts() {
            ("unix" | "unixs", _) => "localhost",
            (_, address) => address,
        }
    }

    /// Connects, offering `protocol` by ALPN if there is a TLS handshake.
    pub async fn connect(&self, protocol: &str) -> io::Result<Box<dyn Io>> {
        let (scheme, address) = self.parts();
        let stream: Box<dyn Io> = if scheme.starts_with("unix") {
            Box::new(UnixStream::connect(address).await?)
        } else {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        };
        if !scheme.ends_with('s') {
            return Ok(stream);
        }
        let mut config = self.tls.as_ref().expect("a TLS URL needs TlsFiles").client_config();
        config.alpn_protocols = vec![protocol.into()];
        let host = self.authority().rsplit_once(':').map_or(self.authority(), |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).unwrap();
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }

    fn parts(&self) -> (&str, &str) {
        self.url.split_once("://").expect("a URL has a scheme")
    }
}
