//! The commands' tables as a clap tree, which parses a command line and prints its help.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, ValueHint};

use super::error::ConfigError;
use super::flag::{Command, Flag, Group, Kind, Treatment, did_you_mean, nearest};
use super::go_spelling::respell;
use super::table::SERVER;
use super::values::Values;

const PROGRAM: &str = "quorate";
const OPERANDS: &str = "OPERAND";

pub(crate) struct Arguments {
    pub values: Values,
    pub operands: Vec<String>,
}

pub(crate) enum Request {
    Run(&'static Command, Arguments),
    Help(String),
}

/// The server's flags, and these subcommands.
pub(crate) struct CommandLine(pub Vec<&'static Command>);

impl CommandLine {
    pub(crate) fn parse(&self, args: &[String]) -> Result<Request, ConfigError> {
        let args = match args.split_first() {
            Some((word, rest)) if word == "version" => [&["--version".into()], rest].concat(),
            Some((word, rest)) if word == "help" => [rest, &["--help".into()]].concat(),
            _ => self.with_name_first(args),
        };
        // Which arguments are values, and so keep their spelling, depends on the command.
        let command = self.named_by(&args);
        let respelt = respell(command.unwrap_or(&SERVER), &args);
        let is_family = args.first().is_some_and(|word| !self.family(word).is_empty());
        match (command, self.tree(|_| true).try_get_matches_from(&respelt)) {
            (_, Err(help))
                if help.kind() == ErrorKind::DisplayHelp && (command.is_some() || is_family) =>
            {
                Ok(Request::Help(help.to_string()))
            }
            (None, _) => Err(self.unknown_command(&args[0])),
            (Some(command), Err(error)) => Err(ConfigError::Usage(explain(&error, command))),
            (Some(command), Ok(matches)) => {
                Ok(Request::Run(command, arguments(command, &matches, &respelt)?))
            }
        }
    }

    /// With the flags that `includes` picks.
    pub(crate) fn tree(&self, includes: fn(&Flag) -> bool) -> clap::Command {
        let root = describe(PROGRAM, &SERVER, includes)
            .no_binary_name(true)
            .bin_name(PROGRAM)
            .max_term_width(100)
            .args_conflicts_with_subcommands(true);
        self.0.iter().fold(root, |root, command| {
            let Some((family, name)) = command.name.split_once(' ') else {
                return root.subcommand(describe(command.name, command, includes));
            };
            let root = match root.find_subcommand(family) {
                Some(_) => root,
                None => root
                    .subcommand(clap::Command::new(family).about(self.family(family).join(", "))),
            };
            root.mut_subcommand(family, |it| it.subcommand(describe(name, command, includes)))
        })
    }

    /// etcd's commands also take flags between their two words, as in `gateway --debug start`.
    fn with_name_first(&self, args: &[String]) -> Vec<String> {
        let mut args = args.to_vec();
        let second_word = self.0.iter().find_map(|command| {
            let (family, word) = command.name.split_once(' ')?;
            let takes_next = |arg: &String| {
                let flag = command.flag(arg.trim_start_matches('-'));
                flag.is_some_and(|flag| flag.kind != Kind::Bool)
            };
            let mut at = 1;
            while args.get(at)?.starts_with('-') {
                at += 1 + usize::from(takes_next(&args[at]));
            }
            (args[0] == family && args[at] == word).then_some(at)
        });
        if let Some(at) = second_word {
            args[1..=at].rotate_right(1);
        }
        args
    }

    fn named_by(&self, args: &[String]) -> Option<&'static Command> {
        if args.first().is_none_or(|arg| arg.starts_with('-')) {
            return Some(&SERVER);
        }
        self.0.iter().copied().find(|command| {
            let words = command.name.split(' ');
            words.clone().eq(args.iter().take(words.count()))
        })
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|command| command.name)
    }

    fn family(&self, word: &str) -> Vec<&'static str> {
        self.names().filter(|name| name.starts_with(&format!("{word} "))).collect()
    }

    fn unknown_command(&self, word: &str) -> ConfigError {
        ConfigError::Usage(match &self.family(word)[..] {
            [] => {
                let hint = did_you_mean(nearest(word, self.names()));
                format!("{word:?} is not a valid flag or command{hint}")
            }
            family => format!("choose one of: {}", family.join(", ")),
        })
    }
}

#[cfg(test)]
impl Command {
    /// Parses what follows this command's name.
    pub(crate) fn parse(&'static self, args: &[String]) -> Result<Arguments, ConfigError> {
        let words = self.name.split_whitespace().map(String::from);
        let subcommands = if self.name.is_empty() { vec![] } else { vec![self] };
        match CommandLine(subcommands).parse(&words.chain(args.to_vec()).collect::<Vec<_>>())? {
            Request::Run(_, arguments) => Ok(arguments),
            Request::Help(text) => Err(ConfigError::Usage(text)),
        }
    }
}

