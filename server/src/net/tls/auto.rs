//! The self-signed certificate of `--auto-tls`, kept where etcd keeps its own.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, date_time_ymd};
use tracing::warn;

use super::files::File;
use super::{AutoTls, TlsError};
use crate::net::BoxError;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// Keeps the last day within the four-digit years that a certificate can name.
const MAX_YEARS: u32 = 5000;

/// The certificate and its key, made unless both exist.
pub(super) fn files(auto: &AutoTls, flag: String) -> Result<[File; 2], TlsError> {
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| auto.dir.join(name));
    if !(cert.exists() && key.exists()) {
        create(auto, &cert, &key).map_err(|error| {
            TlsError(format!("{flag} cannot create {}: {error}", cert.display()))
        })?;
        warn!(path = %cert.display(), "made a self-signed certificate; it proves no identity");
    }
    Ok([File::read(flag.clone(), &cert), File::read(flag, &key)])
}

fn create(auto: &AutoTls, cert_path: &Path, key_path: &Path) -> Result<(), BoxError> {
    if auto.validity_years == 0 {
        return Err("--self-signed-cert-validity must be at least 1".into());
    }
    let hosts: Vec<_> = auto.hosts.iter().filter(|host| !host.is_empty()).cloned().collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "etcd");
    params.not_before = date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    params.not_after = params.not_before + YEAR * auto.validity_years.min(MAX_YEARS);
    let key = KeyPair::generate()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&auto.dir)?;
    // The certificate goes first and comes last, so that a crash leaves no pair that is mismatched.
    let _ = std::fs::remove_file(cert_path);
    write_whole(key_path, &key.serialize_pem())?;
    Ok(write_whole(cert_path, &params.self_signed(&key)?.pem())?)
}

fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("tmp");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    std::fs::rename(draft, path)
}
