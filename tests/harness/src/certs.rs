//! Certificate authorities that live as long as a test.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    DistinguishedName, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use tempfile::TempDir;

use crate::TlsFiles;

/// The names that a certificate from `issue` covers.
pub const LOOPBACK: &[&str] = &["127.0.0.1", "::1", "localhost"];

/// Its files are deleted when it is dropped.
pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What a leaf must send along to reach the root.
    intermediates: String,
    dir: TempDir,
}

/// A certificate to be issued. Change `params` or `key` for an unusual one.
pub struct CertSpec {
    pub params: CertificateParams,
    pub key: KeyPair,
}

impl CertSpec {
    /// Good for servers and clients. `hosts` are names or addresses; `common_name` may be empty.
    pub fn new(common_name: &str, hosts: &[&str]) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
        let mut params = CertificateParams::new(hosts).unwrap();
        params.serial_number = Some(SERIAL.fetch_add(1, Ordering::Relaxed).into());
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "quorate tests");
        if !common_name.is_empty() {
            params.distinguished_name.push(DnType::CommonName, common_name);
        }
        Self { params, key: KeyPair::generate().unwrap() }
    }

    pub fn authority(mut self) -> Self {
        self.params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        self
    }

    pub fn expired(mut self) -> Self {
        self.params.not_after = date_time_ymd(2001, 1, 1);
        self
    }
}

impl Ca {
    pub fn new(name: &str) -> Self {
        Self::from_spec(CertSpec::new(name, &[]))
    }

    pub fn from_spec(spec: CertSpec) -> Self {
        let CertSpec { params, key } = spec.authority();
        let issuer = CertifiedIssuer::self_signed(params, key).unwrap();
        let root = issuer.pem();
        Self::keep(issuer, String::new(), &root)
    }

    /// An authority below this one. Its `file` still holds the root alone.
    pub fn intermediate(&self, spec: CertSpec) -> Self {
        let CertSpec { params, key } = spec.authority();
        let issuer = CertifiedIssuer::signed_by(params, key, &self.issuer).unwrap();
        let intermediates = issuer.pem() + &self.intermediates;
        Self::keep(issuer, intermediates, &std::fs::read_to_string(self.file()).unwrap())
    }

    /// The root certificate, for `--trusted-ca-file`.
    pub fn file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// A certificate for loopback, whose holder trusts this authority.
    pub fn issue(&self, common_name: &str) -> TlsFiles {
        self.sign(&CertSpec::new(common_name, LOOPBACK))
    }

    pub fn sign(&self, spec: &CertSpec) -> TlsFiles {
        let leaf = spec.params.signed_by(&spec.key, &self.issuer).unwrap();
        let cert = self.write(leaf.pem() + &self.intermediates);
        TlsFiles::new(self.file(), cert, self.write(spec.key.serialize_pem()))
    }

    /// The authority's own certificate, used as a leaf.
    pub fn as_leaf(&self) -> TlsFiles {
        let cert = self.write(self.issuer.pem() + &self.intermediates);
        TlsFiles::new(self.file(), cert, self.write(self.issuer.key().serialize_pem()))
    }

    /// A revocation list, which `der` and `pem` encode.
    pub fn revoke(&self, revoked: &[&CertSpec]) -> rcgen::CertificateRevocationList {
        let entry = |spec: &&CertSpec| RevokedCertParams {
            serial_number: spec.params.serial_number.clone().unwrap(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2120, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.issuer).unwrap()
    }

    /// A new file beside this authority's others.
    pub fn write(&self, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(format!("{:016x}.pem", rand::random::<u64>()));
        std::fs::write(&path, contents).unwrap();
        path
    }

    fn keep(issuer: CertifiedIssuer<'static, KeyPair>, intermediates: String, root: &str) -> Self {
        let ca = Self { issuer, intermediates, dir: TempDir::with_prefix("quorate-ca-").unwrap() };
        std::fs::write(ca.file(), root).unwrap();
        ca
    }
}
