//! Ways to read a fuzzer's bytes.

use std::iter;

/// `input` as a socket might deliver it. The cuts follow from a checksum of the bytes, so a seed
/// is plain wire data, and each mutation is cut elsewhere.
pub(crate) fn pieces(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut chance = crc32c::crc32c(input);
    let longest = [1, 3, 20, 300][chance as usize % 4];
    iter::from_fn(move || {
        chance = crc32c::crc32c_append(chance, b"cut");
        let len = input.len().min(1 + chance as usize % longest);
        input.split_off(..len).filter(|piece| !piece.is_empty())
    })
}

/// Takes a length byte, and as many bytes as it states or as are left.
pub(crate) fn take_field<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let stated = input.split_off_first().map_or(0, |len| usize::from(*len));
    input.split_off(..stated.min(input.len())).unwrap_or_default()
}
