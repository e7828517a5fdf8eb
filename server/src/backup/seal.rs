//! An object's bytes: its label and its body in one zstd frame with a checksum, and around that
//! perhaps age's encryption.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use prost::Message;

use super::ArchiveError;
use super::bodies::{FORMAT, Label};
use super::name::{Kind, Name};

const COMPRESSION_LEVEL: i32 = 1;

/// Above the largest entry that a peer takes, with the rest of its chunk.
const MOST_BODY_BYTES: u64 = 1 << 30;

/// A public key.
#[derive(Clone, Debug)]
pub(crate) enum Recipient {
    #[expect(deprecated, reason = "it is the kind that age-keygen makes by default")]
    Classic(age::x25519::Recipient),
    PostQuantum(Box<age::pq::Recipient>),
}

impl FromStr for Recipient {
    /// It does not repeat the text, which may be a secret.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.to_ascii_uppercase().contains("AGE-SECRET-KEY") {
            return Err("this is a private key, which a member must not hold; give the public \
                one, which `age-keygen -y` prints");
        }
        (text.parse().map(Self::Classic))
            .or_else(|_| text.parse().map(|key| Self::PostQuantum(Box::new(key))))
            .map_err(|_| "it is not a public key in age's format, which begins with age1")
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(key) => key.fmt(out),
            Self::PostQuantum(key) => key.fmt(out),
        }
    }
}

impl Recipient {
    /// age refuses some mixtures of kinds.
    pub(crate) fn check_together(all: &[Self]) -> Result<(), String> {
        encryptor(all).map(drop).map_err(|error| error.to_string())
    }
}

fn encryptor(recipients: &[Recipient]) -> Result<Option<age::Encryptor>, age::EncryptError> {
    let keys = recipients.iter().map(|recipient| match recipient {
        Recipient::Classic(key) => key as &dyn age::Recipient,
        Recipient::PostQuantum(key) => &**key,
    });
    (!recipients.is_empty()).then(|| age::Encryptor::with_recipients(keys)).transpose()
}

/// The same for the same keys in any order, and zero for none.
pub(super) fn tag_of(recipients: &[Recipient]) -> u64 {
    recipients.iter().map(|key| u64::from(crc32c::crc32c(key.to_string().as_bytes()))).sum()
}

/// `body` appends the object's contents.
pub(super) fn seal(
    name: &Name,
    body: impl FnOnce(&mut Vec<u8>),
    recipients: &[Recipient],
) -> io::Result<Bytes> {
    let mut plain =
        Label { format: FORMAT, name: name.to_string() }.encode_length_delimited_to_vec();
    body(&mut plain);
    let packed = match name.kind {
        Kind::Part { .. } => pack_in_bursts(&plain)?,
        _ => pack(&plain)?,
    };
    let Some(encryptor) = encryptor(recipients).map_err(io::Error::other)? else {
        return Ok(packed.into());
    };
    let mut encrypted = encryptor.wrap_output(Vec::with_capacity(packed.len() + 4096))?;
    encrypted.write_all(&packed)?;
    Ok(encrypted.finish()?.into())
}

fn pack(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut packer = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    packer.include_checksum(true)?;
    packer.compress(plain)
}

/// It takes more work, but holds no core for long.
fn pack_in_bursts(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut packer = zstd::Encoder::new(Vec::with_capacity(plain.len()), COMPRESSION_LEVEL)?;
    packer.include_checksum(true)?;
    packer.set_pledged_src_size(Some(plain.len() as u64))?;
    for piece in plain.chunks(128 << 10) {
        crate::background::give_way();
        packer.write_all(piece)?;
    }
    packer.finish()
}

/// The private keys that a command was given.
#[derive(Default)]
pub(crate) struct Identities {
    keys: Vec<Box<dyn age::Identity + Send + Sync>>,
    /// Once they have opened one object, another that they do not open may as well be damaged.
    have_worked: AtomicBool,
}

impl Identities {
    pub(crate) fn add_file(&mut self, path: &Path) -> Result<(), String> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        let file = age::IdentityFile::from_buffer(text.as_bytes());
        let keys = file.map_err(|error| error.to_string())?.into_identities();
        let keys = keys.map_err(|error| error.to_string())?;
        if keys.is_empty() {
            return Err("it holds no key".into());
        }
        self.keys.extend(keys);
        Ok(())
    }

    /// Gives the body.
    pub(super) fn unseal(&self, name: &Name, sealed: &[u8]) -> Result<Bytes, ArchiveError> {
        let damaged = |cause: &dyn fmt::Display| {
            ArchiveError::damaged(name, format_args!("is damaged: {cause}"))
        };
        let expected = sealed.len() + sealed.len() / 8;
        let unpacked = match name.is_encrypted {
            true => unpack(self.decrypt(name, sealed)?, expected),
            false => unpack(sealed, expected),
        };
        let mut body = unpacked.map_err(|error| damaged(&error))?;
        match Label::decode_length_delimited(&mut body).map_err(|error| damaged(&error))? {
            label if label.format > FORMAT => Err(ArchiveError::Newer(label.format)),
            label if label.name != name.to_string() => Err(damaged(&"it holds another object")),
            _ => Ok(body),
        }
    }

    fn decrypt<'a>(&self, name: &Name, sealed: &'a [u8]) -> Result<impl Read + 'a, ArchiveError> {
        if self.keys.is_empty() {
            return Err(ArchiveError::NoKey);
        }
        let keys = self.keys.iter().map(|key| &**key as &dyn age::Identity);
        match age::Decryptor::new_buffered(sealed).and_then(|it| it.decrypt(keys)) {
            Ok(reader) => {
                self.have_worked.store(true, Relaxed);
                Ok(reader)
            }
            Err(age::DecryptError::NoMatchingKeys) if self.have_worked.load(Relaxed) => {
                Err(ArchiveError::damaged(name, "is damaged, or needs another --backup-identity"))
            }
            Err(age::DecryptError::NoMatchingKeys) => Err(ArchiveError::WrongKey(Box::new(*name))),
            Err(error) => Err(ArchiveError::damaged(name, format_args!("is damaged: {error}"))),
        }
    }
}

fn unpack(packed: impl Read, expected_bytes: usize) -> io::Result<Bytes> {
    let mut body = Vec::with_capacity(expected_bytes);
    if zstd::Decoder::new(packed)?.take(MOST_BODY_BYTES).read_to_end(&mut body)? as u64
        == MOST_BODY_BYTES
    {
        return Err(io::Error::other("it is larger than any that a member writes"));
    }
    Ok(body.into())
}
