//! Whether a certificate leads to a trusted authority.

use std::sync::{Arc, LazyLock};

use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime};
use rustls::{CertificateError, DistinguishedName};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_parser::prelude::X509Version;

use super::TlsError;
use super::certificate::{Certificate, quoted};
use super::files::File;
use super::protocol::ALGORITHMS;

/// Which end of the connection a certificate must be good for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Client,
    Server,
}

/// Why a certificate is refused: an alert for its holder, and the end of a sentence for our log.
pub(super) struct Refusal(pub CertificateError, pub String);

impl From<String> for Refusal {
    fn from(fault: String) -> Self {
        Self(CertificateError::BadEncoding, fault)
    }
}

#[derive(Debug)]
pub(super) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    /// Told to clients, which choose their certificate by them.
    pub subjects: Vec<DistinguishedName>,
}

impl Trust {
    pub(super) fn parse([file]: &[File; 1]) -> Result<Self, TlsError> {
        let certificates = file.certificates()?;
        let parsed = certificates.iter().filter_map(|der| Certificate::parse(der).ok());
        let mut subjects: Vec<_> = parsed.map(|it| it.subject().as_raw().to_vec()).collect();
        // They are only hints, and must fit a 16-bit length.
        if subjects.iter().map(|subject| subject.len() + 2).sum::<usize>() > 32 << 10 {
            subjects.clear();
        }
        Ok(Self { certificates, subjects: subjects.into_iter().map(Into::into).collect() })
    }

    pub(super) fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Trust>> = LazyLock::new(|| {
            let certificates = rustls_native_certs::load_native_certs().certs;
            Arc::new(Trust { certificates, subjects: Vec::new() })
        });
        SYSTEM.clone()
    }

    /// `flag` is the one that names the trusted authorities.
    pub(super) fn verify(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        role: Role,
        now: UnixTime,
        flag: &str,
    ) -> Result<(), Refusal> {
        let seconds = now.as_secs() as i64;
        let leaf = Certificate::parse(der)?;
        leaf.check_key()?;
        leaf.check_dates(seconds).map_err(|fault| Refusal(CertificateError::Expired, fault))?;
        check_purpose(&leaf, role)?;
        if self.certificates.contains(der) {
            return Ok(());
        }
        leaf.check_hash()?;
        let sent: Vec<_> = intermediates.iter().flat_map(|der| Certificate::parse(der)).collect();
        let roots = self.roots_for(&leaf, &sent, seconds)?;
        let outcome = if leaf.version() == X509Version::V1 || leaf.is_ca() {
            verify_unusual(&leaf, &sent, &roots, role, seconds)
        } else {
            // webpki does not look at an intermediate's key usage.
            let signs =
                |der: &&CertificateDer| Certificate::parse(der).is_ok_and(|it| may_sign(&it));
            let signers: Vec<_> = intermediates.iter().filter(signs).cloned().collect();
            verify_usual(der, &signers, &roots, role, now)
        };
        outcome.map_err(|error| match error {
            webpki::Error::UnknownIssuer => Refusal(
                CertificateError::UnknownIssuer,
                format!(
                    "is signed by an unknown authority, {}; trust that with {flag}",
                    quoted(leaf.issuer())
                ),
            ),
            error => format!("does not lead to an authority in {flag}: {error:?}").into(),
        })
    }

    /// The trusted authorities that the chain names. webpki would take one that has expired or may
    /// not sign, which etcd does not.
    fn roots_for(
        &self,
        leaf: &Certificate,
        sent: &[Certificate],
        now: i64,
    ) -> Result<Vec<Root<'_>>, String> {
        let (mut roots, mut fault) = (Vec::new(), None);
        for der in &self.certificates {
            let Ok(anchor) = webpki::anchor_from_trusted_cert(der) else { continue };
            let named = |it: &Certificate| it.issuer().as_raw().ends_with(&anchor.subject);
            if named(leaf) || sent.iter().any(named) {
                let certificate = Certificate::parse(der)?;
                match check_signer(&certificate, now) {
                    Ok(()) => roots.push(Root { anchor, certificate }),
                    Err(why) => fault = Some(format!("depends on the {certificate}, which {why}")),
                }
            }
        }
        fault.filter(|_| roots.is_empty()).map_or(Ok(roots), Err)
    }
}

