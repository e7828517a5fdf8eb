//! Clients' bytes as text that is safe on a terminal, and from which the bytes can be had again.

use std::fmt::Write;

/// Unicode calls these letters and symbols, though they are drawn as blanks.
const BLANKS: [char; 5] = ['\u{115f}', '\u{1160}', '\u{2800}', '\u{3164}', '\u{ffa0}'];

/// Printable text stays as it is. A backslash is doubled, and every other byte becomes `\xNN`. So
/// does a space at either end, which could not be seen.
pub(crate) fn show(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    let escape = |bytes: &[u8], shown: &mut String| {
        bytes.iter().for_each(|byte| _ = write!(shown, "\\x{byte:02x}"));
    };
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '\\' => shown.push_str("\\\\"),
                ' '..='~' => shown.push(letter),
                // Rust's own escaping knows which are invisible, or reorder their neighbours.
                _ if letter.escape_debug().len() == 1 && !BLANKS.contains(&letter) => {
                    shown.push(letter)
                }
                _ => escape(letter.encode_utf8(&mut [0; 4]).as_bytes(), &mut shown),
            }
        }
        escape(chunk.invalid(), &mut shown);
    }
    if shown.ends_with(' ') {
        shown.replace_range(shown.len() - 1.., "\\x20");
    }
    if shown.starts_with(' ') {
        shown.replace_range(..1, "\\x20");
    }
    shown
}

/// The inverse of `show`. `None` if a backslash begins neither of its two escapes.
pub(crate) fn bytes_of(shown: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::new(), shown);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let (byte, len) = match escaped.as_bytes() {
            [b'\\', ..] => (b'\\', 1),
            [b'x', high, low, ..] => {
                let digit = |digit: &u8| char::from(*digit).to_digit(16);
                ((digit(high)? << 4 | digit(low)?) as u8, 3)
            }
            _ => return None,
        };
        bytes.push(byte);
        rest = &escaped[len..];
    }
    bytes.extend(rest.as_bytes());
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        for (bytes, shown) in [
            ("/a b/\"ü\"/日本".as_bytes(), "/a b/\"ü\"/日本"),
            (b"a\\x41\n\x1b[2J\xff\0", r"a\\x41\x0a\x1b[2J\xff\x00"),
            ("\u{202e}\u{9b}".as_bytes(), r"\xe2\x80\xae\xc2\x9b"),
            (" a\u{3164}b ".as_bytes(), r"\x20a\xe3\x85\xa4b\x20"),
            (b" ", r"\x20"),
        ] {
            assert_eq!(show(bytes), shown);
        }
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_come_back(bytes: Vec<u8>) {
            assert_eq!(bytes_of(&show(&bytes)), Some(bytes));
        }
    }
}
