//! Turns the spellings of Go's `flag` package into clap's.

use super::flag::{Command, Kind};

/// Gives each flag two dashes, and joins it to its value, which may itself start with a dash.
pub(super) fn respell(command: &Command, args: &[String]) -> Vec<String> {
    let takes_value = |name| command.flag(name).is_some_and(|flag| flag.kind != Kind::Bool);
    // Taking the next flag as the value would drop that flag without a word.
    let is_value = |arg: &&String| {
        arg.strip_prefix("--").is_none_or(|flag| command.flag(name_of(flag)).is_none())
    };
    let (mut args, mut respelt) = (args.iter().peekable(), Vec::new());
    while let Some(arg) = args.next_if(|arg| *arg != "--") {
        respelt.push(match arg.strip_prefix("--").or(arg.strip_prefix('-')) {
            None | Some("") => arg.clone(),
            Some(flag) if matches!(name_of(flag), "h" | "help") => "--help".into(),
            Some(flag) => match args.next_if(|next| takes_value(flag) && is_value(next)) {
                Some(value) => format!("--{flag}={value}"),
                None => format!("--{flag}"),
            },
        });
    }
    respelt.extend(args.cloned());
    respelt
}

fn name_of(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name)
}
