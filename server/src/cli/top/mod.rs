//! `quorate top`: who is hammering the cluster?

mod etcd;
mod live;
mod sample;
mod text;

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

pub(super) use self::sample::{Measure, Sample};
use super::display::{WRITE_OUT, report};
use super::survey::{CONNECTION, Operator};
use super::{no_operands, remote};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind};
use crate::net::BoxError;

#[rustfmt::skip]
const OUTPUT: Group = Group {
    title: "Output",
    flags: &[
        Flag::new("sort", Kind::Choice(&["requests", "bytes", "time"]), "requests", "What to rank by. On a terminal, the keys r, b and t change it."),
        Flag::new("top", Kind::Number(1, 100), "10", "How many to list of each kind."),
        Flag::new("once", Kind::Bool, "", "Print one sample, even on a terminal."),
        WRITE_OUT,
    ],
};

pub(super) static COMMAND: Command = Command {
    name: "top",
    operands: "",
    summary: "Show the busiest clients, methods, prefixes and keys of the last minute, over all \
        members, with refusals, slow watchers and leases. On a terminal it is live, until q is \
        pressed. ETCDCTL_* variables work for the connection.",
    examples: &[
        ("Who is hammering it?", "quorate top --endpoints 10.0.0.1:2379"),
        ("Who moves the most bytes?", "quorate top --sort bytes -w json | jq .clients[0]"),
    ],
    groups: &[OUTPUT, CONNECTION, remote::SECURITY],
};

pub(super) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    arguments.values.read_environment("ETCDCTL", environment)?;
    let values = &arguments.values;
    let measure = match values.text("sort").as_str() {
        "bytes" => Measure::Bytes,
        "time" => Measure::Time,
        _ => Measure::Requests,
    };
    let has_screen = io::stdout().is_terminal()
        && environment.get(OsStr::new("TERM")).is_none_or(|it| it != "dumb");
    let is_live = has_screen && !values.bool("once") && values.text("write-out") != "json";
    let count = values.count("top") as usize;
    remote::block_on(async {
        let operator = Operator::new(values)?;
        let mut sample = Sample::of(&operator.survey().await?, count).await?;
        if is_live {
            return live::show(&operator, sample, measure, count).await;
        }
        sample.rank_by(measure);
        report(values, &sample, &sample.to_text(measure, count, usize::MAX))
    })
}
