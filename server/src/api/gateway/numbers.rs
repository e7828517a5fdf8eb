//! Whole numbers that are written as decimals inside a string, such as `"1e1"` or `"10.0"`.
//! Protobuf's JSON allows them, and the parser does not take them.

use prost_reflect::{Kind, MessageDescriptor};
use serde_json::Value;

/// No 64-bit number has more.
const MAX_DIGITS: usize = 20;

/// Rewrites them with digits alone. True if there was any.
pub(super) fn spell_out(message: &mut Value, kind: &MessageDescriptor) -> bool {
    let mut has_changed = false;
    for (name, value) in message.as_object_mut().into_iter().flatten() {
        let field = kind.get_field_by_name(name).or_else(|| kind.get_field_by_json_name(name));
        let Some(kind) = field.map(|field| field.kind()) else { continue };
        let items = match value {
            Value::Array(items) => &mut items[..],
            single => std::slice::from_mut(single),
        };
        for item in items {
            match (&kind, item) {
                (Kind::Message(inner), item) => has_changed |= spell_out(item, inner),
                (Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64, Value::String(text)) => {
                    if let Some(plain) = digits_of(text).filter(|plain| plain != text) {
                        (*text, has_changed) = (plain, true);
                    }
                }
                _ => {}
            }
        }
    }
    has_changed
}

/// By moving the point, since a float would round a large revision or lease ID.
fn digits_of(text: &str) -> Option<String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let (digits, exponent) = (format!("{whole}{fraction}"), exponent.parse::<i32>().ok()?);
    let leading = digits.trim_end_matches('0');
    if leading.is_empty() {
        return Some("0".into());
    }
    let zeros = i64::from(exponent) + whole.len() as i64 - leading.len() as i64;
    let zeros = usize::try_from(zeros).ok().filter(|zeros| *zeros < MAX_DIGITS)?;
    Some(format!("{sign}{}{}", leading.trim_start_matches('0'), "0".repeat(zeros)))
}

#[cfg(test)]
mod tests {
    use super::digits_of;

    #[test]
    fn only_whole_numbers_are_spelled_out_and_exactly() {
        for (text, plain) in [
            ("1e1", "10"),
            ("-1.50E+2", "-150"),
            ("100e-2", "1"),
            ("0.0e9", "0"),
            ("0.25e2", "25"),
            ("9.223372036854775807e18", "9223372036854775807"),
        ] {
            assert_eq!(digits_of(text).as_deref(), Some(plain), "{text}");
        }
        for text in ["1.5", "1e-1", "1e", "e1", "1.e1", "1e999999999", "", "-", "0x10", " 1"] {
            assert_eq!(digits_of(text), None, "{text}");
        }
    }
}
