//! The attributes of spans, each of a bounded size.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};

const MOST_TEXT_BYTES: usize = 256;

/// Keys are bytes, and a collector refuses a whole batch for one string that is not UTF-8.
pub(super) fn text(name: &str, text: impl AsRef<[u8]>) -> KeyValue {
    let text = text.as_ref();
    let text = String::from_utf8_lossy(&text[..text.len().min(MOST_TEXT_BYTES)]);
    attribute(name, Value::StringValue(text.into()))
}

pub(super) fn number(name: &str, number: i64) -> KeyValue {
    attribute(name, Value::IntValue(number))
}

pub(super) fn truth(name: &str, is_true: bool) -> KeyValue {
    attribute(name, Value::BoolValue(is_true))
}

fn attribute(name: &str, value: Value) -> KeyValue {
    let value = Some(AnyValue { value: Some(value) });
    KeyValue { key: name.into(), value, ..KeyValue::default() }
}
