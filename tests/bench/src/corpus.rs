//! Objects that a kube-apiserver wrote, and endless variants of them.
//!
//! Plain copies would let a compressor learn their UIDs and names. So each variant has fresh random
//! characters wherever two real objects of one shape would differ.

use std::collections::HashMap;
use std::ops::Range;

use regex::bytes::Regex;

use crate::noise::{self, mix};

/// `e2e/objects` writes it, then keys and values in turn, each after its length.
const HEADER: &[u8] = b"quorate objects 1\n";
const ENCRYPTED: &[u8] = b"k8s:enc:";
/// A shorter name may also be an ordinary word of the object.
const LEAST_NAME_BYTES: usize = 9;

const DIGITS: &[u8] = b"0123456789";
const HEX: &[u8] = b"0123456789abcdef";
const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyz";
/// Of the suffixes that Kubernetes adds to names.
const SUFFIX: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
/// The bytes of a varint before its last.
const VARINT: &[u8] = &{
    let (mut bytes, mut index) = ([0x80; 128], 0);
    while index < bytes.len() {
        bytes[index] += index as u8;
        index += 1;
    }
    bytes
};

/// What varies: a pattern, the bytes that stay at the start and the end of a match, and an alphabet.
const PATTERNS: [(&str, usize, usize, &[u8]); 6] = [
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}", 0, 0, HEX),
    (r"-[bcdfghjklmnpqrstvwxz24-9]{5,10}", 1, 0, SUFFIX),
    (r"[bcdfghjklmnpqrstvwxz24-9]{8,10}", 0, 0, SUFFIX),
    (r"10[.-][0-9]{3}[.-][0-9]{1,3}[.-][0-9]{1,3}", 7, 0, DIGITS),
    (r"T[0-9]{2}:[0-9]{2}:[0-9]{2}", 1, 0, DIGITS),
    // A time in protobuf: its seconds move within 24 days.
    (r"\x08[\x80-\xff]{4}[\x06\x07]\x10", 1, 3, VARINT),
];

pub(crate) struct Corpus(Vec<Object>);

struct Object {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
}

/// A part that each variant fills anew.
struct Slot {
    place: Range<usize>,
    /// Equal for equal text, so that what repeats within an object still does.
    token: u64,
    /// `None` is any byte. Dots, dashes and colons stay.
    alphabet: Option<&'static [u8]>,
}

impl Corpus {
    pub(crate) fn read(path: &str) -> Result<&'static Self, String> {
        let fault = |cause: &str| format!("{cause}; make the file with scripts/objects");
        let file = std::fs::read(path).map_err(|error| fault(&error.to_string()))?;
        Ok(Box::leak(Box::new(Self::parse(&file).map_err(fault)?)))
    }

    fn parse(file: &[u8]) -> Result<Self, &'static str> {
        let mut rest = file.strip_prefix(HEADER).ok_or("it is not a corpus of objects")?;
        let patterns =
            PATTERNS.map(|(pattern, ..)| Regex::new(&format!("(?-u){pattern}")).unwrap());
        let mut objects = Vec::new();
        while !rest.is_empty() {
            let (key, value) = part(&mut rest).zip(part(&mut rest)).ok_or("it is cut short")?;
            if !value.is_empty() {
                objects.push(Object::new(key, value, &patterns));
            }
        }
        if objects.is_empty() { Err("it holds no objects") } else { Ok(Self(objects)) }
    }

    /// Unrelated to its neighbours, so that a block of values never gains from being one pod's history.
    fn object(&self, seed: u64) -> &Object {
        &self.0[(mix(seed) % self.0.len() as u64) as usize]
    }

    pub(crate) fn mean_bytes(&self) -> usize {
        self.0.iter().map(|object| object.bytes.len()).sum::<usize>() / self.0.len()
    }

    pub(crate) fn variant_bytes(&self, seed: u64) -> usize {
        self.object(seed).bytes.len()
    }

    /// The same seed always gives the same bytes.
    pub(crate) fn append_variant(&self, seed: u64, out: &mut Vec<u8>) {
        let (object, start) = (self.object(seed), out.len());
        out.extend_from_slice(&object.bytes);
        for Slot { place, token, alphabet } in &object.slots {
            let (text, seed) = (&mut out[start..][place.clone()], mix(seed) ^ token);
            match alphabet {
                Some(alphabet) => respell(text, alphabet, seed),
                None => noise::scramble(text, seed),
            }
        }
    }
}

fn part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..length as usize)
}

