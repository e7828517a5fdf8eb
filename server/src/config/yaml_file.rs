//! A YAML file of `name: value` lines, as users save it.

use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use super::error::{ConfigError, refuse};
use super::yaml::{self, Entry, Node};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) fn read(flag: &str, path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path);
    match file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) => refuse!("cannot read {flag} {}: {error}", path.display()),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            refuse!("{flag} {} is larger than 1 MiB", path.display())
        }
        Ok(_) => Ok(bytes),
    }
}

/// `None` if it is empty.
pub(super) fn parse(bytes: &[u8], file_name: &str) -> Result<Option<Rc<[Entry]>>, ConfigError> {
    let text = decode(bytes);
    // The parser would take a NUL for the end, and drop the rest without a word.
    if text.contains('\0') {
        refuse!("{file_name} holds NUL bytes; save it as UTF-8 text");
    }
    // Pasted from a web page, it looks like a space but neither indents nor ends a key.
    let is_bare_in =
        |line: &str| line.split(['#', '"', '\'']).take(1).any(|it| it.contains('\u{a0}'));
    if let Some((_, line)) = text.lines().zip(1..).find(|(line, _)| is_bare_in(line)) {
        refuse!("{file_name}, line {line}: replace the no-break space with a plain one");
    }
    match yaml::parse(&text) {
        Ok(Node::Empty) => Ok(None),
        Ok(Node::Map(entries)) => Ok(Some(entries)),
        Ok(_) => refuse!("{file_name} must hold YAML lines of the form `name: value`"),
        Err(error) => refuse!("{file_name}, {error}"),
    }
}

/// Bytes that are not text are tolerated in comments; `scalar` refuses them in values.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    }
}

pub(super) fn scalar(node: &Node) -> Result<&str, &'static str> {
    match node {
        Node::Empty => Ok(""),
        Node::Scalar(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err("is not UTF-8 text; save the file as UTF-8")
        }
        // A block scalar ends in a newline that nobody means.
        Node::Scalar(text) => Ok(text.trim_end_matches('\n')),
        Node::List(_) => Err("takes a single value, not a list"),
        Node::Map(_) => Err("takes a value, not nested keys; check the indentation, or quote it"),
    }
}
