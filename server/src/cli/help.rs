//! `--help`.

use super::SUBCOMMANDS;
use crate::config::{Command, Flag, Group, Kind, Treatment};

const WIDTH: usize = 100;

pub(super) fn render(command: &Command) -> String {
    let usage = ["quorate", command.name, "[flags]", command.operands];
    let usage: Vec<_> = usage.into_iter().filter(|word| !word.is_empty()).collect();
    let mut text = format!("{}\nUsage: {}\n", wrap(command.summary, 0), usage.join(" "));
    if command.name.is_empty() {
        text += "\nCommands (each takes --help):\n";
        for command in SUBCOMMANDS.iter().map(|subcommand| subcommand.command) {
            text += &format!("  {:18}{}\n", command.name, first_sentence(command.summary));
        }
    }
    if !command.examples.is_empty() {
        text += "\nExamples:\n";
    }
    for (purpose, line) in command.examples {
        text += &format!("  # {purpose}\n  {}\n", line.replace('\n', "\n  "));
    }
    text + &command.groups.iter().map(group).collect::<String>()
}

pub(super) fn first_sentence(text: &str) -> &str {
    text.split_inclusive(". ").next().unwrap_or(text).trim_end()
}

fn group(group: &Group) -> String {
    let entries: String = if group.flags.iter().all(|flag| flag.treatment == Treatment::Tuning) {
        wrap(&group.flags.iter().map(|flag| format!("--{} ", flag.name)).collect::<String>(), 2)
    } else {
        group.flags.iter().map(entry).collect()
    };
    format!("\n{}:\n{entries}", group.title)
}

fn entry(flag: &Flag) -> String {
    let letters = flag.aliases.iter().filter(|alias| alias.len() == 1);
    let letters: String = letters.map(|letter| format!("-{letter}, ")).collect();
    let heading = format!("  {letters}--{} {}", flag.name, placeholder(flag.kind));
    let default = if flag.default.is_empty() {
        String::new()
    } else {
        format!(" (default {})", flag.default)
    };
    format!("{}{default}\n{}", heading.trim_end(), wrap(flag.help, 6))
}

fn placeholder(kind: Kind) -> String {
    match kind {
        Kind::Bool => "",
        Kind::Number(..) => "N",
        Kind::Duration => "DURATION",
        Kind::Millis => "MILLISECONDS",
        Kind::Text | Kind::Secret => "TEXT",
        Kind::Path => "PATH",
        Kind::List => "LIST",
        Kind::Urls => "URLS",
        Kind::Choice(choices) => return choices.join("|").trim_start_matches('|').into(),
    }
    .into()
}

fn wrap(text: &str, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + 1 + word.len() <= WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("{:indent$}{word}", "")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
