//! Continues a CRC-32C over bytes of which only the length and their own CRC-32C are known.
//!
//! The `crc32c` crate can do that too, but builds its matrices anew at each call.

/// With the lowest power in the top bit, as CRC-32C has it.
const POLYNOMIAL: u32 = 0x82f6_3b78;
const ONE: u32 = 1 << 31;

/// `SHIFTS[place][digit]` moves a checksum past `digit * 256^place` bytes.
static SHIFTS: [[u32; 256]; 4] = {
    let (mut shifts, mut unit, mut place) = ([[ONE; 256]; 4], ONE >> 8, 0);
    while place < 4 {
        let mut digit = 1;
        while digit < 256 {
            shifts[place][digit] = multiply(shifts[place][digit - 1], unit);
            digit += 1;
        }
        unit = multiply(shifts[place][255], unit);
        place += 1;
    }
    shifts
};

const fn multiply(a: u32, mut b: u32) -> u32 {
    let (mut product, mut power) = (0, 0);
    while power < 32 {
        product ^= b * (a >> (31 - power) & 1);
        b = (b >> 1) ^ (POLYNOMIAL * (b & 1));
        power += 1;
    }
    product
}

pub(super) fn combine(before: u32, checksum: u32, len: u32) -> u32 {
    let digits = SHIFTS.iter().zip(len.to_le_bytes()).filter(|(_, digit)| *digit != 0);
    digits.fold(before, |crc, (shifts, digit)| multiply(crc, shifts[usize::from(digit)])) ^ checksum
}

#[cfg(test)]
mod tests {
    use crc32c::{crc32c, crc32c_append, crc32c_combine};

    use super::*;

    #[test]
    fn combining_equals_reading() {
        let bytes: Vec<_> = (0..70_000u32).map(|at| (at * 31 % 251) as u8).collect();
        for len in [0, 1, 255, 256, 257, 65_535, 65_536, 70_000] {
            let (before, bytes) = (crc32c(b"before"), &bytes[..len]);
            assert_eq!(combine(before, crc32c(bytes), len as u32), crc32c_append(before, bytes));
        }
        assert_eq!(combine(7, 9, 0x7f01_0203), crc32c_combine(7, 9, 0x7f01_0203));
    }
}
