//! rustls's errors in plain words. Its own texts hold the names of its types.

use std::io;

use rustls::{AlertDescription, Error, InvalidMessage};

/// What starts an alert from the other end. These are Go's words, which operators search for.
pub(super) const ALERT: &str = "remote error: tls: ";
pub(super) const NOT_TLS: &str = "its first bytes are not a TLS record";

/// Keeps the error's kind.
pub(in crate::net) fn reword(error: io::Error) -> io::Error {
    let text = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::AlertReceived(AlertDescription::UnknownCA)) => {
            format!("{ALERT}unknown certificate authority")
        }
        Some(Error::AlertReceived(alert)) => match alert.as_str() {
            Some(name) => format!("{ALERT}{}", in_words(name)),
            None => format!("{ALERT}alert {}", u8::from(*alert)),
        },
        Some(Error::InvalidMessage(InvalidMessage::InvalidContentType)) => NOT_TLS.into(),
        Some(other) => in_words(&other.to_string()),
        None if error.kind() == io::ErrorKind::UnexpectedEof => {
            "the other end closed the connection".into()
        }
        None => return error,
    };
    io::Error::new(error.kind(), text)
}

/// Turns `NoCipherSuitesInCommon` into `no cipher suites in common`, wherever it stands.
fn in_words(text: &str) -> String {
    let mut words = String::new();
    let mut previous = ' ';
    for c in text.chars() {
        if c.is_ascii_uppercase() && (previous.is_ascii_lowercase() || previous.is_ascii_digit()) {
            words.push(' ');
        }
        words.push(c.to_ascii_lowercase());
        previous = c;
    }
    words
}
