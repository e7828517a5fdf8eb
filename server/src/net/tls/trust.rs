//! The authorities that one side trusts.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use rustls::DistinguishedName;
use rustls::pki_types::{CertificateDer, UnixTime};
use tracing::warn;

use super::TlsError;
use super::certificate::{Certificate, expiry};
use super::chain::{Link, Refusal, Role, Search};
use super::files::File;

#[derive(Debug)]
pub(super) struct Trust {
    by_subject: HashMap<Vec<u8>, Vec<CertificateDer<'static>>>,
    /// Told to clients, which choose their certificate by them.
    pub subjects: Vec<DistinguishedName>,
}

impl Trust {
    pub(super) fn parse([file]: &[File; 1]) -> Result<Self, TlsError> {
        let mut trust = Self::of(file.authorities()?);
        // They are only hints, and must fit a 16-bit length.
        if trust.by_subject.keys().map(|subject| subject.len() + 2).sum::<usize>() <= 32 << 10 {
            trust.subjects = trust.by_subject.keys().cloned().map(Into::into).collect();
        }
        Ok(trust)
    }

    pub(super) fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Trust>> = LazyLock::new(|| {
            let found = rustls_native_certs::load_native_certs();
            for error in &found.errors {
                warn!(error = error.context, "cannot read all of the system's authorities");
            }
            Arc::new(Trust::of(found.certs))
        });
        SYSTEM.clone()
    }

    pub(super) fn of(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut by_subject = HashMap::<_, Vec<_>>::new();
        for der in certificates {
            if let Ok(subject) = Certificate::parse(&der).map(|it| it.subject().as_raw().to_vec()) {
                by_subject.entry(subject).or_default().push(der);
            }
        }
        Self { by_subject, subjects: Vec::new() }
    }

    /// When the authority that issued `own` expires, or else the last of them all. A bundle often
    /// holds old authorities too, whose expiry does no harm.
    pub(super) fn expiry(&self, own: Option<&CertificateDer>) -> Option<i64> {
        let own = own.and_then(|der| Certificate::parse(der).ok());
        match own.and_then(|own| self.by_subject.get(own.issuer().as_raw())) {
            Some(issuers) => issuers.iter().filter_map(|der| expiry(der)).max(),
            None => self.by_subject.values().flatten().filter_map(|der| expiry(der)).max(),
        }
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
        let leaf = Link::parse(der)?;
        let sent = intermediates.iter().map(|der| Link::parse(der)).collect::<Result<Vec<_>, _>>();
        let sent = sent.map_err(|fault| format!("comes with one that {fault}"))?;
        let issuers = sent.iter().chain([&leaf]).map(|it| it.certificate.issuer());
        let named: HashSet<_> =
            issuers.chain([leaf.certificate.subject()]).map(|name| name.as_raw()).collect();
        let roots = named.into_iter().filter_map(|name| self.by_subject.get(name)).flatten();
        let roots: Vec<_> = roots.flat_map(|der| Link::parse(der)).collect();
        Search::new(&roots, &sent, role, now.as_secs() as i64).verify(&leaf, flag)
    }
}
