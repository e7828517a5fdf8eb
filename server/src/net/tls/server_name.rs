//! Lets in a client whose hello has an unusable server name, such as `[::1]`.
//!
//! We have one certificate and never look at the name, but rustls 0.23 ends the handshake over it.
//! So the extension gets a private number, which rustls ignores, and gets its own back wherever the
//! hello is hashed or signed. Both ends thus still authenticate the bytes that the client sent.
//! rustls 0.24 has a setting for this, `InvalidSniPolicy`, which can replace this file.

use std::borrow::Cow;
use std::io;
use std::sync::{Arc, LazyLock};

use rustls::crypto::aws_lc_rs::ALL_CIPHER_SUITES;
use rustls::crypto::hash::{Context, Hash, HashAlgorithm, Output};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use rustls::pki_types::ServerName;
use rustls::{
    HandshakeKind, ServerConfig, ServerConnection, SupportedCipherSuite, Tls12CipherSuite,
    Tls13CipherSuite,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::net::Stream;

const SERVER_NAME: [u8; 2] = [0, 0];
/// From the range for private use.
pub(super) const MASK: [u8; 2] = [0xff, 0x71];

const CHANGE_CIPHER_SPEC: u8 = 20;
pub(super) const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
pub(super) const RECORD_HEADER: usize = 5;
const MAX_RECORD: usize = 1 << 14;
/// rustls takes no longer message.
const MAX_HELLO: usize = 1 << 16;

/// The records that a client sent, up to the end of its hello or to whatever came instead.
pub(super) struct Hello {
    pub records: Vec<u8>,
    pub is_masked: bool,
}

impl Hello {
    /// `records` is what has been read already, and less than a header.
    pub(super) async fn read(
        stream: &mut (impl AsyncRead + Unpin),
        mut records: Vec<u8>,
    ) -> io::Result<Self> {
        // The message so far, and the parts of `records` that it is made of.
        let (mut message, mut parts) = (Vec::new(), Vec::new());
        let mut start = 0;
        while vector::<3>(&mut message.get(1..).unwrap_or_default()).is_none() {
            let body = start + RECORD_HEADER;
            fill(stream, &mut records, body).await?;
            let kind = records[start];
            let length = usize::from(u16::from_be_bytes([records[body - 2], records[body - 1]]));
            let is_expected = kind == HANDSHAKE || (kind == CHANGE_CIPHER_SPEC && start == 0);
            if !is_expected || !(1..=MAX_RECORD).contains(&length) || start > MAX_HELLO {
                // rustls will say what is wrong with it.
                return Ok(Self { records, is_masked: false });
            }
            start = body + length;
            fill(stream, &mut records, start).await?;
            if kind == HANDSHAKE {
                message.extend_from_slice(&records[body..]);
                parts.push(body..start);
            }
        }
        let unusable = extension(&message, SERVER_NAME).filter(|(_, names)| !is_usable(names));
        if let Some((at, _)) = unusable {
            for (place, byte) in parts.into_iter().flatten().skip(at).zip(MASK) {
                records[place] = byte;
            }
        }
        Ok(Self { records, is_masked: unusable.is_some() })
    }

    /// Starts the handshake. A client that is asked to try again repeats its name.
    pub(super) async fn answer(
        self,
        config: Arc<ServerConfig>,
        stream: &mut Stream,
    ) -> io::Result<ServerConnection> {
        let mut connection = ServerConnection::new(config).map_err(io::Error::other)?;
        self.feed(&mut connection, stream).await?;
        let is_retry =
            connection.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest);
        if self.is_masked && is_retry {
            Self::read(stream, Vec::new()).await?.feed(&mut connection, stream).await?;
        }
        Ok(connection)
    }

    /// Sends the reply, which may be an alert.
    async fn feed(&self, connection: &mut ServerConnection, stream: &mut Stream) -> io::Result<()> {
        let (mut records, mut outcome) = (self.records.as_slice(), Ok(()));
        while !records.is_empty() && outcome.is_ok() && connection.read_tls(&mut records)? > 0 {
            outcome = connection.process_new_packets().map(drop);
        }
        let mut reply = Vec::new();
        while connection.wants_write() {
            connection.write_tls(&mut reply)?;
        }
        let sent = stream.write_all(&reply).await;
        outcome.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)).and(sent)
    }
}