fn respell(text: &mut [u8], alphabet: &[u8], seed: u64) {
    for (index, chunk) in text.chunks_mut(8).enumerate() {
        let draws = mix(seed.wrapping_add(index as u64)).to_le_bytes();
        for (byte, draw) in chunk.iter_mut().zip(draws) {
            if !matches!(byte, b'.' | b'-' | b':') {
                *byte = alphabet[(usize::from(draw) * alphabet.len()) >> 8];
            }
        }
    }
}

impl Object {
    fn new(key: &[u8], value: &[u8], patterns: &[Regex]) -> Self {
        let (mut slots, mut tokens) = (Vec::new(), HashMap::new());
        let mut is_taken = vec![false; value.len()];
        let mut add = |place: Range<usize>, alphabet| {
            if !is_taken[place.clone()].contains(&true) {
                is_taken[place.clone()].fill(true);
                let next = mix(tokens.len() as u64);
                let token = *tokens.entry(&value[place.clone()]).or_insert(next);
                slots.push(Slot { place, token, alphabet });
            }
        };
        if value.starts_with(ENCRYPTED) {
            add(ENCRYPTED.len()..value.len(), None);
        }
        for (pattern, (_, head, tail, alphabet)) in patterns.iter().zip(PATTERNS) {
            for found in pattern.find_iter(value) {
                add(found.start() + head..found.end() - tail, Some(alphabet));
            }
        }
        // The object's name and its namespace.
        for name in key.rsplit(|&byte| byte == b'/').take(2).filter_map(stem) {
            for start in memchr::memmem::find_iter(value, name) {
                add(start..start + name.len(), Some(LETTERS));
            }
        }
        Self { bytes: value.into(), slots }
    }
}

/// The first two words of a name, which the objects of one application share.
fn stem(name: &[u8]) -> Option<&[u8]> {
    let mut words = name.split(|byte| !byte.is_ascii_lowercase());
    let length = words.next()?.len() + 1 + words.next()?.len();
    (length >= LEAST_NAME_BYTES).then(|| &name[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(parts: &[&[u8]]) -> Vec<u8> {
        let framed = parts.iter().map(|it| [&(it.len() as u32).to_le_bytes()[..], it].concat());
        [HEADER.to_vec()].into_iter().chain(framed).flatten().collect()
    }

    fn variant(corpus: &Corpus, seed: u64) -> Vec<u8> {
        let mut out = Vec::new();
        corpus.append_variant(seed, &mut out);
        out
    }

    #[test]
    fn variants_differ_where_real_objects_do_and_keep_their_shape() {
        let uid = "0c1d7e52-8f3a-4b6e-9d10-5a7c3e9f2b41";
        let pod =
            format!("image {uid} {uid} order-queue-x7k2p shop-front 10.129.144.217 T18:42:50");
        let key = b"/registry/pods/shop-front/order-queue-x7k2p";
        let corpus = Corpus::parse(&file(&[key, pod.as_bytes()])).unwrap();
        let [one, again, other] =
            [1, 1, 2].map(|seed| String::from_utf8(variant(&corpus, seed)).unwrap());
        assert_eq!(one, again);
        let [one, other] = [&one, &other].map(|text| text.split(' ').collect::<Vec<_>>());
        assert_eq!((one[0], one[1]), ("image", one[2]));
        assert!(one.iter().zip(&other).skip(1).all(|(one, other)| one != other), "{one:?}");
        let shape = |text: &str| text.replace(|it: char| it.is_ascii_alphanumeric(), "_");
        assert_eq!(shape(&one.join(" ")), shape(&pod));
    }

    #[test]
    fn encrypted_values_share_only_their_prefix() {
        let secret = [ENCRYPTED, &[0; 64]].concat();
        let corpus = Corpus::parse(&file(&[b"/registry/secrets/a/b", &secret])).unwrap();
        let (one, other) = (variant(&corpus, 1), variant(&corpus, 2));
        assert_eq!(one.chunks(8).filter(|it| other.windows(8).any(|of| of == *it)).count(), 1);
    }

    #[test]
    fn other_files_are_refused() {
        let whole = file(&[b"key", b"value"]);
        assert_eq!(Corpus::parse(b"{}").err(), Some("it is not a corpus of objects"));
        assert_eq!(Corpus::parse(&whole[..whole.len() - 1]).err(), Some("it is cut short"));
        assert_eq!(Corpus::parse(&file(&[b"key", b""])).err(), Some("it holds no objects"));
    }
}
