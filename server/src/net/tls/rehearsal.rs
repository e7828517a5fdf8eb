//! Puts our own certificates through the checks of a handshake, without a connection.

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;

use super::TlsSettings;
use super::advice::NEAR_EXPIRY_SECONDS;
use super::certificate::Certificate;
use super::credentials::Credentials;
use super::files::File;
use super::trust::Role;
use crate::net::BoxError;

impl TlsSettings {
    /// Why an end with the settings `other` would refuse our certificate, if it would: when it has
    /// dialed us as `host` or, without one, when we call it.
    pub(crate) async fn refusal_by(
        &self,
        other: &Self,
        host: Option<&str>,
    ) -> Result<Option<String>, BoxError> {
        let (ours, theirs) = match host {
            Some(_) => (Role::Server, Role::Client),
            None => (Role::Client, Role::Server),
        };
        let (identity, _) = Credentials::load(self, ours)?.current().await?;
        let (_, verifier) = Credentials::load(other, theirs)?.current().await?;
        let Some((leaf, chain)) = identity.as_ref().and_then(|it| it.cert.split_first()) else {
            return Ok(None);
        };
        let is_refused = match host.map(ServerName::try_from).transpose()? {
            Some(name) => {
                verifier.verify_server_cert(leaf, chain, &name, &[], UnixTime::now()).is_err()
            }
            None => verifier.verify_client_cert(leaf, chain, UnixTime::now()).is_err(),
        };
        Ok(verifier.refusal().filter(|_| is_refused))
    }

    /// A sentence for each certificate in our files, authorities included, that expires soon.
    pub(crate) fn near_expiries(&self) -> Vec<String> {
        let now = UnixTime::now().as_secs() as i64;
        let mut sentences = Vec::new();
        for (name, path) in [
            ("cert-file", &self.cert_file),
            ("client-cert-file", &self.client_cert_file),
            ("trusted-ca-file", &self.trusted_ca_file),
        ] {
            let (flag, Some(path)) = (self.side.flag(name), path) else { continue };
            let all = File::read(flag.clone(), path).certificates().unwrap_or_default();
            for certificate in all.iter().flat_map(|der| Certificate::parse(der)) {
                let expires = certificate.validity().not_after;
                if (now..now + NEAR_EXPIRY_SECONDS).contains(&expires.timestamp()) {
                    sentences.push(format!("the {certificate} in {flag} expires on {expires}"));
                }
            }
        }
        sentences
    }
}
