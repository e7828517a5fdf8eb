//! Shows a plan, and what came of it. It shows no values, which may be secrets.

use std::fmt::Write;
use std::process::ExitCode;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::plan::{Action, Item, Status, Summary};
use crate::cli::backup;
use crate::config::Values;
use crate::net::BoxError;

impl Action {
    fn name(self) -> &'static str {
        ["create", "change", "delete"][self as usize]
    }
}

impl Status {
    fn name(self) -> &'static str {
        [
            "planned",
            "done",
            "already-done",
            "lease-gone",
            "changed-since",
            "too-large",
            "not-permitted",
        ][self as usize]
    }

    fn is_write(self) -> bool {
        matches!(self, Self::Planned | Self::Done | Self::AlreadyDone)
    }
}

pub(super) fn print(
    values: &Values,
    plan: &Summary,
    has_failed: bool,
) -> Result<ExitCode, BoxError> {
    let is_applied = values.bool("yes");
    let count =
        |is_counted: &dyn Fn(&Item) -> bool| plan.items.iter().filter(|it| is_counted(it)).count();
    let counted = if is_applied { Status::Done } else { Status::Planned };
    let [create, change, delete] = [Action::Create, Action::Change, Action::Delete]
        .map(|action| count(&|it| it.action == action && it.status == counted));
    let [already, lease_gone, changed_since, too_large, not_permitted] = [
        Status::AlreadyDone,
        Status::LeaseIsGone,
        Status::ChangedSince,
        Status::TooLarge,
        Status::NotPermitted,
    ]
    .map(|status| count(&|it| it.status == status));

    let origin = &plan.origin;
    let source = origin
        .timeline
        .as_ref()
        .map_or("the cluster's history".into(), |it| format!("timeline {it} of the archive"));
    let mut text = format!("Back to revision {}, from {source}:\n", origin.revision);
    text.extend(plan.items.iter().map(|item| line(item, is_applied)));
    match (is_applied, create + change + delete) {
        (false, 0) => text += "There is nothing to write.\n",
        (false, _) => writeln!(
            text,
            "It would create {create}, change {change} and delete {delete} keys. Nothing was written.\n\
             To carry out this very plan, {}",
            origin.how_to_repeat()
        )?,
        (true, _) => {
            writeln!(text, "Created {create}, changed {change} and deleted {delete} keys.")?
        }
    }
    let remarks = [
        (already, "that were as planned already", ""),
        (
            lease_gone,
            "left out because their lease has gone",
            " --without-gone-leases writes them.",
        ),
        (changed_since, "left alone because they changed after the plan was made", ""),
        (too_large, "too large for a txn", " Raise the members' --max-request-bytes."),
        (
            not_permitted,
            "that this user may not write",
            " A key with a lease needs the right to all its lease's keys.",
        ),
    ];
    for (count, which, advice) in remarks.into_iter().filter(|(count, ..)| *count > 0) {
        writeln!(text, "Keys {which}: {count}.{advice}")?;
    }
    let json = json!({
        "revision": origin.revision,
        "plannedAt": origin.planned_at,
        "source": if origin.timeline.is_some() { "archive" } else { "history" },
        "timeline": origin.timeline,
        "applied": is_applied && !has_failed,
        "create": create,
        "change": change,
        "delete": delete,
        "alreadyDone": already,
        "refused": too_large + not_permitted,
        "leaseGone": lease_gone,
        "changedSince": changed_since,
        "keys": plan.items.iter().map(to_json).collect::<Value>(),
    });
    backup::report(values, json, &text)?;
    Ok(if changed_since + too_large + not_permitted == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn line(item: &Item, is_applied: bool) -> String {
    let note = match (item.status, item.gone_lease) {
        (Status::ChangedSince, _) => "  (it has changed since the plan)".into(),
        (Status::AlreadyDone, _) => "  (done already)".into(),
        (Status::TooLarge, _) => "  (too large)".into(),
        (Status::NotPermitted, _) => "  (not permitted)".into(),
        (Status::Planned, _) if is_applied => "  (not reached)".into(),
        (Status::LeaseIsGone, Some(lease)) => format!("  (its lease {lease:x} has gone)"),
        (_, Some(lease)) => format!("  (without its lease {lease:x}, which has gone)"),
        (_, None) => String::new(),
    };
    let verb = if item.status.is_write() { item.action.name() } else { "skip" };
    format!("  {verb:6}  {}{note}\n", item.key.escape_ascii())
}

fn to_json(item: &Item) -> Value {
    let mut json = json!({ "key": item.key.escape_ascii().to_string(), "keyBase64": STANDARD.encode(&item.key), "action": item.action.name(), "status": item.status.name() });
    item.gone_lease.iter().for_each(|lease| json["goneLease"] = format!("{lease:x}").into());
    json
}
