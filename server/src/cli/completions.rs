//! `quorate completions`: a shell's completion script, from the tables that the parser reads.

use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ValueHint};
use clap_complete::Shell;

use super::SUBCOMMANDS;
use super::help::first_sentence;
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Kind, SERVER, Treatment};
use crate::net::BoxError;

pub(super) static COMMAND: Command = Command {
    name: "completions",
    operands: "bash|zsh|fish|elvish|powershell",
    summary: "Print a shell's completion script.",
    examples: &[("For this bash session", "source <(quorate completions bash)")],
    groups: &[],
};

pub(super) fn run(arguments: Arguments, _: &Environment) -> Result<ExitCode, BoxError> {
    let shell = match &arguments.operands[..] {
        [name] => name.parse::<Shell>().ok(),
        _ => None,
    };
    let usage = || ConfigError::Usage(format!("name one shell: {}", COMMAND.operands));
    let mut script = Vec::new();
    clap_complete::generate(shell.ok_or_else(usage)?, &mut tree(), "quorate", &mut script);
    super::print(&String::from_utf8_lossy(&script))
}

fn tree() -> clap::Command {
    let commands = SUBCOMMANDS.iter().map(|subcommand| subcommand.command);
    commands.fold(describe("quorate", &SERVER), |root, command| {
        let Some((family, name)) = command.name.split_once(' ') else {
            return root.subcommand(describe(command.name, command));
        };
        let is_first = root.find_subcommand(family).is_none();
        let root = if is_first { root.subcommand(clap::Command::new(family)) } else { root };
        root.mut_subcommand(family, |family| family.subcommand(describe(name, command)))
    })
}

fn describe(name: &'static str, command: &Command) -> clap::Command {
    let flags = command.flags().filter(|flag| flag.treatment == Treatment::Used).map(describe_flag);
    let operand = (!command.operands.is_empty()).then(|| match command.operands.contains('|') {
        true => {
            Arg::new("operand").value_parser(PossibleValuesParser::new(command.operands.split('|')))
        }
        false => Arg::new("operand").value_hint(ValueHint::AnyPath),
    });
    clap::Command::new(name).about(first_sentence(command.summary)).args(flags).args(operand)
}

fn describe_flag(flag: &'static Flag) -> Arg {
    let arg = Arg::new(flag.name).long(flag.name).help(first_sentence(flag.help));
    match flag.kind {
        Kind::Bool => arg.action(ArgAction::SetTrue),
        Kind::Path => arg.value_hint(ValueHint::AnyPath),
        Kind::Choice(choices) => {
            let named = choices.iter().copied().filter(|choice| !choice.is_empty());
            arg.value_parser(PossibleValuesParser::new(named))
        }
        _ => arg.value_hint(ValueHint::Other),
    }
}
