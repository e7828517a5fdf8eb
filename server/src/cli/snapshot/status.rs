//! `quorate snapshot status`.

use std::process::ExitCode;

use crate::cli::{display, print, sole_path};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind};
use crate::disk::snapshot::{self, Status};
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "snapshot status",
    operands: "<file>",
    summary: "Verify a snapshot, and print its hash, revision, keys, size and storage version.",
    examples: &[("Check last night's backup", "quorate snapshot status -w table backup.db")],
    groups: &[Group {
        title: "Output",
        flags: &[Flag::new(
            "write-out",
            Kind::Choice(&["simple", "table", "json", "fields"]),
            "simple",
            "The format of the output.",
        )
        .aliases(&["w"])],
    }],
};

pub(in crate::cli) fn run(arguments: Arguments, _: &Environment) -> Result<ExitCode, BoxError> {
    let path = sole_path(&arguments, &COMMAND)?;
    snapshot::verify_hash(path)?;
    let status = snapshot::status(path)?;
    let Status { hash, revision, total_key, total_size, version } = &status;
    let cells = [
        format!("{hash:x}"),
        revision.to_string(),
        total_key.to_string(),
        display::size(*total_size),
        version.escape_debug().to_string(),
    ];
    print(&match &*arguments.values.text("write-out") {
        "json" => serde_json::to_string(&status)? + "\n",
        "table" => {
            let titles = ["HASH", "REVISION", "TOTAL KEYS", "TOTAL SIZE", "VERSION"];
            display::table([titles.map(String::from), cells])
        }
        "fields" => format!(
            "\"Hash\" : {hash}\n\"Revision\" : {revision}\n\"Keys\" : {total_key}\n\
             \"Size\" : {total_size}\n\"Version\" : {version:?}\n"
        ),
        _ => cells.join(", ") + "\n",
    })
}
