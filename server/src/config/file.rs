//! `--config-file`: YAML or JSON whose keys are flag names, or etcd's nested forms of them.

use std::path::Path;

use super::error::{ConfigError, refuse};
use super::flag::{Flag, Kind, did_you_mean, nearest};
use super::scalar::{parse_bool, parse_integer};
use super::table::SERVER;
use super::values::Values;
use super::yaml::{Entry, Node};
use super::yaml_file::{self, scalar};

/// A section of the file, and the flag that each of its keys stands for.
type Section = (&'static str, &'static [(&'static str, &'static str)]);

const SECTIONS: &[Section] = &[
    (
        "client-transport-security",
        &[
            ("cert-file", "cert-file"),
            ("key-file", "key-file"),
            ("client-cert-file", "client-cert-file"),
            ("client-key-file", "client-key-file"),
            ("client-cert-auth", "client-cert-auth"),
            ("trusted-ca-file", "trusted-ca-file"),
            ("crl-file", "client-crl-file"),
            ("auto-tls", "auto-tls"),
            ("allowed-cn", "client-cert-allowed-cn"),
            ("allowed-hostname", "client-cert-allowed-hostname"),
        ],
    ),
    (
        "peer-transport-security",
        &[
            ("cert-file", "peer-cert-file"),
            ("key-file", "peer-key-file"),
            ("client-cert-file", "peer-client-cert-file"),
            ("client-key-file", "peer-client-key-file"),
            ("client-cert-auth", "peer-client-cert-auth"),
            ("trusted-ca-file", "peer-trusted-ca-file"),
            ("crl-file", "peer-crl-file"),
            ("auto-tls", "peer-auto-tls"),
            ("allowed-cn", "peer-cert-allowed-cn"),
            ("allowed-hostname", "peer-cert-allowed-hostname"),
            ("skip-client-san-verification", "peer-skip-client-san-verification"),
        ],
    ),
    (
        "socket-options",
        &[("reuse-port", "socket-reuse-port"), ("reuse-address", "socket-reuse-address")],
    ),
    ("discovery-config", &[("token", "discovery-token")]),
    (
        "discovery-config.client",
        &[
            ("endpoints", "discovery-endpoints"),
            ("dial-timeout", "discovery-dial-timeout"),
            ("request-timeout", "discovery-request-timeout"),
            ("keepalive-time", "discovery-keepalive-time"),
            ("keepalive-timeout", "discovery-keepalive-timeout"),
        ],
    ),
    (
        "discovery-config.client.secure",
        &[
            ("cert", "discovery-cert"),
            ("key", "discovery-key"),
            ("cacert", "discovery-cacert"),
            ("insecure-transport", "discovery-insecure-transport"),
            ("insecure-skip-tls-verify", "discovery-insecure-skip-tls-verify"),
        ],
    ),
    (
        "discovery-config.client.auth",
        &[("username", "discovery-user"), ("password", "discovery-password")],
    ),
];

pub(super) fn read(path: &Path) -> Result<Values, ConfigError> {
    parse(&yaml_file::read("--config-file", path)?, &path.display().to_string())
}

pub(super) fn parse(bytes: &[u8], file_name: &str) -> Result<Values, ConfigError> {
    let mut file = File { values: Values::new(&SERVER), name: file_name };
    file.values.is_from_file = true;
    match yaml_file::parse(bytes, file_name)? {
        None => file.values.warn(format!("{file_name} is empty; using every default")),
        Some(entries) => file.read_section("", &entries)?,
    }
    Ok(file.values)
}

struct File<'a> {
    values: Values,
    name: &'a str,
}

impl File<'_> {
    fn read_section(&mut self, section: &str, entries: &[Entry]) -> Result<(), ConfigError> {
        for Entry { key, line, value } in entries {
            // Keys match whatever their case, as they do in etcd.
            let lowercase = key.to_lowercase();
            let path =
                if section.is_empty() { lowercase } else { format!("{section}.{lowercase}") };
            let origin = format!("{path} ({}, line {line})", self.name);
            if SECTIONS.iter().any(|(name, _)| *name == path) {
                match value {
                    Node::Empty => {}
                    Node::Map(entries) => self.read_section(&path, entries)?,
                    _ => refuse!("{origin} must hold indented `name: value` lines"),
                }
            } else if let Some((_, flag)) = known_keys().find(|(known, _)| *known == path) {
                self.read_value(flag, value, origin)?;
            } else {
                let sections = SECTIONS.iter().map(|(name, _)| name.to_string());
                let candidates = known_keys().map(|(path, _)| path).chain(sections);
                let tails = candidates.filter_map(|path| match section {
                    "" => Some(path),
                    _ => Some(path.strip_prefix(section)?.strip_prefix('.')?.to_owned()),
                });
                let hint = did_you_mean(nearest(key, tails));
                self.values.warn(format!("ignoring the unknown key {origin}{hint}"));
            }
        }
        Ok(())
    }

    fn read_value(
        &mut self,
        flag: &'static Flag,
        node: &Node,
        origin: String,
    ) -> Result<(), ConfigError> {
        let text = match text_of(flag, node) {
            Ok(text) if text.is_empty() => return Ok(()),
            Ok(text) => text,
            Err(reason) => refuse!("{origin} {reason}"),
        };
        if self.values.is_given(flag.name) {
            self.values.warn(format!("{origin} overrides {}", self.values.origin(flag.name)));
            self.values.unset(flag.name);
        }
        self.values.set(flag, &text, origin)
    }
}

/// Every key that sets a flag, as a dotted path.
fn known_keys() -> impl Iterator<Item = (String, &'static Flag)> {
    let settable = SERVER.flags().filter(|flag| !["config-file", "version"].contains(&flag.name));
    let flat = settable.flat_map(|flag| flag.names().map(move |name| (name.to_owned(), flag)));
    let nested = SECTIONS.iter().flat_map(|(section, keys)| {
        keys.iter().map(move |(key, flag)| {
            (format!("{section}.{key}"), SERVER.flag(flag).expect("sections name flags"))
        })
    });
    flat.chain(nested)
}

/// The value as it would be typed on the command line.
fn text_of(flag: &Flag, node: &Node) -> Result<String, &'static str> {
    let takes_pairs = ["initial-cluster", "feature-gates"].contains(&flag.name);
    let takes_several = takes_pairs || matches!(flag.kind, Kind::List | Kind::Urls);
    match node {
        Node::List(items) if takes_several => {
            let items = items.iter().filter(|item| !matches!(item, Node::Empty)).map(scalar);
            Ok(items.collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Node::Map(entries) if takes_pairs => {
            let pair = |entry: &Entry| scalar(&entry.value).map(|v| format!("{}={v}", entry.key));
            Ok(entries.iter().map(pair).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => {
            let text = scalar(node)?;
            Ok(match (flag.kind, parse_integer(text), parse_bool(text)) {
                (Kind::Duration, Some(nanos), _) => format!("{nanos}ns"),
                // Tools that follow YAML 1.1 rewrite a bare `on` as `true`.
                (Kind::Choice(choices), _, Some(on)) if choices.contains(&"on") => {
                    if on { "on" } else { "off" }.into()
                }
                _ => text.into(),
            })
        }
    }
}
