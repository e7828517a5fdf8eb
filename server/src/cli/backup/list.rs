//! `quorate backup list`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{ARCHIVE, Session, report, spans};
use crate::cli::{no_operands, remote};
use crate::config::{Arguments, Command, Environment};
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "backup list",
    operands: "",
    summary: "Show the spans of time and revisions that an archive can restore, and its gaps. It \
        reads only the names of objects, so it needs no key.",
    examples: &[("In a bucket", "quorate backup list --backup-url s3://backups/prod")],
    groups: &[ARCHIVE],
};

pub(in crate::cli) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    Session::read_url(&mut arguments.values, environment)?;
    let session = remote::block_on(Session::open(&arguments.values))?;
    let timelines = session.catalog.0.iter();
    let json = json!({ "url": session.url, "timelines": timelines.clone().map(spans::to_json).collect::<Value>() });
    let text = timelines.map(spans::to_text).collect::<Vec<_>>().join("\n");
    drop(session);
    report(&arguments.values, json, &text)
}
