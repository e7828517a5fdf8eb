//! Turns the contents of key, certificate and CRL files into what a handshake needs.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tracing::{info, warn};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::TlsError;
use super::certificate::{Certificate, quoted};
use super::chain::{Link, revoked_serials};
use super::pem::{self, Block, Pem};
use crate::log_limiter::LogLimiter;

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

    pub(super) fn flag(&self) -> &str {
        &self.flag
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

    fn fault_at(&self, line: usize, fault: impl Display) -> TlsError {
        self.fault(format!("at line {line} {fault}"))
    }

    /// The blocks that are `wanted`, of which there must be one. Messages quote only labels, since
    /// the file may hold a key.
    fn read_pem(
        &self,
        kind: &str,
        wanted: impl Fn(&Block) -> bool,
    ) -> Result<Reading<'_>, TlsError> {
        let bytes = self.bytes()?;
        let Pem { blocks, skipped } = pem::split(bytes).map_err(|line| {
            self.fault_at(line, "is cut short or damaged: a PEM block does not end as it began")
        })?;
        let (blocks, others) = blocks.into_iter().partition(wanted);
        let reading = Reading { file: self, kind: kind.into(), blocks, others, skipped };
        match bytes {
            _ if !reading.blocks.is_empty() => Ok(reading),
            [DER_SEQUENCE, 0x80..=0x83, ..] => {
                Err(self.fault(format!("holds no PEM {kind}; it looks like DER, so convert it")))
            }
            _ => Err(reading.nothing_usable()),
        }
    }

    fn decode(&self, block: &Block) -> Result<Vec<u8>, TlsError> {
        block.der().ok_or_else(|| self.fault_at(block.line, "has a damaged PEM block"))
    }

    /// Never empty. Each comes with its line.
    fn read_certificates(&self) -> Result<(Vec<Numbered>, Reading<'_>), TlsError> {
        // Like etcd, go by the contents: tools disagree about the labels.
        let is_certificate = |block: &Block| {
            block.label == "CERTIFICATE"
                || block.der().is_some_and(|der| X509Certificate::from_der(&der).is_ok())
        };
        let mut reading = self.read_pem("certificate", is_certificate)?;
        let mut all = Vec::new();
        for block in &reading.blocks {
            let der = self.decode(block)?;
            match Certificate::parse(&der) {
                Ok(_) => all.push((block.line, der.into())),
                Err(_) if block.label != "CERTIFICATE" => {
                    let cause = "it carries OpenSSL's trust settings, which are not enforced; \
                                 `openssl x509 -in FILE` prints it without them";
                    reading.skipped.push((block.line, cause.into()));
                }
                Err(fault) => return Err(self.certificate_fault(block.line, fault)),
            }
        }
        if all.is_empty() { Err(reading.nothing_usable()) } else { Ok((all, reading)) }
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        Ok(self.read_certificates()?.0.into_iter().map(|(_, der)| der).collect())
    }

    /// The certificates of a CA file. One that can vouch for nobody does not spoil the others.
    pub(super) fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let (all, mut reading) = self.read_certificates()?;
        for (line, der) in &all {
            if let Err(fault) = Link::parse(der).and_then(|it| it.check_usable()) {
                reading.skipped.push((*line, format!("its certificate {fault}")));
            }
        }
        reading.report();
        Ok(all.into_iter().map(|(_, der)| der).collect())
    }

    fn certificate_fault(&self, line: usize, fault: String) -> TlsError {
        self.fault_at(line, format!("holds a certificate that {fault}"))
    }

    fn read_key(&self) -> Result<(Option<PrivateKeyDer<'static>>, Reading<'_>), TlsError> {
        let mut reading = self.read_pem("private key", is_key)?;
        if let Some(block) = reading.blocks.iter().find(|block| block.is_encrypted) {
            let fault = "holds an encrypted key; decrypt it with `openssl pkey`";
            return Err(self.fault_at(block.line, fault));
        }
        let later = reading.blocks[1..].iter();
        reading.skipped.extend(later.map(|it| (it.line, "only the first key is used".into())));
        // The contents tell the format: tools disagree about the labels.
        Ok((PrivateKeyDer::try_from(self.decode(&reading.blocks[0])?).ok(), reading))
    }
}

type Numbered = (usize, CertificateDer<'static>);

fn is_key(block: &Block) -> bool {
    block.label.ends_with("PRIVATE KEY")
}

/// A file's blocks, sorted by what becomes of them.
struct Reading<'a> {
    file: &'a File,
    /// What the file is for.
    kind: String,
    blocks: Vec<Block>,
    /// Those of another kind.
    others: Vec<Block>,
    skipped: Vec<(usize, String)>,
}

