//! What an operator should hear at start, before a handshake fails because of it.

use rustls::pki_types::UnixTime;
use tracing::warn;

use super::certificate::Certificate;
use super::{Finding, TlsError, TlsSettings, TlsSide};
use crate::net::Url;

pub(super) const NEAR_EXPIRY_SECONDS: i64 = 30 * 24 * 3600;

/// Refuses a listener's flags if they promise a check that would not take place.
pub(super) fn check_flags(settings: &TlsSettings) -> Result<(), TlsError> {
    let flag = |name| settings.side.flag(name);
    let (cns, hostnames) = (flag("cert-allowed-cn"), flag("cert-allowed-hostname"));
    let (auth, ca) = (flag("client-cert-auth"), flag("trusted-ca-file"));
    let allows = [!settings.allowed_cns.is_empty(), !settings.allowed_hostnames.is_empty()];
    if allows == [true, true] {
        return Err(TlsError(format!("{cns} and {hostnames} are mutually exclusive")));
    }
    if allows.contains(&true) && !settings.verifies_clients() {
        let list = if allows[0] { cns } else { hostnames };
        return Err(TlsError(format!("{list} checks nobody unless {ca} is set")));
    }
    check_auto_tls(settings)?;
    if settings.client_cert_auth && settings.trusted_ca_file.is_none() {
        warn!(
            "{auth} without {ca} admits certificates from every authority that the system trusts"
        );
    }
    if settings.crl_file.is_some() && !settings.verifies_clients() {
        warn!("{} keeps no caller out unless {ca} is set", flag("crl-file"));
    }
    let obsolete = settings.cipher_suites.iter().filter(|suite| suite.id.is_none());
    let suites = obsolete.map(|suite| suite.name).collect::<Vec<_>>().join(",");
    if !suites.is_empty() {
        warn!(suites, "--cipher-suites lists obsolete suites, which are not offered");
    }
    Ok(())
}

/// With `--peer-auto-tls`, neither a caller's certificate nor a called peer's is checked.
pub(super) fn check_auto_tls(settings: &TlsSettings) -> Result<(), TlsError> {
    if settings.side == TlsSide::Peer && settings.is_self_signed() && settings.verifies_clients() {
        return Err(TlsError(
            "the self-signed certificates of --peer-auto-tls cannot pass --peer-client-cert-auth \
             or --peer-trusted-ca-file; drop those, or give --peer-cert-file and --peer-key-file"
                .into(),
        ));
    }
    Ok(())
}

pub(super) fn check_certificate(settings: &TlsSettings, der: &[u8], advertised: &[Url]) {
    let Ok(certificate) = Certificate::parse(der) else { return };
    let flag = settings.side.flag(if settings.is_self_signed() { "auto-tls" } else { "cert-file" });
    let (now, expires) = (UnixTime::now().as_secs() as i64, certificate.validity().not_after);
    if let Err(fault) = certificate.check_dates(now).and(certificate.check_hash()) {
        warn!(flag, "the certificate {fault}");
    } else if expires.timestamp() - now < NEAR_EXPIRY_SECONDS {
        warn!(flag, %expires, "the certificate expires soon");
    }
    let covers = certificate.hosts();
    let verified = |url: &&Url| url.is_tls() && !url.is_unix() && !settings.is_self_signed();
    for host in advertised.iter().filter(verified).map(Url::host).filter(|it| !covers.cover(it)) {
        warn!(flag, host, %covers, "the certificate does not cover an advertised host");
    }
}

/// Names each of our certificates that the other end will refuse, as far as our own files tell.
pub(super) fn check_acceptance(settings: &TlsSettings, advertised: &[Url]) {
    // A file that does not load stops the start, with a message of its own.
    for finding in settings.rehearse(advertised).unwrap_or_default() {
        match finding {
            Finding::Refused(error) => warn!(error, "the certificate will be refused"),
            Finding::Doubtful(error) => warn!(error, "the certificate may be refused"),
            // `check_certificate` names the hosts, and clients often have an authority of their own.
            Finding::Good(_) | Finding::Uncovered(_) | Finding::OtherAuthority(_) => {}
        }
    }
}
