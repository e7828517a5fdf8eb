//! The difference between the keys as they were and as they are.

use std::collections::btree_map::{BTreeMap, Entry};

use bytes::Bytes;
use quorate_proto::error;

use super::Scope;
use super::cluster::{Cluster, explain};
use super::past::{Listing, Past, Version};
use crate::cli::display;
use crate::net::BoxError;

pub(super) struct Rules {
    pub only_deleted: bool,
    pub without_gone_leases: bool,
    pub planned_at: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Create,
    Change,
    Delete,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Planned,
    Done,
    /// By an earlier run, or by a txn whose reply was lost.
    AlreadyDone,
    /// These are left alone.
    LeaseIsGone,
    ChangedSince,
    TooLarge,
    NotPermitted,
}

pub(super) struct Item {
    pub key: Bytes,
    pub action: Action,
    pub status: Status,
    /// The lease that it had, if that has gone.
    pub gone_lease: Option<i64>,
}

pub(super) struct Step {
    pub item: Item,
    /// `None` deletes it.
    pub wanted: Option<Version>,
    /// The key's `mod_revision` when the plan was made, or 0 if it was absent.
    pub seen: i64,
}

pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub origin: Origin,
    /// The values from an archive last as long as this.
    _past: Past,
}

/// A plan without its values.
pub(super) struct Summary {
    pub items: Vec<Item>,
    pub origin: Origin,
}

/// The two states that a plan compares.
pub(super) struct Origin {
    pub revision: i64,
    pub planned_at: i64,
    /// `None` if the first is from the cluster's own history.
    pub timeline: Option<String>,
}

impl Origin {
    /// The flags pin down what a time such as "10m ago" would not.
    pub(super) fn how_to_repeat(&self) -> String {
        let Self { revision, planned_at, timeline } = self;
        let timeline = timeline.as_ref().map(|it| format!(" --timeline {it}")).unwrap_or_default();
        format!(
            "run it again with --to-revision {revision}{timeline} --planned-at {planned_at} --yes"
        )
    }
}

impl Plan {
    pub(super) fn into_summary(self) -> Summary {
        Summary {
            items: self.steps.into_iter().map(|step| step.item).collect(),
            origin: self.origin,
        }
    }
}

impl Step {
    /// False if there is then nothing to write.
    pub(super) fn lose_lease(&mut self, rules: &Rules) -> bool {
        let wanted = self.wanted.as_mut().expect("only a put has a lease");
        self.item.gone_lease = Some(std::mem::take(&mut wanted.lease));
        if !rules.without_gone_leases {
            self.item.status = Status::LeaseIsGone;
        }
        rules.without_gone_leases
    }
}

pub(super) async fn make(
    cluster: &mut Cluster<'_>,
    scope: &Scope,
    mut past: Past,
    rules: &Rules,
) -> Result<Plan, BoxError> {
    let newest = cluster.header(scope, 0).await.map_err(explain)?.revision;
    let planned_at = rules.planned_at.unwrap_or(newest);
    let compared = match cluster.header(scope, planned_at).await {
        Ok(_) => planned_at,
        // The keys that have been written since still show it.
        Err(refusal) if refusal == error::COMPACTED => newest,
        Err(error) => return Err(explain(error)),
    };
    let (mut present, mut steps, mut leases) =
        (Listing::live(scope, compared), Vec::new(), BTreeMap::new());
    let spinner = display::counter("comparing", None);
    loop {
        let was = past.keys.peek(cluster, scope).await.map_err(explain)?;
        let is = present.peek(cluster, scope).await.map_err(explain)?;
        let Some(key) = was.into_iter().chain(is).min() else { break };
        let (wanted, now) = (past.keys.take_if_at(&key), present.take_if_at(&key));
        spinner.inc(1);
        let action = match (&wanted, &now) {
            (Some(_), None) => Action::Create,
            _ if rules.only_deleted => continue,
            (Some(_), Some(_)) => Action::Change,
            (None, _) => Action::Delete,
        };
        let item = Item { key, action, status: Status::Planned, gone_lease: None };
        let mut step = Step { item, wanted, seen: now.as_ref().map_or(0, |it| it.mod_revision) };
        if is_same(&step.wanted, &now)? {
            continue;
        }
        if let Some(id) = step.wanted.as_ref().map(|it| it.lease).filter(|id| *id != 0) {
            if let Entry::Vacant(unknown) = leases.entry(id) {
                unknown.insert(cluster.has_lease(id).await.map_err(explain)?);
            }
            if !leases[&id] && step.lose_lease(rules) && is_same(&step.wanted, &now)? {
                continue;
            }
        }
        if step.seen > planned_at {
            step.item.status = Status::ChangedSince;
        }
        steps.push(step);
    }
    let timeline = past.archived.as_ref().map(|(timeline, ..)| timeline.clone());
    Ok(Plan {
        steps,
        origin: Origin { revision: past.keys.revision, planned_at, timeline },
        _past: past,
    })
}

fn is_same(wanted: &Option<Version>, now: &Option<Version>) -> Result<bool, BoxError> {
    let (Some(wanted), Some(now)) = (wanted, now) else { return Ok(false) };
    Ok(wanted.lease == now.lease
        && wanted.value.len() == now.value.len()
        && wanted.value.read()? == now.value.read()?)
}
