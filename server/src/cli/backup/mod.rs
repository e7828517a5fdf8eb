//! `quorate backup`, and what `undo` shares with it.

pub(super) mod export;
pub(super) mod list;
pub(super) mod restore;
mod session;
mod spans;
pub(super) mod target;
pub(super) mod verify;

use std::process::ExitCode;

use crate::config::{Flag, Group, Kind, Values};
use crate::net::BoxError;
pub(super) use session::{Session, Workshop, run_with_stack};

#[rustfmt::skip]
pub(super) const ARCHIVE: Group = Group {
    title: "Archive",
    flags: &[
        Flag::new("backup-url", Kind::Secret, "", "The archive, as the members' --backup-url names it. Without it, ETCD_BACKUP_URL."),
        Flag::new("backup-identity", Kind::List, "", "Files with private keys in age's format, for an encrypted archive."),
        Flag::new("timeline", Kind::Text, "", "One timeline as `backup list` names it, or a cluster's ID, if the archive has several."),
        Flag::new("write-out", Kind::Choice(&["table", "simple", "json"]), "table", "The format of the output.").aliases(&["w"]),
    ],
};

/// Prints whichever `--write-out` asks for.
pub(super) fn report(
    values: &Values,
    json: serde_json::Value,
    text: &str,
) -> Result<ExitCode, BoxError> {
    match values.text("write-out").as_str() {
        "json" => super::print(&format!("{json}\n")),
        _ => super::print(text),
    }
}
