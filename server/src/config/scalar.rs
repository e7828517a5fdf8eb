//! Booleans, numbers, sizes and durations. Whatever Go programs accept means the same here.

use std::time::Duration;

pub(super) fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" | "on" => Some(true),
        "0" | "f" | "false" | "n" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Also takes a whole number in floating-point form, which is how Helm prints large ones.
/// etcd's unsigned flags reach past `i64`; nothing that large differs from `i64::MAX` in effect.
pub(super) fn parse_integer(text: &str) -> Option<i64> {
    let text = text.to_ascii_lowercase().replace('_', "");
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(&text)),
    };
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let magnitude = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => u64::from_str_radix(digits, 16).ok()?,
        Some(("0o", digits)) => u64::from_str_radix(digits, 8).ok()?,
        Some(("0b", digits)) => u64::from_str_radix(digits, 2).ok()?,
        _ if unsigned.contains(['.', 'e']) => whole_float(unsigned)?,
        _ if unsigned.starts_with('0') => u64::from_str_radix(unsigned, 8).ok()?,
        _ => unsigned.parse().ok()?,
    };
    Some(sign * i64::try_from(magnitude).unwrap_or(i64::MAX))
}

/// Bytes, bare or with a unit: `8GB` is decimal, and `8GiB` binary.
pub(super) fn parse_size(text: &str) -> Option<i64> {
    parse_integer(text).or_else(|| {
        let has_unit = text.ends_with(|c: char| c.is_ascii_alphabetic());
        let bytes = text.parse::<bytesize::ByteSize>().ok().filter(|_| has_unit)?.as_u64();
        // Zero means the default, or no limit.
        let is_rounded_away = bytes == 0 && text.contains(|c| matches!(c, '1'..='9'));
        bytes.try_into().ok().filter(|_| !is_rounded_away)
    })
}

fn whole_float(text: &str) -> Option<u64> {
    // "10.000" is ten thousand in much of the world.
    let may_be_grouped = text.ends_with(".000");
    let number: f64 = text.parse().ok()?;
    (number.fract() == 0.0 && number <= u64::MAX as f64 && !may_be_grouped).then_some(number as u64)
}

/// `300ms`, `1.5h`, `2h45m`, `7d` or `0`. Negative ones mean nothing to any flag, and are refused.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeral(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeral).unwrap_or(tail.len()));
        nanos = nanos.checked_add(scale(number, nanos_in(unit)?)?)?;
        rest = tail;
        if rest.is_empty() {
            return Some(Duration::from_nanos(nanos as u64));
        }
    }
}

fn nanos_in(unit: &str) -> Option<i64> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        "d" => 86_400_000_000_000,
        _ => return None,
    })
}

/// Multiplies a decimal number by `unit` without the rounding of floating point.
fn scale(number: &str, unit: i64) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(15)];
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    (digits.checked_mul(unit.into())? / 10i128.pow(fraction.len() as u32)).try_into().ok()
}
