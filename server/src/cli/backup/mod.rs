//! `quorate backup`, and what `undo` shares with it.

pub(super) mod export;
pub(super) mod list;
pub(super) mod restore;
mod session;
mod spans;
pub(super) mod target;
pub(super) mod verify;

use super::display::WRITE_OUT;
pub(super) use super::display::report;
use crate::config::{Flag, Group, Kind};
pub(super) use session::{Session, Workshop, run_with_stack};

#[rustfmt::skip]
pub(super) const ARCHIVE: Group = Group {
    title: "Archive",
    flags: &[
        Flag::new("backup-url", Kind::Secret, "", "The archive, as the members' --backup-url names it. Without it, ETCD_BACKUP_URL."),
        Flag::new("backup-identity", Kind::List, "", "Files with private keys in age's format, for an encrypted archive."),
        Flag::new("timeline", Kind::Text, "", "One timeline as `backup list` names it, or a cluster's ID, if the archive has several."),
        WRITE_OUT,
    ],
};
