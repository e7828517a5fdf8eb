//! The command line: the server, unless the first words name a subcommand.

mod audit;
mod backup;
mod completions;
mod console;
mod display;
mod doctor;
mod endpoint;
mod forwarding;
mod inspect;
mod metrics_page;
mod migrate;
mod new_member;
mod program;
mod remote;
mod report;
mod snapshot;
mod status;
mod stopped_member;
mod survey;
mod temporary;
mod top;
mod undo;

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use crate::config::{self, Arguments, Command, CommandLine, ConfigError, Environment, Request};
use crate::ending::Ending;
use crate::etcd_version::NEWEST;
use crate::logging;
use crate::net::BoxError;
use crate::server;

struct Subcommand {
    command: &'static Command,
    run: fn(Arguments, &Environment) -> Result<ExitCode, BoxError>,
}

static SUBCOMMANDS: &[Subcommand] = &[
    Subcommand { command: &status::COMMAND, run: status::run },
    Subcommand { command: &top::COMMAND, run: top::run },
    Subcommand { command: &audit::COMMAND, run: audit::run },
    Subcommand { command: &console::COMMAND, run: console::run },
    Subcommand { command: &snapshot::save::COMMAND, run: snapshot::save::run },
    Subcommand { command: &snapshot::status::COMMAND, run: snapshot::status::run },
    Subcommand { command: &snapshot::restore::COMMAND, run: snapshot::restore::run },
    Subcommand { command: &backup::list::COMMAND, run: backup::list::run },
    Subcommand { command: &backup::verify::COMMAND, run: backup::verify::run },
    Subcommand { command: &backup::restore::COMMAND, run: backup::restore::run },
    Subcommand { command: &backup::export::COMMAND, run: backup::export::run },
    Subcommand { command: &undo::COMMAND, run: undo::run },
    Subcommand { command: &migrate::check::COMMAND, run: migrate::check::run },
    Subcommand { command: &migrate::verify::COMMAND, run: migrate::verify::run },
    Subcommand { command: &migrate::raise::COMMAND, run: migrate::raise::run },
    Subcommand { command: &forwarding::GRPC_PROXY, run: forwarding::grpc_proxy },
    Subcommand { command: &forwarding::GATEWAY, run: forwarding::gateway },
    Subcommand { command: &doctor::COMMAND, run: doctor::run },
    Subcommand { command: &inspect::COMMAND, run: inspect::run },
    Subcommand { command: &completions::COMMAND, run: completions::run },
];

/// Exits with 2 for a command line that does not parse, and with 1 for any other failure.
pub fn main() -> ExitCode {
    logging::abort_on_panic();
    let outcome = dispatch().unwrap_or_else(|error| {
        logging::fatal(&error);
        let is_usage = matches!(error.downcast_ref(), Some(ConfigError::Usage(_)));
        ExitCode::from(if is_usage { 2 } else { 1 })
    });
    logging::flush();
    outcome
}

fn dispatch() -> Result<ExitCode, BoxError> {
    let as_text = |arg: std::ffi::OsString| {
        arg.into_string().map_err(|arg| ConfigError::Usage(format!("{arg:?} is not UTF-8 text")))
    };
    let args = std::env::args_os().skip(1).map(as_text).collect::<Result<Vec<_>, _>>()?;
    let (command, arguments) = match command_line().parse(&args)? {
        Request::Help(text) => return print(&text),
        Request::Run(command, arguments) => (command, arguments),
    };
    let environment = std::env::vars_os().collect();
    match SUBCOMMANDS.iter().find(|subcommand| subcommand.command.name == command.name) {
        Some(subcommand) => (subcommand.run)(arguments, &environment),
        None => serve(arguments, &environment),
    }
}

fn command_line() -> CommandLine {
    CommandLine(SUBCOMMANDS.iter().map(|subcommand| subcommand.command).collect())
}

fn serve(arguments: Arguments, environment: &Environment) -> Result<ExitCode, BoxError> {
    if arguments.values.bool("version") {
        let version = env!("CARGO_PKG_VERSION");
        let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
        // Some tools read only the first line.
        return print(&format!(
            "etcd Version: {NEWEST}\nquorate Version: {version}\nOS/Arch: {os}/{arch}\n"
        ));
    }
    let (config, notices) = config::load(arguments, environment)?;
    logging::start(&config.log)?;
    notices.iter().for_each(config::Notice::log);
    match server::run(config)? {
        Ending::Stopped => Ok(ExitCode::SUCCESS),
        Ending::Rejoin => {
            let Err(error) = start_afresh();
            Err(format!("this member has lost entries; start it again to rejoin: {error}").into())
        }
    }
}

/// Replaces this process with a new run, so that nothing of the old member lives on.
fn start_afresh() -> io::Result<Infallible> {
    let mut args = std::env::args_os();
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.arg0(args.next().unwrap_or_default()).args(args);
    logging::flush();
    Err(command.exec())
}

/// The one file or directory that `command` takes.
fn sole_path<'a>(arguments: &'a Arguments, command: &Command) -> Result<&'a Path, ConfigError> {
    match &arguments.operands[..] {
        [path] if !path.is_empty() => Ok(Path::new(path)),
        _ => Err(ConfigError::Usage(format!("{} takes one {}", command.name, command.operands))),
    }
}

fn no_operands(arguments: &Arguments, command: &Command) -> Result<(), ConfigError> {
    let Some(first) = arguments.operands.first() else { return Ok(()) };
    // It is not repeated, since it may be a key.
    let hint = if first == "ago" { "; put a time in quotes, as in \"10m ago\"" } else { "" };
    Err(ConfigError::Usage(format!("{} takes only flags{hint}", command.name)))
}

/// A line for the operator that is not part of the command's output.
fn say(line: &str) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Unlike `print!`, it takes a reader that has gone, such as `head`, calmly.
fn print(text: &str) -> Result<ExitCode, BoxError> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
