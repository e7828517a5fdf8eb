//! Path validation with the verdicts of Go's verifier, and so of etcd.
//!
//! webpki knows no policies, no URI or mail constraints and no X.509 v1. AWS-LC's validator does,
//! but it tries only one path, and reads constraints and usages otherwise than Go: it admits names
//! that etcd refuses. `e2e/tls` compares this module with etcd on written and random chains.

mod constraints;
mod der;
mod extensions;
mod fields;
#[cfg(any(fuzzing, test))]
pub(super) mod fuzzing;
mod general_name;
mod policy;
mod revocation;
#[cfg(test)]
mod tests;

use rustls::CertificateError;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use webpki::RawPublicKeyEntity;
use x509_parser::prelude::X509Version;

use self::extensions::Extensions;
use self::general_name::Name;
use super::certificate::{Certificate, Hosts, address, canonical, quoted};
use super::protocol::ALGORITHMS;
use super::subject;

pub(super) use revocation::revoked_serials;

/// How many would-be signers one search looks at. A stranger chooses the candidates.
const MAX_SIGNERS: usize = 100;
/// How many names one search compares with a constraint.
const MAX_COMPARISONS: usize = 10_000_000;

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

impl Certificate<'_> {
    /// From the very names that constraints bind. A second parser might see one more.
    pub(super) fn hosts(&self) -> Hosts {
        let mut hosts = Hosts::default();
        for name in fields::check(self).and_then(Extensions::read).unwrap_or_default().names {
            match name {
                Name::Dns(name) => hosts.names.push(canonical(name)),
                Name::Ip(bytes) => hosts.ips.extend(address(bytes).map(|ip| ip.to_canonical())),
                Name::Mailbox(_) | Name::Uri(_) => {}
            }
        }
        hosts
    }
}

/// A certificate that is well formed.
pub(super) struct Link<'a> {
    pub certificate: Certificate<'a>,
    extensions: Extensions<'a>,
}

impl<'a> Link<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Result<Self, String> {
        let certificate = Certificate::parse(der)?;
        let extensions = fields::check(&certificate).and_then(Extensions::read);
        let extensions = extensions.map_err(|fault| format!("is malformed: {fault}"))?;
        Ok(Self { certificate, extensions })
    }

    /// What rules a certificate out at any time, in any chain.
    pub(super) fn check_usable(&self) -> Result<(), String> {
        self.certificate.check_key()?;
        match &self.extensions.unsupported {
            Some(what) => Err(format!("has {what}, which is critical and not supported")),
            None => Ok(()),
        }
    }

    fn check_valid(&self, role: Role, now: i64) -> Result<(), Refusal> {
        self.check_usable()?;
        self.certificate.check_dates(now).map_err(|it| Refusal(CertificateError::Expired, it))?;
        let (usage, is_allowed) = match role {
            Role::Client => ("clientAuth", self.extensions.is_for_clients),
            Role::Server => ("serverAuth", self.extensions.is_for_servers),
        };
        let fault = || format!("lacks the extended key usage {usage}");
        if is_allowed { Ok(()) } else { Err(Refusal(CertificateError::InvalidPurpose, fault())) }
    }

    /// `intermediates` is how many lie between this and the leaf.
    fn check_may_sign(&self, is_root: bool, intermediates: usize) -> Result<(), String> {
        // Before version 3, nothing could mark an authority but being trusted.
        let is_old_root = is_root && self.certificate.version() != X509Version::V3;
        if !(self.extensions.is_authority || is_old_root) || !self.extensions.signs_certificates {
            return Err("may not sign certificates".into());
        }
        match self.extensions.path_length {
            Some(most) if intermediates > most => {
                Err(format!("allows {most} intermediates below it, not {intermediates}"))
            }
            _ => Ok(()),
        }
    }

    fn is_signed_by(&self, signer: &Link) -> bool {
        let signed = &self.certificate;
        let key = SubjectPublicKeyInfoDer::from(signer.certificate.public_key().raw);
        let Ok(key) = RawPublicKeyEntity::try_from(&key) else { return false };
        let (message, signature) = (signed.tbs_certificate.as_ref(), &signed.signature_value.data);
        // An algorithm's identifier starts with the tag, the length and the bytes of its OID.
        let oid = signed.signature_algorithm.algorithm.as_bytes();
        let mut named = ALGORITHMS.all.iter().filter(|it| {
            let id = it.signature_alg_id();
            usize::from(id[1]) == oid.len() && id[2..].starts_with(oid)
        });
        named.any(|it| key.verify_signature(*it, message, signature).is_ok())
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub(super) fn names_as_issuer(&self, signer: &Link) -> bool {
        self.certificate.issuer().as_raw() == signer.certificate.subject().as_raw()
    }

    /// Whether both speak for the same holder, whoever signed them.
    fn is_twin_of(&self, other: &Link) -> bool {
        self.certificate.subject().as_raw() == other.certificate.subject().as_raw()
            && self.certificate.public_key().raw == other.certificate.public_key().raw
            && self.extensions.names == other.extensions.names
    }
}

