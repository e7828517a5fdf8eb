//! Enough of header compression (RFC 7541) to send indexed requests and read a status.

use std::collections::VecDeque;

use quorate_harness::Target;
use quorate_proto::Method;

const FIRST_DYNAMIC_INDEX: usize = 62;
/// No more fit the default table of 4,096 bytes.
const MAX_DYNAMIC_ENTRIES: usize = 128;
const INDEXED: u8 = 0x80;
const NEW_ENTRY: u8 = 0x40;
const TABLE_SIZE: u8 = 0x20;
const HUFFMAN: u8 = 0x80;

/// The symbols of the canonical Huffman code by length, from 5 bits. Rarer ones read as `?`.
const SYMBOLS_BY_LENGTH: [&str; 7] = [
    "012aceiost",
    " %-./3456789=A_bdfghlmnpru",
    ":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
    "&*,;XZ",
    "",
    "!\"()?",
    "'+|",
];

/// Sends a method's headers in full once, and as table indexes from then on, as grpc-go does.
pub(super) struct Encoder {
    fields: Vec<(&'static str, String)>,
    last_method: Option<Method>,
    block: Vec<u8>,
}

impl Encoder {
    pub(super) fn new(target: &Target, token: Option<&str>) -> Self {
        let scheme = if target.url.starts_with("https") { "https" } else { "http" };
        let fields = [
            (":method", "POST"),
            (":scheme", scheme),
            (":authority", target.authority()),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
        ];
        let fields = fields.into_iter().chain(token.map(|token| ("token", token)));
        let fields = fields.map(|(name, value)| (name, value.to_owned())).collect();
        Self { fields, last_method: None, block: Vec::new() }
    }

    pub(super) fn encode(&mut self, method: Method) -> &[u8] {
        self.block.clear();
        if self.last_method.replace(method) == Some(method) {
            let oldest_first = (0..=self.fields.len()).rev();
            self.block.extend(oldest_first.map(|age| INDEXED | (FIRST_DYNAMIC_INDEX + age) as u8));
        } else {
            let fields = self.fields.iter().map(|(name, value)| (*name, value.as_str()));
            for (name, value) in [(":path", method.path())].into_iter().chain(fields) {
                self.block.push(NEW_ENTRY);
                for text in [name, value] {
                    assert!(text.len() < 127, "{text} needs a longer length prefix");
                    self.block.push(text.len() as u8);
                    self.block.extend_from_slice(text.as_bytes());
                }
            }
        }
        &self.block
    }
}

/// Fields of the static table come out with empty names: gRPC's status is not among them.
#[derive(Default)]
pub(super) struct Decoder {
    /// Newest first. Entries that the server has evicted do no harm at the far end.
    table: VecDeque<(String, String)>,
}

impl Decoder {
    pub(super) fn decode(&mut self, mut block: &[u8], mut visit: impl FnMut(&str, &str)) {
        while let Some(&first) = block.first() {
            if first & INDEXED != 0 {
                let (name, value) = self.entry(integer(&mut block, 7));
                visit(name, value);
            } else if first & (NEW_ENTRY | TABLE_SIZE) == TABLE_SIZE {
                integer(&mut block, 5);
            } else {
                let is_new_entry = first & NEW_ENTRY != 0;
                let name = match integer(&mut block, if is_new_entry { 6 } else { 4 }) {
                    0 => string(&mut block),
                    index => self.entry(index).0.to_owned(),
                };
                let value = string(&mut block);
                visit(&name, &value);
                if is_new_entry {
                    self.table.push_front((name, value));
                    self.table.truncate(MAX_DYNAMIC_ENTRIES);
                }
            }
        }
    }

    fn entry(&self, index: usize) -> (&str, &str) {
        match index.checked_sub(FIRST_DYNAMIC_INDEX) {
            Some(age) => (&self.table[age].0, &self.table[age].1),
            None => ("", ""),
        }
    }
}

fn integer(block: &mut &[u8], prefix_bits: u32) -> usize {
    let limit = (1 << prefix_bits) - 1;
    let prefix = usize::from(*block.split_off_first().unwrap()) & limit;
    if prefix < limit { prefix } else { limit + crate::protobuf::varint(block) as usize }
}

fn string(block: &mut &[u8]) -> String {
    let is_huffman = block[0] & HUFFMAN != 0;
    let length = integer(block, 7);
    let bytes = block.split_off(..length).unwrap();
    if is_huffman { unhuffman(bytes) } else { String::from_utf8_lossy(bytes).into_owned() }
}

fn unhuffman(bytes: &[u8]) -> String {
    let mut text = String::new();
    // The bits read so far, less the first code of their length.
    let (mut rank, mut length) = (0, 0usize);
    for bit in bytes.iter().flat_map(|byte| (0..8).rev().map(move |shift| byte >> shift & 1)) {
        (rank, length) = (rank << 1 | usize::from(bit), length + 1);
        let Some(row) = length.checked_sub(5) else { continue };
        let Some(symbols) = SYMBOLS_BY_LENGTH.get(row) else { return text + "?" };
        match symbols.as_bytes().get(rank) {
            Some(&symbol) => {
                text.push(symbol.into());
                (rank, length) = (0, 0);
            }
            None => rank -= symbols.len(),
        }
    }
    text
}
