//! Clients' bytes as text that is safe on a terminal, and from which the bytes can be had again.

use std::fmt::Write;

/// Printable text stays as it is. A backslash is doubled, and every other byte becomes `\xNN`.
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
                _ if letter.escape_debug().len() == 1 => shown.push(letter),
                _ => escape(letter.encode_utf8(&mut [0; 4]).as_bytes(), &mut shown),
            }
        }
        escape(chunk.invalid(), &mut shown);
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