/// A search for a valid path from a leaf to any root.
pub(super) struct Search<'a> {
    roots: &'a [Link<'a>],
    sent: &'a [Link<'a>],
    role: Role,
    now: i64,
    signers_left: usize,
    comparisons_left: usize,
    /// Why the longest path failed, and its length.
    refusal: Option<(usize, Refusal)>,
}

impl<'a> Search<'a> {
    /// `sent` came with the leaf, in any order. `now` is in Unix seconds.
    pub(super) fn new(roots: &'a [Link<'a>], sent: &'a [Link<'a>], role: Role, now: i64) -> Self {
        let (signers_left, comparisons_left) = (MAX_SIGNERS, MAX_COMPARISONS);
        Self { roots, sent, role, now, signers_left, comparisons_left, refusal: None }
    }

    /// `flag` is the one that names the roots.
    pub(super) fn verify(mut self, leaf: &'a Link<'a>, flag: &str) -> Result<(), Refusal> {
        leaf.check_valid(self.role, self.now)?;
        let is_root = |root: &Link| root.certificate.as_raw() == leaf.certificate.as_raw();
        if self.roots.iter().any(is_root) || self.extend(&mut vec![leaf]) {
            return Ok(());
        }
        if self.signers_left == 0 {
            return Err(format!("leads to no authority in {MAX_SIGNERS} tries").into());
        }
        Err(self.refusal.map(|(_, refusal)| refusal).unwrap_or_else(|| {
            let issuer = quoted(subject::describe(top(leaf, self.sent).certificate.issuer()));
            let fault =
                format!("is signed by an unknown authority, {issuer}; trust that with {flag}");
            Refusal(CertificateError::UnknownIssuer, fault)
        }))
    }

    /// Whether `path`, which starts at the leaf, is the start of a valid one.
    fn extend(&mut self, path: &mut Vec<&'a Link<'a>>) -> bool {
        let signed = path[path.len() - 1];
        if let Err(fault) = signed.certificate.check_hash() {
            // A root's own signature would not matter if the root were trusted.
            if !signed.is_self_issued() {
                self.note(path, fault.into());
            }
            return false;
        }
        let roots = self.roots.iter().map(|root| (root, true));
        for (signer, is_root) in roots.chain(self.sent.iter().map(|it| (it, false))) {
            if !signed.names_as_issuer(signer) || path.iter().any(|it| it.is_twin_of(signer)) {
                continue;
            }
            let Some(left) = self.signers_left.checked_sub(1) else { return false };
            self.signers_left = left;
            // A signature by a weak key cannot be checked, and then the key is the fault to name.
            if signer.certificate.check_key().is_ok() && !signed.is_signed_by(signer) {
                let fault = format!(
                    "is signed by an unknown authority: the {} has its name, but another key",
                    signer.certificate
                );
                self.keep(0, Refusal(CertificateError::UnknownIssuer, fault));
                continue;
            }
            let fitness = (signer.check_valid(self.role, self.now))
                .and_then(|()| Ok(signer.check_may_sign(is_root, path.len() - 1)?));
            path.push(signer);
            match fitness {
                Err(refusal) => self.note(path, refusal),
                Ok(()) if is_root => match self.check_whole(path) {
                    Ok(()) => return true,
                    Err(fault) => self.keep(usize::MAX, fault.into()),
                },
                Ok(()) if self.extend(path) => return true,
                Ok(()) => {}
            }
            path.pop();
        }
        false
    }

    fn check_whole(&mut self, path: &[&Link]) -> Result<(), String> {
        constraints::check(path, &mut self.comparisons_left)?;
        policy::check(path)
    }

    /// Notes a fault of the last certificate in `path`.
    fn note(&mut self, path: &[&Link], Refusal(alert, mut fault): Refusal) {
        if let [_, .., last] = path {
            fault = format!("depends on the {}, which {fault}", last.certificate);
        }
        self.keep(path.len(), Refusal(alert, fault));
    }

    fn keep(&mut self, length: usize, refusal: Refusal) {
        if self.refusal.as_ref().is_none_or(|(longest, _)| length > *longest) {
            self.refusal = Some((length, refusal));
        }
    }
}

/// The last certificate that the issuers' names lead to from `leaf`.
pub(super) fn top<'l, 'a>(leaf: &'l Link<'a>, sent: &'l [Link<'a>]) -> &'l Link<'a> {
    let issuer = |signed: &&Link| {
        sent.iter().find(|it| signed.names_as_issuer(it)).filter(|_| !signed.is_self_issued())
    };
    std::iter::successors(Some(leaf), issuer).take(sent.len() + 1).last().unwrap_or(leaf)
}