struct Root<'a> {
    anchor: TrustAnchor<'a>,
    certificate: Certificate<'a>,
}

fn check_signer(signer: &Certificate, now: i64) -> Result<(), String> {
    signer.check_key()?;
    signer.check_dates(now)?;
    if may_sign(signer) { Ok(()) } else { Err("may not sign certificates".into()) }
}

fn may_sign(signer: &Certificate) -> bool {
    (signer.is_ca() || signer.version() == X509Version::V1)
        && signer.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()))
}

fn check_purpose(certificate: &Certificate, role: Role) -> Result<(), Refusal> {
    let usages = certificate.extended_key_usage().map_err(|e| format!("is malformed: {e}"))?;
    let (usage, allowed) = match (role, usages) {
        (_, None) => return Ok(()),
        (Role::Client, Some(it)) => ("clientAuth", it.value.client_auth || it.value.any),
        (Role::Server, Some(it)) => ("serverAuth", it.value.server_auth || it.value.any),
    };
    let fault = || format!("lacks the extended key usage {usage}");
    if allowed { Ok(()) } else { Err(Refusal(CertificateError::InvalidPurpose, fault())) }
}

fn verify_usual(
    leaf: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &[Root],
    role: Role,
    now: UnixTime,
) -> Result<(), webpki::Error> {
    /// 2.5.29.37.0, which etcd takes for either role.
    const ANY_USAGE: KeyUsage = KeyUsage::required_if_present(&[0x55, 0x1d, 0x25, 0]);
    let anchors: Vec<_> = roots.iter().map(|root| root.anchor.clone()).collect();
    let leaf = EndEntityCert::try_from(leaf)?;
    let verify = |usage: KeyUsage| {
        leaf.verify_for_usage(ALGORITHMS.all, &anchors, intermediates, now, usage, None, None)
            .map(drop)
    };
    match verify(match role {
        Role::Client => KeyUsage::client_auth(),
        Role::Server => KeyUsage::server_auth(),
    }) {
        Err(webpki::Error::RequiredEkuNotFoundContext(_)) => verify(ANY_USAGE),
        outcome => outcome,
    }
}

/// For the leaves that webpki will not look at: X.509 v1, and an authority's certificate. The chain
/// must be in order, and free of any constraint that this does not check.
fn verify_unusual(
    leaf: &Certificate,
    sent: &[Certificate],
    roots: &[Root],
    role: Role,
    now: i64,
) -> Result<(), webpki::Error> {
    let mut signed = leaf;
    for depth in 0..=sent.len() {
        let is_signer = |signer: &Certificate| {
            let constraints = signer.basic_constraints().ok().flatten();
            let max_depth = constraints.and_then(|it| it.value.path_len_constraint);
            max_depth.is_none_or(|max| depth <= max as usize)
                && signer.name_constraints() == Ok(None)
                && check_purpose(signer, role).is_ok()
                && is_signed_by(signed, signer)
        };
        if signed.extensions().iter().any(|it| it.critical && it.parsed_extension().unsupported()) {
            return Err(webpki::Error::UnsupportedCriticalExtension);
        }
        if roots.iter().any(|root| is_signer(&root.certificate)) {
            return Ok(());
        }
        match sent.get(depth) {
            Some(next) if next.is_ca() && check_signer(next, now).is_ok() && is_signer(next) => {
                signed = next;
            }
            _ => break,
        }
    }
    Err(webpki::Error::UnknownIssuer)
}

fn is_signed_by(signed: &Certificate, signer: &Certificate) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    let Ok(key) = RawPublicKeyEntity::try_from(&key) else { return false };
    let (message, signature) = (signed.tbs_certificate.as_ref(), &signed.signature_value.data);
    // An algorithm's identifier starts with its OID, after that's tag and length.
    let oid = signed.signature_algorithm.algorithm.as_bytes();
    let mut named = ALGORITHMS.all.iter().filter(|it| it.signature_alg_id()[2..].starts_with(oid));
    signed.issuer().as_raw() == signer.subject().as_raw()
        && named.any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}
