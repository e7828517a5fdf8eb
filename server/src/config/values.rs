//! The values given for a command's flags, wherever they came from, checked against their kinds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::error::{ConfigError, Notice, refuse};
use super::flag::{Command, Flag, Kind};
use super::scalar::{parse_bool, parse_duration, parse_integer, parse_size};
use crate::net::Url;

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Bool(bool),
    Number(i64),
    Duration(Duration),
    Text(String),
    List(Vec<String>),
    Urls(Vec<Url>),
}

#[derive(Clone)]
struct Given {
    value: Value,
    /// How the user wrote it: `--name`, `ETCD_NAME` or `name in etcd.yml, line 3`.
    origin: String,
    is_repeated: bool,
}

/// The getters take a flag's main name, and panic if the command has no such flag of that kind.
#[derive(Clone)]
pub(crate) struct Values {
    pub(super) command: &'static Command,
    given: BTreeMap<&'static str, Given>,
    pub(super) notices: Vec<Notice>,
    pub(super) is_from_file: bool,
}

macro_rules! getter {
    ($name:ident, $variant:ident, $type:ty) => {
        pub(crate) fn $name(&self, name: &str) -> $type {
            match self.value(name) {
                Value::$variant(value) => value,
                _ => panic!("--{name} is not of the kind {}", stringify!($variant)),
            }
        }
    };
}

impl Values {
    pub(super) fn new(command: &'static Command) -> Self {
        Self { command, given: BTreeMap::new(), notices: Vec::new(), is_from_file: false }
    }

    getter!(bool, Bool, bool);
    getter!(number, Number, i64);
    getter!(duration, Duration, Duration);
    getter!(text, Text, String);
    getter!(list, List, Vec<String>);
    getter!(urls, Urls, Vec<Url>);

    /// For a number that cannot be negative.
    pub(crate) fn count(&self, name: &str) -> u64 {
        self.number(name).max(0) as u64
    }

    pub(crate) fn optional_text(&self, name: &str) -> Option<String> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// `None` for zero.
    pub(crate) fn optional_duration(&self, name: &str) -> Option<Duration> {
        Some(self.duration(name)).filter(|duration| !duration.is_zero())
    }

    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.optional_text(name).map(PathBuf::from)
    }

    pub(crate) fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(self.flag(name).name)
    }

    pub(crate) fn is_repeated(&self, name: &str) -> bool {
        self.given.get(name).is_some_and(|given| given.is_repeated)
    }

    pub(super) fn is_default(&self, name: &str) -> bool {
        self.value(name) == default_of(self.flag(name))
    }

    /// False, zero or empty.
    pub(super) fn is_zero(&self, name: &str) -> bool {
        self.value(name) == default_of(&Flag { default: "", ..*self.flag(name) })
    }

    /// The flag as the user wrote it, for a message.
    pub(crate) fn origin(&self, name: &str) -> String {
        self.given.get(name).map_or_else(|| format!("--{name}"), |given| given.origin.clone())
    }

    pub(super) fn given(&self) -> impl Iterator<Item = &'static Flag> {
        self.given.keys().map(|name| self.flag(name))
    }

    pub(super) fn warn(&mut self, message: String) {
        self.notices.push(Notice::Warning(message));
    }

    /// A list that is set again grows; any other value is replaced.
    pub(super) fn set(
        &mut self,
        flag: &'static Flag,
        text: &str,
        origin: String,
    ) -> Result<(), ConfigError> {
        let value = match parse(flag.kind, text) {
            Ok(value) => value,
            Err(reason) => refuse!("{origin}: {reason}"),
        };
        let is_repeated = self.given.contains_key(flag.name);
        let value = match (self.given.remove(flag.name).map(|earlier| earlier.value), value) {
            (Some(Value::List(old)), Value::List(new)) => Value::List(self.join(flag, old, new)),
            (Some(Value::Urls(old)), Value::Urls(new)) => Value::Urls(self.join(flag, old, new)),
            (_, value) => value,
        };
        self.given.insert(flag.name, Given { value, origin, is_repeated });
        Ok(())
    }

    /// What was given for one flag counts for another of its kind instead.
    pub(crate) fn move_value(&mut self, from: &str, to: &str) {
        let moved = self.given.remove(self.flag(from).name);
        self.given.extend(
            moved.map(|given| (self.command.flag(to).expect("the flag exists").name, given)),
        );
    }

    pub(super) fn unset(&mut self, name: &str) {
        self.given.remove(self.flag(name).name);
    }

    fn join<T: PartialEq>(&mut self, flag: &Flag, old: Vec<T>, new: Vec<T>) -> Vec<T> {
        // etcd joins repeated feature gates too, but keeps only the last of any other list.
        if flag.name != "feature-gates" && old.iter().any(|item| !new.contains(item)) {
            self.warn(format!("--{} is repeated; all of its values apply", flag.name));
        }
        without_repeats(old.into_iter().chain(new))
    }

    fn flag(&self, name: &str) -> &'static Flag {
        self.command.flag(name).unwrap_or_else(|| panic!("there is no flag --{name}"))
    }

    fn value(&self, name: &str) -> Value {
        self.given
            .get(name)
            .map_or_else(|| default_of(self.flag(name)), |given| given.value.clone())
    }
}

