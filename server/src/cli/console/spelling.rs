//! Keys are bytes, and the page deals only in text. A key's spelling is safe to show, and reads
//! back as exactly that key.

use std::cell::RefCell;
use std::collections::VecDeque;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;

use crate::console::Failure;
use crate::insight::text::{bytes_of, show};

/// A key must fit in a URL. So a longer one goes by its beginning and its hash.
const LONGEST_SPELLED_BYTES: usize = 1024;
const BEGINNING_BYTES: usize = 200;
const HASH_MARK: &str = "\\#";
const HASH_BYTES: usize = 16;
/// More than a page of the largest keys that a member takes by default.
const REMEMBERED_BYTES: usize = 256 << 20;

/// Gives the page a name for each key, and remembers the latest keys that are too long to spell.
#[derive(Default)]
pub(super) struct Names(RefCell<LongKeys>);

#[derive(Default)]
struct LongKeys {
    by_hash: VecDeque<(String, Bytes)>,
    bytes: usize,
}

impl Names {
    pub(super) fn of(&self, key: &[u8]) -> String {
        if key.len() <= LONGEST_SPELLED_BYTES {
            return show(key);
        }
        let digest = digest(&SHA256, key);
        let hash: String =
            digest.as_ref()[..HASH_BYTES].iter().map(|it| format!("{it:02x}")).collect();
        let name = format!("{}{HASH_MARK}{hash}", show(&key[..BEGINNING_BYTES]));
        let long = &mut *self.0.borrow_mut();
        if let Some(place) = long.by_hash.iter().position(|(it, _)| *it == hash) {
            long.by_hash.remove(place);
            long.bytes -= key.len();
        }
        long.bytes += key.len();
        while let Some((_, old)) = long.by_hash.pop_front_if(|_| long.bytes > REMEMBERED_BYTES) {
            long.bytes -= old.len();
        }
        long.by_hash.push_back((hash, Bytes::copy_from_slice(key)));
        name
    }

    /// `name` is from `of`, or typed.
    pub(super) fn key(&self, name: &str) -> Result<Bytes, Failure> {
        let hashed = name.rsplit_once(HASH_MARK).filter(|(beginning, hash)| {
            let backslashes = beginning.bytes().rev().take_while(|it| *it == b'\\').count();
            hash.len() == 2 * HASH_BYTES && backslashes % 2 == 0
        });
        let Some((_, hash)) = hashed else {
            let advice = r"a backslash must begin \xNN, for one byte, or \\, for a backslash";
            return bytes_of(name).map(Bytes::from).ok_or(Failure::BadQuestion(advice.into()));
        };
        let long = self.0.borrow();
        let found = long.by_hash.iter().find(|(it, _)| it == hash).map(|(_, key)| key.clone());
        found.ok_or_else(|| {
            Failure::BadQuestion("this key is too long for a link; open it from the list".into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_that_begin_alike_have_short_names_of_their_own() {
        let names = Names::default();
        let keys = b"ab".map(|last| [&[b'\\'; 100_000][..], &[last]].concat());
        for (name, key) in keys.each_ref().map(|key| (names.of(key), key)) {
            assert!(name.len() < 1000);
            assert_eq!(names.key(&name).unwrap(), key);
            assert!(Names::default().key(&name).is_err());
        }
    }

    #[test]
    fn a_key_may_look_like_the_name_of_a_long_one() {
        let (names, key) = (Names::default(), format!("a{HASH_MARK}{}", "0".repeat(32)));
        assert_eq!(names.key(&names.of(key.as_bytes())).unwrap(), key);
    }
}
