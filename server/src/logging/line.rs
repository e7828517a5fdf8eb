//! One log line, as JSON or as text.

use std::borrow::Cow;
use std::fmt::{Debug, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::members;
use super::settings::LogFormat;

/// Longer messages and fields are cut, since they may hold a client's text.
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Debug,
    Info,
    Warn,
    Error,
    Fatal,
}

impl Severity {
    fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
            Self::Fatal => "fatal",
        }
    }
}

pub(super) struct Line {
    pub severity: Severity,
    pub time: Timestamp,
    caller: String,
    message: String,
    fields: Vec<(String, Value)>,
}

impl Line {
    pub(super) fn new(severity: Severity, file: &str, line: u32, message: String) -> Self {
        let start = file.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
        let caller = format!("{}:{line}", &file[start..]);
        Self { severity, time: Timestamp::now(), caller, message: cut(message), fields: Vec::new() }
    }

    pub(super) fn from_event(event: &Event<'_>) -> Self {
        let metadata = event.metadata();
        let severity = match *metadata.level() {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warn,
            Level::INFO => Severity::Info,
            _ => Severity::Debug,
        };
        let (file, number) = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
        let mut line = Self::new(severity, file, number, String::new());
        event.record(&mut line);
        line
    }

    /// Field names are spelt with dashes, as etcd's are.
    pub(super) fn add(&mut self, name: &str, value: Value) {
        match value {
            Value::String(text) if name == "message" => self.message = cut(text),
            Value::String(text) => {
                let member = members::name_in(name, &text);
                self.fields.push((name.replace('_', "-"), cut(text).into()));
                self.fields.extend(member.map(|it| (format!("{name}-name"), cut(it).into())));
            }
            other => self.fields.push((name.replace('_', "-"), other)),
        }
    }

    /// Exactly one line, with its newline.
    pub(super) fn render(&self, format: LogFormat) -> String {
        let (level, time) = (self.severity.name(), self.time);
        let mut out = String::with_capacity(256);
        match format {
            LogFormat::Json => {
                let (caller, message) = (Value::from(&*self.caller), Value::from(&*self.message));
                let _ = write!(out, r#"{{"level":"{level}","ts":"{time:.6}","#);
                let _ = write!(out, r#""caller":{caller},"msg":{message}"#);
                for (name, value) in &self.fields {
                    let _ = write!(out, ",{}:{value}", Value::from(&**name));
                }
                out.push('}');
            }
            LogFormat::Console => out += &format!("{time:.3} {level:5} {}", self.text()),
        }
        out + "\n"
    }

    /// The message and the fields, for people.
    pub(super) fn text(&self) -> String {
        let mut out = escape_controls(&self.message).into_owned();
        for (name, value) in &self.fields {
            let _ = match value {
                Value::String(text) if is_one_word(text) => write!(out, " {name}={text}"),
                Value::String(text) => write!(out, " {name}={text:?}"),
                other => write!(out, " {name}={other}"),
            };
        }
        out
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value.into());
    }
}

fn cut(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push('…');
    }
    text
}

fn is_one_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"')
}

/// Keeps text from starting a new line, reordering one or steering a terminal.
pub(crate) fn escape_controls(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}
