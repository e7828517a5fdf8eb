//! One side's files: who we are, whom we trust, and who has been revoked.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::sign::CertifiedKey;

use super::certificate::expiry;
use super::chain::Role;
use super::files::{self, File, Revoked};
use super::reload::Reloading;
use super::trust::Trust;
use super::verifier::Verifier;
use super::watch::{self, FileState};
use super::{TlsError, TlsSettings, auto};

/// Each part reloads alone, so that a broken key file does not hold up a revocation.
pub(super) struct Credentials {
    pub settings: Arc<TlsSettings>,
    /// The end of a connection that we are.
    role: Role,
    pub identity: Option<Reloading<CertifiedKey, 2>>,
    trust: Option<Reloading<Trust, 1>>,
    revoked: Option<Reloading<Revoked, 1>>,
}

impl Credentials {
    pub(super) fn load(settings: &TlsSettings, role: Role) -> Result<Arc<Self>, TlsError> {
        let one = |name, path: &Option<PathBuf>| {
            path.as_ref().map(|path| [File::read(settings.side.flag(name), path)])
        };
        let trust = one("trusted-ca-file", &settings.trusted_ca_file);
        let revoked = one("crl-file", &settings.crl_file);
        let identity = identity_files(settings, role)?;
        let credentials = Arc::new(Self {
            settings: Arc::new(settings.clone()),
            role,
            identity: identity.map(|it| Reloading::load(it, files::identity)).transpose()?,
            trust: trust.map(|it| Reloading::load(it, Trust::parse)).transpose()?,
            revoked: revoked.map(|it| Reloading::load(it, Revoked::parse)).transpose()?,
        });
        watch::register(&credentials);
        Ok(credentials)
    }

    /// What the files hold now, for one handshake.
    pub(super) async fn current(
        self: &Arc<Self>,
    ) -> io::Result<(Option<Arc<CertifiedKey>>, Arc<Verifier>)> {
        let this = self.clone();
        let read = move || (this.identity.as_ref().map(Reloading::current), this.verifier().into());
        Ok(tokio::task::spawn_blocking(read).await?)
    }

    /// Reads the files, and so blocks.
    pub(super) fn verifier(&self) -> Verifier {
        let verifies = match self.role {
            Role::Client => self.settings.verifies_servers(),
            Role::Server => self.settings.verifies_clients(),
        };
        let trust = || self.trust.as_ref().map_or_else(Trust::system, Reloading::current);
        let revoked = self.revoked.as_ref().map(Reloading::current);
        Verifier::new(self.settings.clone(), verifies.then(trust), revoked)
    }
}

fn identity_files(settings: &TlsSettings, role: Role) -> Result<Option<[File; 2]>, TlsError> {
    let pair = |prefix: &str, cert: Option<&Path>, key: Option<&Path>| {
        let [cert_flag, key_flag] =
            ["cert-file", "key-file"].map(|name| settings.side.flag(&format!("{prefix}{name}")));
        match (cert, key) {
            (Some(cert), Some(key)) => {
                Ok(Some([File::read(cert_flag, cert), File::read(key_flag, key)]))
            }
            (None, None) => Ok(None),
            _ => Err(TlsError(format!("{cert_flag} and {key_flag} must be given together"))),
        }
    };
    let serving = pair("", settings.cert_file.as_deref(), settings.key_file.as_deref())?;
    let calling =
        pair("client-", settings.client_cert_file.as_deref(), settings.client_key_file.as_deref())?;
    let given = match role {
        Role::Client => calling.or(serving),
        Role::Server => serving,
    };
    match (given, &settings.auto_tls) {
        (None, Some(auto)) => auto::files(auto, settings.side.flag("auto-tls")).map(Some),
        (given, _) => Ok(given),
    }
}

impl watch::Files for Credentials {
    fn file_states(&self) -> Vec<FileState> {
        let first_to_expire =
            |it: &CertifiedKey| it.cert.iter().filter_map(|der| expiry(der)).min();
        let own = self.identity.as_ref().map(Reloading::current);
        let top_of_chain = own.as_ref().and_then(|own| own.cert.last());
        let identity = self.identity.as_ref().map(|it| it.state(first_to_expire));
        let trust = self.trust.as_ref().map(|it| it.state(|trust| trust.expiry(top_of_chain)));
        let revoked = self.revoked.as_ref().map(|it| it.state(|_| None));
        [identity, trust, revoked].into_iter().flatten().collect()
    }
}
