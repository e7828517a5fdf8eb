//! A command line, in the spellings of Go's `flag` package. Flags may also follow operands.

use super::error::ConfigError;
use super::flag::{Command, Kind, did_you_mean};
use super::values::Values;

pub(crate) struct Arguments {
    pub values: Values,
    pub operands: Vec<String>,
    /// `--help` was met, and whatever followed it is unread.
    pub wants_help: bool,
}

impl Command {
    pub(crate) fn parse(&'static self, args: &[String]) -> Result<Arguments, ConfigError> {
        let mut parsed =
            Arguments { values: Values::new(self), operands: Vec::new(), wants_help: false };
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            if arg == "--" {
                parsed.operands.extend(args.cloned());
                break;
            }
            let Some((name, attached)) = split_flag(arg) else {
                parsed.operands.push(arg.clone());
                continue;
            };
            if name == "help" || name == "h" {
                parsed.wants_help = true;
                break;
            }
            let flag = self.flag(name).ok_or_else(|| self.unknown_flag(name))?;
            let text = match attached {
                Some(text) => text,
                None if flag.kind == Kind::Bool => "true",
                // Taking the next flag as the value would drop that flag without a word.
                None => match args.next() {
                    Some(next) if !self.is_long_flag(next) => next,
                    _ => return Err(ConfigError::Usage(format!("--{name} needs a value"))),
                },
            };
            let set = parsed.values.set(flag, text, format!("--{name}"));
            set.map_err(|error| ConfigError::Usage(error.to_string()))?;
        }
        Ok(parsed)
    }

    fn is_long_flag(&self, arg: &str) -> bool {
        arg.starts_with("--") && split_flag(arg).is_some_and(|(name, _)| self.flag(name).is_some())
    }

    fn unknown_flag(&self, name: &str) -> ConfigError {
        // What follows a space is a value, and may be a secret.
        if let Some((name, _)) = name.split_once(char::is_whitespace) {
            return ConfigError::Usage(format!(
                "--{name} and its value are in one argument; write --{name}=VALUE"
            ));
        }
        let hint = did_you_mean(self.nearest_flag(name).map(|name| format!("--{name}")));
        let hint = if hint.is_empty() { "; --help lists the flags".into() } else { hint };
        ConfigError::Usage(format!("unknown flag --{name}{hint}"))
    }
}

/// The name, and the value after `=`; `None` if the argument is an operand.
fn split_flag(arg: &str) -> Option<(&str, Option<&str>)> {
    let body = arg.strip_prefix("--").or(arg.strip_prefix('-')).filter(|body| !body.is_empty())?;
    Some(body.split_once('=').map_or((body, None), |(name, value)| (name, Some(value))))
}
