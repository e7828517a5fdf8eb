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
    is_indented: bool,
    base64: String,
}

impl Block {
    pub(super) fn der(&self) -> Option<Vec<u8>> {
        STANDARD_PAD_INDIFFERENT.decode(&self.base64).ok()
    }

    /// Whether any flag could want it. A block of another kind may be as odd as it likes.
    fn matters(&self) -> bool {
        ["CERTIFICATE", "KEY", "CRL"].iter().any(|kind| self.label.contains(kind))
    }
}

#[derive(Default)]
pub(super) struct Pem {
    pub blocks: Vec<Block>,
    /// The line of each block that is not read, and why.
    pub skipped: Vec<(usize, String)>,
}

impl Pem {
    /// An indented block that is no base64 is an example in a note, which etcd passes over too.
    fn add(&mut self, block: Block) {
        if block.is_indented && block.label == "CERTIFICATE" && block.der().is_none() {
            self.skipped.push((block.line, "it is indented, and holds no base64".into()));
        } else {
            self.blocks.push(block);
        }
    }

    fn add_unended(&mut self, block: Block) -> Result<(), usize> {
        if block.matters() {
            return Err(block.line);
        }
        self.skipped.push((block.line, "it has no END marker".into()));
        Ok(())
    }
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
            match line.split_once(&format!("{DASHES}END {}{DASHES}", block.label)) {
                Some((body, after)) => {
                    block.base64.extend(body.split_whitespace());
                    pem.add(block);
                    // Joining files that lack a last newline puts the next marker on this line.
                    line = if after.trim().bytes().all(|byte| byte == b'-') { "" } else { after };
                }
                None if line.contains(DASHES) => pem.add_unended(block)?,
                None => {
                    match line.contains(':') {
                        true => block.is_encrypted |= line.contains("ENCRYPTED"),
                        false => block.base64.extend(line.split_whitespace()),
                    }
                    open = Some(block);
                    continue;
                }
            }
        }
        let bare = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let label = bare.strip_prefix("-----BEGIN ").and_then(|rest| rest.strip_suffix(DASHES));
        let is_last = lines.peek().is_none();
        let is_cut = line.starts_with("-----BEGIN ") && !line.contains("-----END ")
            || is_last && !bare.is_empty() && "-----BEGIN ".starts_with(bare);
        match label.filter(|label| !label.contains(DASHES)) {
            Some(label) => {
                let (label, is_encrypted) = (label.into(), label.contains("ENCRYPTED"));
                let (is_indented, base64) = (line.starts_with([' ', '\t']), String::new());
                open = Some(Block { line: number, label, is_encrypted, is_indented, base64 });
                is_skipping = false;
            }
            None if is_cut => return Err(number),
            None => pem.skipped.extend(stray(bare, &mut is_skipping).map(|it| (number, it.into()))),
        }
    }
    open.map(|block| pem.add_unended(block)).transpose()?;
    Ok(pem)
}

/// Why a line outside any block loses one, if it does. `is_skipping` lasts until that one's end.
fn stray(line: &str, is_skipping: &mut bool) -> Option<&'static str> {
    let narrow = line.replace('\0', "").replace(char::is_whitespace, " ").to_ascii_uppercase();
    let has = |word| narrow.contains(word) && narrow.matches(['-', '–', '—']).count() >= 4;
    let (begins, ends) = (has("BEGIN "), has("END "));
    // The tags of integers and object identifiers, which no text has.
    let is_binary = line.contains('\x02') || line.contains('\x06');
    let was_skipping =
        std::mem::replace(is_skipping, (begins || is_binary || *is_skipping) && !ends);
    match (begins, ends) {
        (true, _) if line.contains('\0') => Some("it is in UTF-16; save the file as UTF-8"),
        (true, true) => Some("it is all on one line; restore its line breaks"),
        (true, false) => Some("its BEGIN marker is mistyped, or not alone on its line"),
        (false, true) if !was_skipping => Some("it ends here, but has no BEGIN marker"),
        _ if is_binary && !was_skipping => Some("it looks like DER, so convert it"),
        _ => None,
    }
}