fn arguments(
    command: &'static Command,
    mut matches: &ArgMatches,
    args: &[String],
) -> Result<Arguments, ConfigError> {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let texts = |id| matches.get_many::<String>(id).into_iter().flatten();
    let mut values = Values::new(command);
    for flag in command.flags() {
        let is_typed = |name: &String| args.iter().any(|arg| arg.split('=').next() == Some(name));
        for text in texts(flag.name) {
            let origin = flag.names().map(|name| format!("--{name}")).find(is_typed);
            let set = values.set(flag, text, origin.unwrap_or_default());
            set.map_err(|error| ConfigError::Usage(error.to_string()))?;
        }
    }
    Ok(Arguments { values, operands: texts(OPERANDS).cloned().collect() })
}

/// One line for the log. clap's own text is several, and would repeat a secret.
fn explain(error: &clap::Error, command: &Command) -> String {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = argument.split(char::is_whitespace).next().unwrap_or_default();
    match error.kind() {
        ErrorKind::InvalidValue => format!("{flag} needs a value"),
        ErrorKind::UnknownArgument if flag != argument => {
            format!("{flag} and its value are in one argument; write {flag}=VALUE")
        }
        ErrorKind::UnknownArgument => match command.nearest_flag(flag.trim_start_matches('-')) {
            Some(name) => format!("unknown flag {flag}; did you mean --{name}?"),
            None => format!("unknown flag {flag}; --help lists the flags"),
        },
        kind => format!("{flag}: {kind}"),
    }
}

fn describe(name: &'static str, command: &Command, includes: fn(&Flag) -> bool) -> clap::Command {
    let flags = command.groups.iter().flat_map(|group| {
        let included = group.flags.iter().filter(move |flag| includes(flag));
        included.map(|flag| describe_flag(flag).help_heading(group.title))
    });
    // Each command counts its own operands, and says what they should be.
    let operands = Arg::new(OPERANDS).action(ArgAction::Append).hide(true);
    let operands = match command.operands {
        "" => operands.value_hint(ValueHint::Other),
        words if words.contains('|') => operands.value_parser(Offers(words.split('|').collect())),
        _ => operands.value_hint(ValueHint::AnyPath),
    };
    let usage = [PROGRAM, command.name, "[flags]", command.operands].join(" ");
    let examples = command.examples.iter();
    let examples: String = examples
        .map(|(purpose, line)| format!("\n  # {purpose}\n  {}", line.replace('\n', "\n  ")))
        .collect();
    let without_effect: String = command.groups.iter().filter_map(list_tuning).collect();
    let described = clap::Command::new(name)
        .about(first_sentence(command.summary))
        .override_usage(usage.split_whitespace().collect::<Vec<_>>().join(" "))
        .before_help(command.summary)
        // In the template, a command that is too long for the terminal is not wrapped.
        .help_template(format!(
            "{{before-help}}{{usage-heading}} {{usage}}\n\nExamples:{examples}\n\n\
             {{all-args}}{{after-help}}"
        ))
        .args(flags)
        .arg(operands);
    if without_effect.is_empty() { described } else { described.after_help(without_effect) }
}

fn list_tuning(group: &Group) -> Option<String> {
    let tuning = group.flags.iter().filter(|flag| flag.treatment == Treatment::Tuning);
    let names: Vec<_> = tuning.map(|flag| format!("--{}", flag.name)).collect();
    (!names.is_empty()).then(|| format!("{}:\n  {}\n", group.title, names.join(" ")))
}

fn describe_flag(flag: &'static Flag) -> Arg {
    let letter = flag.aliases.iter().find_map(|alias| alias.parse::<char>().ok());
    let help = match flag.default {
        "" => flag.help.to_owned(),
        default => format!("{}\n[default: {default}]", flag.help),
    };
    let arg = Arg::new(flag.name)
        .long(flag.name)
        .aliases(flag.aliases)
        .short(letter)
        .action(ArgAction::Append)
        .help(help)
        .next_line_help(true)
        .hide(flag.treatment == Treatment::Tuning)
        .value_hint(ValueHint::Other);
    match flag.kind {
        Kind::Bool => arg
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Kind::Number(..) => arg.value_name("N"),
        Kind::Size(_) => arg.value_name("SIZE"),
        Kind::Duration => arg.value_name("DURATION"),
        Kind::Millis => arg.value_name("MILLISECONDS"),
        Kind::Text | Kind::Secret => arg.value_name("TEXT"),
        Kind::Path => arg.value_name("PATH").value_hint(ValueHint::AnyPath),
        Kind::List => arg.value_name("LIST"),
        Kind::Urls => arg.value_name("URLS"),
        Kind::Choice(choices) => arg.value_name("CHOICE").value_parser(Offers(choices.to_vec())),
    }
}

fn first_sentence(text: &str) -> &str {
    text.split_inclusive(". ").next().unwrap_or(text).trim_end()
}

/// Shows these words in help and completions, but takes any: `Values` judges a flag, a variable
/// and a file's key by one rule.
#[derive(Clone)]
struct Offers(Vec<&'static str>);

impl TypedValueParser for Offers {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().filter(|word| !word.is_empty()).map(PossibleValue::new)))
    }
}