fn default_of(flag: &Flag) -> Value {
    match flag.kind {
        Kind::Choice(_) => Value::Text(flag.default.into()),
        Kind::Bool if flag.default.is_empty() => Value::Bool(false),
        Kind::Number(..) | Kind::Size(_) if flag.default.is_empty() => Value::Number(0),
        Kind::Duration | Kind::Millis if flag.default.is_empty() => Value::Duration(Duration::ZERO),
        kind => parse(kind, flag.default).expect("a flag's default is of its kind"),
    }
}

fn parse(kind: Kind, text: &str) -> Result<Value, String> {
    let word = text.trim();
    let not = |expected: &str| format!("{text:?} is not {expected}");
    let within = |number, least, most| match number {
        _ if number < least => Err(format!("{word} is too small; the least is {least}")),
        _ if number > most => Err(format!("{word} is too large; the most is {most}")),
        _ => Ok(Value::Number(number)),
    };
    match kind {
        Kind::Bool => parse_bool(word).map(Value::Bool).ok_or_else(|| not("true or false")),
        Kind::Number(least, most) => {
            within(parse_integer(word).ok_or_else(|| not("a whole number"))?, least, most)
        }
        Kind::Size(least) => {
            let size = parse_size(word).ok_or_else(|| not("a whole number or a size like 8GiB"));
            within(size?, least, i64::MAX)
        }
        Kind::Duration => parse_duration(word)
            .map(Value::Duration)
            .ok_or_else(|| not("a duration with a unit, such as 500ms, 30s or 1h10m")),
        Kind::Millis => parse_integer(word)
            .and_then(|millis| parse_duration(&format!("{millis}ms")))
            .or_else(|| parse_duration(word))
            .map(Value::Duration)
            .ok_or_else(|| not("a number of milliseconds")),
        Kind::Text | Kind::Secret | Kind::Path => Ok(Value::Text(text.into())),
        Kind::Choice(choices) => {
            let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(word));
            let named: Vec<_> = choices.iter().copied().filter(|name| !name.is_empty()).collect();
            let choice = choice.ok_or_else(|| not(&format!("one of {}", named.join(", "))))?;
            Ok(Value::Text(choice.to_string()))
        }
        Kind::List => Ok(Value::List(without_repeats(items(text).map(String::from)))),
        Kind::Urls => {
            let urls = items(text).map(parse_url).collect::<Result<Vec<_>, _>>()?;
            Ok(Value::Urls(without_repeats(urls)))
        }
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, String> {
    text.parse::<Url>().map_err(|error| error.to_string())
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Keeps the last of equal items, so that a later feature gate still overrides an earlier one.
fn without_repeats<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut unique = Vec::new();
    for item in items {
        unique.retain(|earlier| *earlier != item);
        unique.push(item);
    }
    unique
}
