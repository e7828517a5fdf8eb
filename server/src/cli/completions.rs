//! `quorate completions`: a shell's completion script, from the tree that parses.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::config::{Arguments, Command, ConfigError, Environment, Treatment};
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
    let mut tree = super::command_line().tree(|flag| flag.treatment == Treatment::Used);
    let mut script = Vec::new();
    clap_complete::generate(shell.ok_or_else(usage)?, &mut tree, "quorate", &mut script);
    super::print(&String::from_utf8_lossy(&script))
}
