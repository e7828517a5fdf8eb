//! Every check of the other end's certificate that needs no lookup, for one handshake.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

use super::TlsSettings;
use super::certificate::{Certificate, quoted};
use super::chain::{Refusal, Role};
use super::files::Revoked;
use super::protocol::ALGORITHMS;
use super::server_name;
use super::trust::Trust;

#[derive(Debug)]
pub(super) struct Verifier {
    settings: Arc<TlsSettings>,
    /// Without it, a server asks for no certificate and a client accepts any.
    trust: Option<Arc<Trust>>,
    revoked: Option<Arc<Revoked>>,
    refusal: OnceLock<String>,
}

impl Verifier {
    pub(super) fn new(
        settings: Arc<TlsSettings>,
        trust: Option<Arc<Trust>>,
        revoked: Option<Arc<Revoked>>,
    ) -> Self {
        Self { settings, trust, revoked, refusal: OnceLock::new() }
    }

    /// The check that failed, in words.
    pub(super) fn refusal(&self) -> Option<String> {
        self.refusal.get().cloned()
    }

    /// `role` is the other end's. `host` is the one that its certificate must cover, if any.
    pub(super) fn check(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        role: Role,
        host: Option<&str>,
        now: UnixTime,
    ) -> Result<(), Refusal> {
        let Some(trust) = &self.trust else { return Ok(()) };
        let flag = |name| self.settings.side.flag(name);
        let denied = |fault| Err(Refusal(CertificateError::NotValidForName, fault));
        trust.verify(der, intermediates, role, now, &flag("trusted-ca-file"))?;
        for der in [der].into_iter().chain(intermediates) {
            let link = Certificate::parse(der)?;
            if self.revoked.as_ref().is_some_and(|revoked| revoked.contains(&link)) {
                let fault = format!("is revoked by {}: serial {:x}", flag("crl-file"), link.serial);
                return Err(Refusal(CertificateError::Revoked, fault));
            }
        }
        let leaf = Certificate::parse(der)?;
        let (name, hosts) = (leaf.common_name(), leaf.hosts());
        if let Some(host) = host.filter(|host| !hosts.cover(host)) {
            return denied(format!("does not cover {host}; it covers {hosts}"));
        }
        let TlsSettings { allowed_cns, allowed_hostnames, .. } = &*self.settings;
        let unlisted =
            |fault| denied(format!("{fault} (client certificate authentication failed)"));
        if !allowed_cns.is_empty() && !allowed_cns.contains(&name) {
            let flag = flag("cert-allowed-cn");
            return unlisted(format!("has the CN {}, which {flag} does not list", quoted(name)));
        }
        if !allowed_hostnames.is_empty() && !allowed_hostnames.iter().any(|it| hosts.cover(it)) {
            let flag = flag("cert-allowed-hostname");
            return unlisted(format!("covers no host in {flag}; it covers {hosts}"));
        }
        Ok(())
    }

    fn refuse(&self, der: &CertificateDer, Refusal(alert, fault): Refusal) -> Error {
        let name = Certificate::parse(der).map_or("certificate".into(), |it| it.to_string());
        self.refusal.get_or_init(|| format!("its {name} {fault}"));
        alert.into()
    }

    /// Works from the bare key, because rustls's own check cannot read an X.509 v1 certificate.
    fn check_proof(
        &self,
        der: &CertificateDer,
        verify: impl FnOnce(&SubjectPublicKeyInfoDer) -> Option<HandshakeSignatureValid>,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Certificate::parse(der).map_err(|fault| self.refuse(der, fault.into()))?;
        verify(&leaf.public_key().raw.into()).ok_or_else(|| {
            let fault = "does not match the key that signed the handshake".into();
            self.refuse(der, Refusal(CertificateError::BadSignature, fault))
        })
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! proof_of_key {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let message = server_name::unmasked(message);
            self.check_proof(der, |key| verify_tls12_signature(&message, key, signed))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_proof(der, |key| {
                verify_tls13_signature_with_raw_key(message, key, signed, &ALGORITHMS).ok()
            })
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            ALGORITHMS.supported_schemes()
        }
    };
}

/// In TLS 1.2 a scheme leaves the curve open, so it stands for several algorithms.
fn verify_tls12_signature(
    message: &[u8],
    key: &SubjectPublicKeyInfoDer,
    signed: &DigitallySignedStruct,
) -> Option<HandshakeSignatureValid> {
    let key = RawPublicKeyEntity::try_from(key).ok()?;
    let (_, algorithms) = ALGORITHMS.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme)?;
    (algorithms.iter())
        .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
        .then(HandshakeSignatureValid::assertion)
}

impl ClientCertVerifier for Verifier {
    fn offer_client_auth(&self) -> bool {
        self.trust.is_some()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.trust.as_ref().map_or(&[], |trust| &trust.subjects)
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(der, intermediates, Role::Client, None, now)
            .map_err(|why| self.refuse(der, why))?;
        Ok(ClientCertVerified::assertion())
    }

    proof_of_key!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let host = host.to_str();
        self.check(der, intermediates, Role::Server, Some(&host), now)
            .map_err(|why| self.refuse(der, why))?;
        Ok(ServerCertVerified::assertion())
    }

    proof_of_key!();
}
