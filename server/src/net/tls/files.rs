//! Turns the contents of key, certificate and CRL files into what a handshake needs.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{CertificateRevocationList, FromDer};

use super::TlsError;
use super::certificate::Certificate;

const MAX_FILE_BYTES: u64 = 64 << 20;
const DER_SEQUENCE: u8 = 0x30;

/// A file as it was last read, and the flag that named it.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct File {
    flag: String,
    path: PathBuf,
    contents: Result<Vec<u8>, String>,
}

impl File {
    pub(super) fn read(flag: String, path: &Path) -> Self {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let contents = match read {
            Ok(len) if len as u64 > MAX_FILE_BYTES => Err("is larger than 64 MiB".into()),
            Ok(_) => Ok(bytes),
            Err(error) => Err(format!("cannot be read: {error}")),
        };
        Self { flag, path: path.into(), contents }
    }

    pub(super) fn read_again(&self) -> Self {
        Self::read(self.flag.clone(), &self.path)
    }

    pub(super) fn name(&self) -> String {
        format!("{} {}", self.flag, self.path.display())
    }

    pub(super) fn fault(&self, fault: impl Display) -> TlsError {
        TlsError(format!("{} {fault}", self.name()))
    }

    fn bytes(&self) -> Result<&[u8], TlsError> {
        self.contents.as_deref().map_err(|fault| self.fault(fault))
    }

    /// Every PEM block of one kind. A file that is still being written is an error, not a shorter
    /// list. The errors quote nothing, since the file may hold a key.
    fn blocks<T: PemObject>(&self, kind: &str) -> Result<Vec<T>, TlsError> {
        let text = self.bytes()?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let last = text.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let ends_in_marker = last.starts_with(b"-") && b"-----BEGIN ".starts_with(last);
        match T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
            Ok(blocks) if blocks.is_empty() => Err(self.fault(format!("holds no PEM {kind}"))),
            Ok(blocks) if !ends_in_marker => Ok(blocks),
            Err(pem::Error::Base64Decode(_)) => Err(self.fault("has a damaged PEM block")),
            _ => Err(self.fault("is cut short: a PEM block does not end")),
        }
    }

    /// Never empty.
    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let all: Vec<CertificateDer> = self.blocks("certificate")?;
        for der in &all {
            Certificate::parse(der).map_err(|fault| self.certificate_fault(fault))?;
        }
        Ok(all)
    }

    fn certificate_fault(&self, fault: String) -> TlsError {
        self.fault(format!("holds a certificate that {fault}"))
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        let text = String::from_utf8_lossy(self.bytes()?);
        if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.fault("holds an encrypted key; decrypt it with `openssl pkey`"));
        }
        let labelled: PrivateKeyDer = self.blocks("private key")?.swap_remove(0);
        // Like etcd, go by the contents: tools disagree about the labels.
        Ok(PrivateKeyDer::try_from(labelled.secret_der().to_vec()).unwrap_or(labelled))
    }
}

pub(super) fn identity([cert, key]: &[File; 2]) -> Result<CertifiedKey, TlsError> {
    let chain = cert.certificates()?;
    let leaf = Certificate::parse(&chain[0]).and_then(|leaf| leaf.check_key().map(|()| leaf));
    let leaf = leaf.map_err(|fault| cert.certificate_fault(fault))?;
    let signer = any_supported_type(&key.private_key()?).map_err(|_| {
        key.fault("holds no usable key: RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519")
    })?;
    if signer.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
        return Err(key.fault(format!("does not match the first certificate in {}", cert.name())));
    }
    drop(leaf);
    Ok(CertifiedKey::new(chain, signer))
}

/// Serial numbers. Like etcd, we trust the file and ask neither who signed a list nor when.
#[derive(Debug, Default)]
pub(super) struct Revoked(HashSet<Vec<u8>>);

impl Revoked {
    /// One list in DER, or any number in PEM.
    pub(super) fn parse([file]: &[File; 1]) -> Result<Self, TlsError> {
        let lists: Vec<CertificateRevocationListDer> = match file.bytes()? {
            der @ [DER_SEQUENCE, ..] => vec![der.into()],
            _ => file.blocks("or DER revocation list")?,
        };
        let mut serials = HashSet::new();
        for der in &lists {
            let (_, list) = CertificateRevocationList::from_der(der)
                .map_err(|error| file.fault(format!("holds a malformed list: {error}")))?;
            serials.extend(list.iter_revoked_certificates().map(|it| it.serial().to_bytes_be()));
        }
        Ok(Self(serials))
    }

    pub(super) fn contains(&self, certificate: &Certificate) -> bool {
        self.0.contains(&certificate.serial.to_bytes_be())
    }
}
