//! Splits a PEM file into blocks, and accounts for every line that looks like a marker.
//!
//! The crates for this pass over what they do not recognise, and know no line numbers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

const DASHES: &str = "-----";

pub(super) struct Block {
    /// Where it begins, from 1.
    pub line: usize,
    pub label: String,
    pub is_encrypted: bool,
    base64: String,
}

impl Block {
    pub(super) fn der(&self) -> Option<Vec<u8>> {
        STANDARD_PAD_INDIFFERENT.decode(&self.base64).ok()
    }
}

#[derive(Default)]
pub(super) struct Pem {
    pub blocks: Vec<Block>,
    /// The line of each block that is not read, and why.
    pub skipped: Vec<(usize, String)>,
}

/// Fails with the line of a block that does not end: a file that is still being written is an
/// error, not a shorter list.
pub(super) fn split(bytes: &[u8]) -> Result<Pem, usize> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut pem = Pem::default();
    let mut open: Option<Block> = None;
    let mut is_skipping = false;
    let mut lines = (1..).zip(text.trim_end().split(['\n', '\r'])).peekable();
    while let Some((number, mut line)) = lines.next() {
        if let Some(mut block) = open.take() {
            let Some((body, after)) =
                line.split_once(&format!("{DASHES}END {}{DASHES}", block.label))
            else {
                match line {
                    _ if line.contains(DASHES) => return Err(block.line),
                    _ if line.contains(':') => block.is_encrypted |= line.contains("ENCRYPTED"),
                    _ => block.base64.extend(line.split_whitespace()),
                }
                open = Some(block);
                continue;
            };
            block.base64.extend(body.split_whitespace());
            pem.blocks.push(block);
            // Joining files that lack a last newline puts the next marker on this line.
            line = after;
        }
        let bare = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let label = bare.strip_prefix("-----BEGIN ").and_then(|rest| rest.strip_suffix(DASHES));
        let is_last = lines.peek().is_none();
        let is_cut = line.starts_with("-----BEGIN ") && !line.contains("-----END ")
            || is_last && !bare.is_empty() && "-----BEGIN ".starts_with(bare);
        match label.filter(|label| !label.contains(DASHES)) {
            Some(label) => {
                let (label, is_encrypted) = (label.into(), label.contains("ENCRYPTED"));
                open = Some(Block { line: number, label, is_encrypted, base64: String::new() });
                is_skipping = false;
            }
            None if is_cut => return Err(number),
            None => pem.skipped.extend(stray(bare, &mut is_skipping).map(|it| (number, it.into()))),
        }
    }
    open.map_or(Ok(pem), |block| Err(block.line))
}

/// Why a line outside any block loses one, if it does. `is_skipping` lasts until that one's end.
fn stray(line: &str, is_skipping: &mut bool) -> Option<&'static str> {
    let narrow = line.replace('\0', "");
    let has = |word| narrow.contains(word) && narrow.matches(['-', '–', '—']).count() >= 4;
    let (begins, ends) = (has("BEGIN "), has("END "));
    let was_skipping = std::mem::replace(is_skipping, (begins || *is_skipping) && !ends);
    match (begins, ends) {
        (true, _) if narrow.len() < line.len() => Some("it is in UTF-16; save the file as UTF-8"),
        (true, true) => Some("it is all on one line; restore its line breaks"),
        (true, false) => Some("its BEGIN marker is mistyped, or not alone on its line"),
        (false, true) if !was_skipping => Some("it ends here, but has no BEGIN marker"),
        _ => None,
    }
}
