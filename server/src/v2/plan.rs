//! Decides what a write does to the state that was read, and turns that into a txn which succeeds
//! only while the decision still holds.

use bytes::Bytes;
use http::Method;
use prost::Message;
use quorate_proto::etcdserverpb::TxnRequest;

use super::error::{self, KeyResult};
use super::layout::{Action, LAST_DELETION, Record, Space, Stored};
use super::path::Path;
use super::read::Lookup;
use super::request::KeyRequest;
use super::v3_client::{delete, delete_tree, last_written_at, none_created_after, put, same_kind};

pub(super) fn action_of(request: &KeyRequest) -> Action {
    match (&request.method, request.prev_exist) {
        (&Method::DELETE, _) if request.compares() => Action::CompareAndDelete,
        (&Method::DELETE, _) => Action::Delete,
        (&Method::POST, _) | (_, Some(false)) => Action::Create,
        _ if request.compares() => Action::CompareAndSwap,
        (_, Some(true)) => Action::Update,
        (_, None) => Action::Set,
    }
}

/// The node as it is to be written, without its revision and lease.
pub(super) fn new_node(request: &KeyRequest, lookup: &Lookup, unix_ms: i64) -> KeyResult<Stored> {
    let action = action_of(request);
    let refuse = |fault: error::Fault| Err(fault.at(lookup.revision, &lookup.path));
    if lookup.path.is_root() {
        return Err(error::ROOT_IS_READ_ONLY.at(lookup.revision, "/"));
    }
    let refresh = request.refresh && action != Action::Create;
    let in_place = matches!(action, Action::Update | Action::CompareAndSwap);
    let old = if in_place || refresh { Some(lookup.existing()?) } else { lookup.node()? };
    if let Some(old) = old {
        match action {
            Action::Create => return refuse(error::EXISTS),
            // This is how a directory's TTL is changed.
            Action::Update if request.value.is_empty() => {}
            _ if old.is_dir => return refuse(error::NOT_A_FILE),
            _ => compare(request, old, lookup.revision)?,
        }
    }
    let kept = old.filter(|_| in_place);
    let is_dir = kept.map_or(request.dir, |old| old.is_dir);
    let value = old.filter(|_| refresh).map_or(&request.value, |old| &old.record.value);
    let record = Record {
        action: action.into(),
        value: if is_dir { Bytes::new() } else { value.clone() },
        created_index: kept.map_or(0, Stored::created_index),
        written_unix_ms: unix_ms,
        ttl_seconds: request.ttl,
        refresh,
    };
    Ok(Stored { path: lookup.path.clone(), is_dir, record, revision: 0, lease: 0 })
}

/// The first operation puts the node. `lease` is zero without a TTL.
pub(super) fn write(request: &KeyRequest, lookup: &Lookup, new: &Stored, lease: i64) -> TxnRequest {
    let (path, nearest) = (&lookup.path, &lookup.nearest);
    let key = Space::Nodes.key(path);
    let own_lease = if new.is_dir { 0 } else { lease };
    let mut success = vec![put(key.clone(), new.record.to_value(new.is_dir), own_lease)];
    let mut compare = Vec::new();

    if let Some(first_missing) = lookup.missing().next() {
        compare.push(last_written_at(Space::Nodes.key(&first_missing), 0));
        compare.extend((!nearest.path.is_root()).then(|| same_kind(nearest)));
        let parents = lookup.missing().filter(|missing| missing != path);
        let implied = Record::default().to_value(true);
        success.extend(parents.map(|dir| put(Space::Nodes.key(&dir), implied.clone(), 0)));
    } else if new.record.action() == Action::Set && !request.refresh {
        // It keeps nothing of the old file, so sets of one key need not take turns.
        compare.push(same_kind(nearest));
    } else {
        compare.push(last_written_at(key.clone(), nearest.revision));
    }
    if request.method == Method::POST {
        // No in-order key that sorts after this one may have come before it.
        let past_all_numbers = request.path.clone().join(&[b'9' + 1]);
        compare.push(none_created_after(lookup.revision, key, Space::Nodes.key(&past_all_numbers)));
    }
    if new.is_dir {
        success.extend([(Space::Timers, lease), (Space::Expiring, 0)].map(|(space, lease)| {
            let none = Bytes::new();
            if new.has_ttl() {
                put(space.key(path), none, lease)
            } else {
                delete(space, path, none)
            }
        }));
    }
    TxnRequest { compare, success, failure: Vec::new() }
}

/// The name of the in-order key to make in `dir` when the store is at `revision`.
pub(super) fn next_in_order(dir: &Path, revision: i64) -> Path {
    dir.clone().join(format!("{:020}", revision + 1).as_bytes())
}

/// The node to delete. Whether a directory has to be empty, and is, is for the txn to find.
pub(super) fn doomed<'a>(request: &KeyRequest, lookup: &'a Lookup) -> KeyResult<&'a Stored> {
    if lookup.path.is_root() && !request.compares() {
        return Err(error::ROOT_IS_READ_ONLY.at(lookup.revision, "/"));
    }
    let old = lookup.existing()?;
    if old.is_dir && (request.compares() || !(request.dir || request.recursive)) {
        return Err(error::NOT_A_FILE.at(lookup.revision, &old.path));
    }
    compare(request, old, lookup.revision)?;
    Ok(old)
}

pub(super) fn deletion(request: &KeyRequest, old: &Stored, unix_ms: i64) -> TxnRequest {
    let path = &old.path;
    let mut compare = vec![last_written_at(Space::Nodes.key(path), old.revision)];
    if old.is_dir && !request.recursive {
        compare.push(none_created_after(0, Space::Nodes.inside(path), Space::Nodes.end(path)));
    }
    let mut success = Vec::from(delete_tree(path));
    let action = action_of(request);
    // Left out where it can be, since a txn with a put is refused when the store is full.
    if action != unmarked_action(old) {
        let mark = Record { action: action.into(), written_unix_ms: unix_ms, ..Record::default() };
        success.push(put(LAST_DELETION.into(), mark.encode_to_vec().into(), 0));
    }
    TxnRequest { compare, success, failure: Vec::new() }
}

/// What deleted a node, if `LAST_DELETION` was not written in the same revision.
pub(super) fn unmarked_action(old: &Stored) -> Action {
    if old.has_ttl() { Action::Expire } else { Action::Delete }
}

fn compare(request: &KeyRequest, old: &Stored, revision: i64) -> KeyResult<()> {
    let mut differences = Vec::new();
    if !request.prev_value.is_empty() && request.prev_value != old.record.value {
        let [wanted, found] =
            [&request.prev_value, &old.record.value].map(|it| String::from_utf8_lossy(it));
        differences.push(format!("[{wanted} != {found}]"));
    }
    if request.prev_index != 0 && request.prev_index != old.modified_index().unsigned_abs() {
        differences.push(format!("[{} != {}]", request.prev_index, old.modified_index()));
    }
    if differences.is_empty() {
        return Ok(());
    }
    Err(error::COMPARE_FAILED.at(revision, differences.join(" ")))
}
