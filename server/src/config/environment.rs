//! Flags as environment variables: `--data-dir` is `ETCD_DATA_DIR`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::error::{ConfigError, refuse};
use super::flag::{Flag, did_you_mean, nearest};
use super::values::Values;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

pub(crate) fn variable_name(prefix: &str, flag_name: &str) -> String {
    format!("{prefix}_{}", flag_name.to_uppercase().replace('-', "_"))
}

/// The variables that start with the prefix and are not empty.
pub(super) fn with_prefix<'a>(
    environment: &'a Environment,
    prefix: &str,
) -> impl Iterator<Item = (&'a str, &'a OsString)> + use<'a> {
    let prefix = format!("{prefix}_");
    let named = environment.iter().filter_map(|(name, value)| Some((name.to_str()?, value)));
    named.filter(move |(name, value)| name.starts_with(&prefix) && !value.is_empty())
}

impl Values {
    /// The flag wins over the variable.
    pub(crate) fn default_to_variable(
        &mut self,
        name: &str,
        variable: &str,
        environment: &Environment,
    ) -> Result<(), ConfigError> {
        let text = environment
            .get(std::ffi::OsStr::new(variable))
            .and_then(|it| it.to_str())
            .filter(|it| !it.is_empty());
        match self.command.flag(name).zip(text).filter(|_| !self.is_given(name)) {
            Some((flag, text)) => self.set(flag, text, variable.into()),
            None => Ok(()),
        }
    }

    /// Adds the variables that start with `prefix`. One that competes with a flag is an error.
    pub(crate) fn read_environment(
        &mut self,
        prefix: &str,
        environment: &Environment,
    ) -> Result<(), ConfigError> {
        // ETCD_VERSION is what install scripts and images call the release they want.
        let flags = self.command.flags().filter(|flag| flag.name != "version");
        let named =
            |flag: &'static Flag| flag.names().map(move |n| (variable_name(prefix, n), flag));
        let known: BTreeMap<String, &Flag> = flags.flat_map(named).collect();
        for (variable, value) in with_prefix(environment, prefix) {
            let Some(flag) = known.get(variable) else {
                let hint = did_you_mean(nearest_variable(variable, prefix, known.keys()));
                self.warn(format!("ignoring the unknown environment variable {variable}{hint}"));
                continue;
            };
            if self.is_given(flag.name) {
                let rival = self.origin(flag.name);
                refuse!("the environment variable {variable} conflicts with {rival}; remove one");
            }
            let Some(text) = value.to_str() else { refuse!("{variable} is not UTF-8 text") };
            self.set(flag, text, variable.into())?;
        }
        Ok(())
    }
}

/// Compares what follows the prefix, which all of them share.
fn nearest_variable<'a>(
    typed: &str,
    prefix: &str,
    known: impl Iterator<Item = &'a String>,
) -> Option<String> {
    let skip = prefix.len() + 1;
    nearest(&typed[skip..], known.map(|name| &name[skip..])).map(|tail| format!("{prefix}_{tail}"))
}