impl Reading<'_> {
    fn unused(&self) -> Vec<(usize, String)> {
        let cause = |it: &Block| format!("{} is not a usable {}", quoted(&it.label), self.kind);
        let mut all = self.skipped.clone();
        all.extend(self.others.iter().map(|block| (block.line, cause(block))));
        all.sort();
        all
    }

    fn nothing_usable(&self) -> TlsError {
        let first = self.unused().into_iter().next();
        let cause = first.map(|(line, cause)| format!("; see the block at line {line}: {cause}"));
        self.file.fault(format!("holds no PEM {}{}", self.kind, cause.unwrap_or_default()))
    }

    /// Logs each block that is not used. The limiter is there because a start reads a file often.
    fn report(mut self) {
        static REPORTS: LazyLock<LogLimiter> = LazyLock::new(LogLimiter::default);
        let (file, unused) = (self.file.name(), self.unused());
        if unused.is_empty() || REPORTS.admit((&file, unused)).is_none() {
            return;
        }
        // `openssl ecparam -genkey` writes these before every key, so they are no cause for alarm.
        for Block { line, .. } in self.others.extract_if(.., |it| it.label == "EC PARAMETERS") {
            info!("{file} at line {line} has EC parameters, which are not needed");
        }
        for (line, cause) in self.unused() {
            warn!("{file} at line {line} has a PEM block that is not used: {cause}");
        }
    }
}

pub(super) fn identity([cert, key]: &[File; 2]) -> Result<CertifiedKey, TlsError> {
    let (chain, mut of_cert) = cert.read_certificates()?;
    let (line, leaf) = &chain[0];
    let leaf = Certificate::parse(leaf).and_then(|leaf| leaf.check_key().map(|()| leaf));
    let leaf = leaf.map_err(|fault| cert.certificate_fault(*line, fault))?;
    let (secret, mut of_key) = key.read_key()?;
    let signer = secret.and_then(|secret| any_supported_type(&secret).ok()).ok_or_else(|| {
        let fault = "holds no usable key: RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519";
        key.fault_at(of_key.blocks[0].line, fault)
    })?;
    if signer.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
        return Err(key.fault(format!("does not match the first certificate in {}", cert.name())));
    }
    drop(leaf);
    if cert.contents == key.contents {
        // One file serves both flags, and each uses what the other leaves.
        of_cert.others.retain(|block| !is_key(block));
        of_key.others.clear();
        of_key.skipped.retain(|skipped| !of_cert.skipped.contains(skipped));
    }
    of_cert.report();
    of_key.report();
    Ok(CertifiedKey::new(chain.into_iter().map(|(_, der)| der).collect(), signer))
}

/// Serial numbers. Like etcd, we trust the file and ask neither who signed a list nor when.
#[derive(Debug, Default)]
pub(super) struct Revoked(HashSet<Vec<u8>>);

impl Revoked {
    /// Any number of lists, in DER or in PEM.
    pub(super) fn parse([file]: &[File; 1]) -> Result<Self, TlsError> {
        const MALFORMED: &str = "holds a revocation list that is malformed or cut short";
        let mut revoked = Self::default();
        if let der @ [DER_SEQUENCE, ..] = file.bytes()? {
            revoked.add(der).ok_or_else(|| file.fault(MALFORMED))?;
            return Ok(revoked);
        }
        let is_list = |block: &Block| {
            block.label == "X509 CRL"
                || block.der().is_some_and(|der| revoked_serials(&mut &der[..]).is_some())
        };
        let reading = file.read_pem("revocation list", is_list)?;
        for block in &reading.blocks {
            revoked
                .add(&file.decode(block)?)
                .ok_or_else(|| file.fault_at(block.line, MALFORMED))?;
        }
        reading.report();
        Ok(revoked)
    }

    /// `None` unless all of `der` is lists: what is left over may be one that was cut short.
    fn add(&mut self, mut der: &[u8]) -> Option<()> {
        loop {
            self.0.extend(revoked_serials(&mut der)?.into_iter().map(|it| unpadded(it).to_vec()));
            der = der.trim_ascii_start();
            if der.is_empty() {
                return Some(());
            }
        }
    }

    pub(super) fn contains(&self, certificate: &Certificate) -> bool {
        self.0.contains(unpadded(certificate.raw_serial()))
    }
}

fn unpadded(serial: &[u8]) -> &[u8] {
    &serial[serial.iter().take_while(|&&byte| byte == 0).count()..]
}
