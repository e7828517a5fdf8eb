//! `quorate console`: serves the page of `crate::console`, and answers its questions.

mod answers;
mod history;
mod insights;
mod keys;
mod reader;
mod spelling;
mod undo_command;

use std::process::ExitCode;

use super::survey::{CONNECTION, Operator};
use super::{no_operands, print, remote, say};
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind};
use crate::console::{Console, loopback_address};
use crate::net::BoxError;
use crate::process::StopSignals;
use answers::ClusterAnswers;
use reader::Reader;

#[rustfmt::skip]
const PAGE: Group = Group {
    title: "Page",
    flags: &[
        Flag::new("listen", Kind::Text, "127.0.0.1:0", "Where to serve it, on loopback. Port 0 is any free port."),
    ],
};

pub(super) static COMMAND: Command = Command {
    name: "console",
    operands: "",
    summary: "Serve a read-only web page of a quorate or etcd cluster: its health, traffic, space, \
        keys and their history. It prints the page's URL, and runs until it is interrupted. \
        ETCDCTL_* variables work for the connection.",
    examples: &[
        ("On this host", "quorate console --endpoints 10.0.0.1:2379"),
        (
            "Through an SSH tunnel",
            "ssh -L 8080:127.0.0.1:8080 admin-host quorate console --listen 127.0.0.1:8080",
        ),
    ],
    groups: &[PAGE, CONNECTION, remote::SECURITY],
};

pub(super) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    arguments.values.read_environment("ETCDCTL", environment)?;
    let values = &arguments.values;
    let address = loopback_address(&values.text("listen"))
        .map_err(|reason| ConfigError::Usage(format!("{}: {reason}", values.origin("listen"))))?;
    remote::block_on(async {
        let console = Console::bind(address).await.map_err(|cause| {
            format!("cannot listen on {address}: {cause}; choose another port with --listen")
        })?;
        let reader = Reader::new(Operator::new(values)?);
        // A wrong endpoint or password is best learned here, where it can be retyped.
        reader.survey().await?;
        let (answers, mut signals) = (ClusterAnswers::new(reader), StopSignals::new()?);
        print(&format!("{}\n", console.url()?))?;
        say("Open that URL, and keep it to yourself: it reads as you. Ctrl-C ends the console.");
        tokio::select! {
            never = console.serve(&answers) => match never {},
            _ = signals.next() => Ok(ExitCode::SUCCESS),
        }
    })
}
