//! `--client-limits-file`. Any fault refuses the whole file, since a limit that was skipped would
//! look as if it were in force.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;

use super::error::{ConfigError, refuse};
use super::flag::{did_you_mean, nearest};
use super::scalar::{parse_bool, parse_integer, parse_size};
use super::yaml::{Entry, Node};
use super::yaml_file::{self, scalar};
use crate::service::shares::{ClientLimits, Limit, LimitTable, MAX_NAME_BYTES};

const LOG_ONLY: &str = "log-only";
const CLIENTS: &str = "clients";
const OTHERS: &str = "everyone-else";

pub(crate) fn read(path: &Path) -> Result<LimitTable, ConfigError> {
    parse(&yaml_file::read("--client-limits-file", path)?, &path.display().to_string())
}

pub(super) fn parse(bytes: &[u8], file_name: &str) -> Result<LimitTable, ConfigError> {
    let (top, file) = (yaml_file::parse(bytes, file_name)?.unwrap_or_default(), File(file_name));
    file.check_keys(&top, &[LOG_ONLY, CLIENTS, OTHERS])?;
    let log_only = file.log_only(&top)?.unwrap_or(false);
    let mut table = LimitTable::default();
    if let Some(others) = find(&top, OTHERS) {
        table.others = file.limits(others, log_only)?;
    }
    for client in find(&top, CLIENTS).map(|it| file.section(it)).transpose()?.unwrap_or_default() {
        if table.named.insert(file.name(client)?, file.limits(client, log_only)?).is_some() {
            return file.refuse(client, "is there twice; keep one");
        }
    }
    Ok(table)
}

fn find<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| &*entry.key == key)
}

/// A network, a pattern, a list, or an address with a port.
fn is_several_addresses(name: &str) -> bool {
    let first = name.split([',', ' ', '/', '-']).next().unwrap_or_default().replace('*', "0");
    first.parse::<IpAddr>().is_ok() || first.parse::<std::net::SocketAddr>().is_ok()
}

struct File<'a>(&'a str);

impl File<'_> {
    fn refuse<T>(&self, entry: &Entry, fault: &str) -> Result<T, ConfigError> {
        refuse!("{}, line {}: {:?} {fault}", self.0, entry.line, entry.key)
    }

    fn section<'e>(&self, entry: &'e Entry) -> Result<&'e [Entry], ConfigError> {
        match &entry.value {
            Node::Empty => Ok(&[]),
            Node::Map(entries) => Ok(entries),
            _ => self.refuse(entry, "must hold indented `name: value` lines"),
        }
    }

    fn check_keys(&self, entries: &[Entry], known: &[&str]) -> Result<(), ConfigError> {
        let mut seen = HashSet::new();
        for entry in entries {
            if !known.contains(&&*entry.key) {
                let (hint, known) = (did_you_mean(nearest(&entry.key, known)), known.join(", "));
                return self.refuse(entry, &format!("is none of {known}{hint}"));
            }
            if !seen.insert(&entry.key) {
                return self.refuse(entry, "is there twice; keep one");
            }
        }
        Ok(())
    }

    fn name(&self, client: &Entry) -> Result<String, ConfigError> {
        let name = &*client.key;
        if name.contains(char::REPLACEMENT_CHARACTER) {
            self.refuse(client, "is not UTF-8 text; save the file as UTF-8")
        } else if name.len() > MAX_NAME_BYTES {
            self.refuse(
                client,
                &format!("is longer than {MAX_NAME_BYTES} bytes; give only its start"),
            )
        } else if name == OTHERS || name == "*" {
            self.refuse(client, &format!("names no client; write `{OTHERS}:` without indentation"))
        } else if let Ok(ip) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip.to_canonical().to_string())
        } else if is_several_addresses(name) {
            self.refuse(client, "names no client; give one IP address, without a port")
        } else if Limit::ALL.map(Limit::name).contains(&name) && scalar(&client.value).is_ok() {
            self.refuse(client, "must be indented under a client's name")
        } else {
            Ok(name.into())
        }
    }

    fn log_only(&self, entries: &[Entry]) -> Result<Option<bool>, ConfigError> {
        find(entries, LOG_ONLY).map(|it| self.value(it, parse_bool, "true or false")).transpose()
    }

    fn limits(&self, section: &Entry, log_only: bool) -> Result<ClientLimits, ConfigError> {
        let entries = self.section(section)?;
        self.check_keys(entries, &[&Limit::ALL.map(Limit::name)[..], &[LOG_ONLY]].concat())?;
        let mut limits = ClientLimits {
            log_only: self.log_only(entries)?.unwrap_or(log_only),
            ..Default::default()
        };
        for limit in Limit::ALL {
            let Some(entry) = find(entries, limit.name()) else { continue };
            let (parse, wanted): (fn(&str) -> _, _) = match limit {
                Limit::ByteRate => (parse_size, "a number of bytes, such as 10MiB"),
                _ => (parse_integer, "a whole number, such as 500"),
            };
            // Flags read 010 as 8, as etcd's do. Nobody means that here.
            let count = |text: &str| text.parse().ok().or_else(|| u64::try_from(parse(text)?).ok());
            limits.most[limit as usize] = Some(self.value(entry, count, wanted)?);
        }
        Ok(limits)
    }

    fn value<T>(
        &self,
        entry: &Entry,
        parse: impl Fn(&str) -> Option<T>,
        wanted: &str,
    ) -> Result<T, ConfigError> {
        match scalar(&entry.value).map(|text| (text, parse(text))) {
            Ok((_, Some(value))) => Ok(value),
            Ok((text, None)) => self.refuse(entry, &format!("must be {wanted}, not {text:?}")),
            Err(fault) => self.refuse(entry, fault),
        }
    }
}
