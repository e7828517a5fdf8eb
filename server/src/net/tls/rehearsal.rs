//! Puts our own certificates through the checks of a handshake, without a connection.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::advice::NEAR_EXPIRY_SECONDS;
use super::certificate::Certificate;
use super::chain::{self, Link, Refusal, Role};
use super::credentials::Credentials;
use super::files::File;
use super::trust::Trust;
use super::{TlsError, TlsSettings, TlsSide};
use crate::net::Url;

/// A sentence about one of our certificates, which starts with its flag.
#[derive(PartialEq)]
pub(crate) enum Finding {
    Good(String),
    /// By everyone, or by peers that are set up like this member.
    Refused(String),
    /// It lacks an advertised host.
    Uncovered(String),
    /// Refused unless the other end knows something that our files do not.
    Doubtful(String),
    /// Its authority is not one that we trust ourselves.
    OtherAuthority(String),
}

/// One of our certificates, in one role.
struct Rehearsal<'a> {
    settings: &'a TlsSettings,
    role: Role,
    flag: String,
    leaf: &'a CertificateDer<'static>,
    sent: &'a [CertificateDer<'static>],
    certificate: Certificate<'a>,
}

impl Rehearsal<'_> {
    fn sentence(&self, fault: &str, advice: &str) -> String {
        format!("{}: the {} {fault}; {advice}", self.flag, self.certificate)
    }

    fn refusal_by(&self, trust: &Trust) -> Option<Refusal> {
        let flag = self.settings.side.flag("trusted-ca-file");
        trust.verify(self.leaf, self.sent, self.role, UnixTime::now(), &flag).err()
    }

    /// What is wrong with the certificate itself, whoever is trusted.
    fn own_fault(&self) -> Option<Finding> {
        let fault = match self.refusal_by(&Trust::of(vec![self.leaf.clone()])) {
            Some(Refusal(_, fault)) => fault,
            // The signature of one that is trusted as it is does not count.
            None if Link::parse(self.leaf).ok()?.is_self_issued() => return None,
            None => self.certificate.check_hash().err()?,
        };
        Some(Finding::Refused(self.sentence(&fault, "issue a new one")))
    }

    /// What is wrong with the chain for someone who trusts its last certificate.
    fn chain_fault(&self) -> Option<Finding> {
        let sent: Vec<_> = self.sent.iter().flat_map(|der| Link::parse(der)).collect();
        let top = chain::top(&Link::parse(self.leaf).ok()?, &sent).certificate.as_raw().to_vec();
        let Refusal(_, fault) = self.refusal_by(&Trust::of(vec![top.into()]))?;
        Some(Finding::Doubtful(self.sentence(&fault, "mend the chain in that file")))
    }

    fn before_peers(&self) -> Result<Option<Finding>, TlsError> {
        let theirs = match self.role {
            Role::Client => Role::Server,
            Role::Server => Role::Client,
        };
        let verifier = Credentials::load(self.settings, theirs)?.verifier();
        let verdict = verifier.check(self.leaf, self.sent, self.role, None, UnixTime::now());
        Ok(verdict.err().map(|Refusal(_, fault)| {
            let advice = "peers set up alike refuse it";
            self.own_fault().unwrap_or_else(|| Finding::Refused(self.sentence(&fault, advice)))
        }))
    }

    /// Clients may trust other authorities than we do.
    fn before_clients(&self) -> Result<Option<Finding>, TlsError> {
        let flag = self.settings.side.flag("trusted-ca-file");
        let Some(path) = &self.settings.trusted_ca_file else {
            return Ok(self.own_fault().or_else(|| self.chain_fault()));
        };
        let refusal = self.refusal_by(&Trust::parse(&[File::read(flag.clone(), path)])?);
        Ok(refusal.map(|Refusal(alert, fault)| {
            self.own_fault().unwrap_or_else(|| match alert {
                CertificateError::UnknownIssuer => self.chain_fault().unwrap_or_else(|| {
                    Finding::OtherAuthority(format!(
                        "{} does not lead to a valid authority in {flag}; make sure that clients \
                         trust its own, and that the file holds any intermediates",
                        self.flag
                    ))
                }),
                _ => Finding::Doubtful(
                    self.sentence(&fault, &format!("clients that trust {flag} refuse it")),
                ),
            })
        }))
    }

    fn serving(&self, hosts: &[&str]) -> Result<Vec<Finding>, TlsError> {
        let is_peer = self.settings.side == TlsSide::Peer;
        let fault = if is_peer { self.before_peers()? } else { self.before_clients()? };
        let covered = self.certificate.hosts();
        let for_host = |host: &&str| {
            if !covered.cover(host) {
                let fault = format!("does not cover {host}; it covers {covered}");
                return Some(Finding::Uncovered(self.sentence(&fault, "issue a new one")));
            }
            let good = || Finding::Good(format!("{} is good for serving {host}", self.flag));
            fault.is_none().then(good)
        };
        let findings: Vec<_> = hosts.iter().filter_map(for_host).collect();
        Ok(fault.into_iter().chain(findings).collect())
    }

    fn calling(&self, own_hosts: &[&str]) -> Result<Finding, TlsError> {
        let covered = self.certificate.hosts();
        // A certificate that serves too is held to the advertised hosts in that role.
        let may_fail_address_check = self.settings.client_cert_file.is_some()
            && !self.settings.skip_client_san_verification
            && !covered.is_empty()
            && !own_hosts.is_empty()
            && !own_hosts.iter().any(|host| covered.cover(host));
        Ok(match self.before_peers()? {
            Some(finding) => finding,
            None if may_fail_address_check => Finding::Doubtful(self.sentence(
                &format!("covers {covered}, and no advertised peer host"),
                "peers refuse it unless this member calls from one of those",
            )),
            None => Finding::Good(format!("{} is good for calling peers", self.flag)),
        })
    }
}

impl TlsSettings {
    /// How this side's certificates will fare, in serving `advertised` and in calling peers.
    pub(crate) fn rehearse(&self, advertised: &[Url]) -> Result<Vec<Finding>, TlsError> {
        let urls = advertised.iter().filter(|url| url.is_tls() && !url.is_unix());
        let own_hosts: Vec<_> = urls.map(Url::host).collect();
        let served: Vec<_> =
            own_hosts.iter().map(|host| self.server_name.as_deref().unwrap_or(host)).collect();
        let serves = self.cert_file.is_some() && !served.is_empty();
        let calls = self.side == TlsSide::Peer && self.verifies_clients();
        let calling_flag =
            if self.client_cert_file.is_some() { "client-cert-file" } else { "cert-file" };
        let mut findings = Vec::new();
        for (role, flag, is_played) in
            [(Role::Server, "cert-file", serves), (Role::Client, calling_flag, calls)]
        {
            if !is_played {
                continue;
            }
            let credentials = Credentials::load(self, role)?;
            let Some(identity) = credentials.identity.as_ref().map(|it| it.current()) else {
                continue;
            };
            let (flag, leaf, sent) = (self.side.flag(flag), &identity.cert[0], &identity.cert[1..]);
            let certificate = Certificate::parse(leaf).map_err(TlsError)?;
            let rehearsal = Rehearsal { settings: self, role, flag, leaf, sent, certificate };
            match role {
                Role::Server => findings.extend(rehearsal.serving(&served)?),
                Role::Client => findings.push(rehearsal.calling(&own_hosts)?),
            }
        }
        findings.dedup();
        Ok(findings)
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
