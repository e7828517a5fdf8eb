//! Ties a log to a database. etcd's database does not say whose it is, but it lists the members.

use prost::Message;
use quorate_proto::raftpb::{ConfChange, EntryType};
use quorate_wal::Directory;

use crate::disk::{DiskError, Layout};
use crate::state::Membership;

/// Refuses the log of member `owner` if it is from another cluster than that of `members`.
pub(super) fn check(
    owner: u64,
    members: &Membership,
    layout: &Layout,
    log_dir: &dyn Directory,
) -> Result<(), DiskError> {
    let is_known = |id| members.get(id).is_some() || members.is_removed(id);
    if members.members().len() == 0 || is_known(owner) {
        return Ok(());
    }
    // A new member may not have applied its own addition yet. Its log then adds the others.
    let is_change = |it: &quorate_wal::Entry| it.kind == i32::from(EntryType::EntryConfChange);
    let log = quorate_wal::read_keeping(log_dir, 0, &is_change)?;
    let changes = log.entries.iter().filter(|it| is_change(it));
    let mut changes = changes.flat_map(|entry| ConfChange::decode(entry.data.clone()));
    if changes.any(|change| is_known(change.node_id)) { Ok(()) } else { Err(layout.foreign_log()) }
}