async fn fill(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
    length: usize,
) -> io::Result<()> {
    let filled = buffer.len();
    buffer.resize(length, 0);
    stream.read_exact(&mut buffer[filled..]).await.map(drop)
}

/// Takes a field that starts with its length, in `N` bytes.
fn vector<'a, const N: usize>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.split_off(..N)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    input.split_off(..length)
}

/// Where an extension starts and what it holds, if `messages` start with a hello that has it.
fn extension(messages: &[u8], number: [u8; 2]) -> Option<(usize, &[u8])> {
    let mut hello = vector::<3>(&mut messages.strip_prefix(&[CLIENT_HELLO])?)?;
    let end = 4 + hello.len();
    let _version_and_random = hello.split_off(..34)?;
    let _session = vector::<1>(&mut hello)?;
    let _suites = vector::<2>(&mut hello)?;
    let _compression = vector::<1>(&mut hello)?;
    let mut extensions = vector::<2>(&mut hello)?;
    loop {
        let at = end - hello.len() - extensions.len();
        let (found, contents) = (extensions.split_off(..2)?, vector::<2>(&mut extensions)?);
        if found == number {
            return Some((at, contents));
        }
    }
}

/// Whether the list is one host name or address.
fn is_usable(mut names: &[u8]) -> bool {
    let Some([0, host @ ..]) = vector::<2>(&mut names) else { return false };
    let mut rest = host;
    vector::<2>(&mut rest).is_some_and(|name| ServerName::try_from(name).is_ok()) && rest.is_empty()
}

/// Handshake messages as the client sent them.
pub(super) fn unmasked(messages: &[u8]) -> Cow<'_, [u8]> {
    let mut original = Cow::Borrowed(messages);
    if let Some((at, _)) = extension(messages, MASK) {
        original.to_mut()[at..at + 2].copy_from_slice(&SERVER_NAME);
    }
    original
}

/// The same suites, but hashing a masked hello as the client sent it.
pub(super) fn unmasking(provider: &CryptoProvider) -> Arc<CryptoProvider> {
    static SUITES: LazyLock<Vec<SupportedCipherSuite>> =
        LazyLock::new(|| ALL_CIPHER_SUITES.iter().map(unmasking_suite).collect());
    let twin = |suite: &SupportedCipherSuite| SUITES.iter().find(|it| it.suite() == suite.suite());
    let cipher_suites = provider.cipher_suites.iter().filter_map(twin).copied().collect();
    Arc::new(CryptoProvider { cipher_suites, ..provider.clone() })
}

fn unmasking_suite(suite: &SupportedCipherSuite) -> SupportedCipherSuite {
    let common = |common: &CipherSuiteCommon| CipherSuiteCommon {
        hash_provider: Box::leak(Box::new(Unmasking(common.hash_provider))),
        ..*common
    };
    match *suite {
        SupportedCipherSuite::Tls12(it) => {
            SupportedCipherSuite::Tls12(Box::leak(Box::new(Tls12CipherSuite {
                common: common(&it.common),
                ..*it
            })))
        }
        SupportedCipherSuite::Tls13(it) => {
            SupportedCipherSuite::Tls13(Box::leak(Box::new(Tls13CipherSuite {
                common: common(&it.common),
                ..*it
            })))
        }
    }
}

/// A hash of the handshake. rustls gives it whole messages.
struct Unmasking<T>(T);

impl Hash for Unmasking<&'static dyn Hash> {
    fn start(&self) -> Box<dyn Context> {
        Box::new(Unmasking(self.0.start()))
    }

    fn hash(&self, data: &[u8]) -> Output {
        self.0.hash(&unmasked(data))
    }

    fn output_len(&self) -> usize {
        self.0.output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0.algorithm()
    }
}

impl Context for Unmasking<Box<dyn Context>> {
    fn fork_finish(&self) -> Output {
        self.0.fork_finish()
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(Unmasking(self.0.fork()))
    }

    fn finish(self: Box<Self>) -> Output {
        self.0.finish()
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(&unmasked(data));
    }
}
