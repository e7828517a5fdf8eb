//! A key's revisions, newest first and without their values.

use bytes::Bytes;
use quorate_proto::etcdserverpb::RangeRequest;
use quorate_proto::etcdserverpb::range_request::SortTarget;
use quorate_proto::quoratepb::{KeyChange, KeyHistoryRequest};
use quorate_proto::{RpcError, error};
use serde::{Serialize, Serializer};

use super::reader::{Reader, ask_admin, is_out_of_reach};
use crate::cli::survey::Running;

const PAGE_CHANGES: usize = 50;

#[derive(Serialize)]
pub(super) struct History {
    changes: Vec<Change>,
    more: bool,
    notes: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    #[serde(serialize_with = "as_text")]
    revision: i64,
    /// Where its value can be read. That is later than `revision` if compaction has passed it.
    #[serde(serialize_with = "as_text")]
    read_at: i64,
    deleted: bool,
    #[serde(serialize_with = "as_text")]
    version: i64,
    /// In hexadecimal, as etcdctl has it.
    lease: Option<String>,
    value_bytes: Option<u64>,
}

/// JavaScript would round a large number.
fn as_text<S: Serializer>(number: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

fn lease_name(id: i64) -> Option<String> {
    (id != 0).then(|| format!("{id:016x}"))
}

/// Only changes before the revision `before`, unless that is 0.
pub(super) async fn of(reader: &Reader, key: Bytes, before: i64) -> Result<History, RpcError> {
    let mut history = from_best_member(reader, key, before).await?;
    if reader.cluster().await?.best().is_ok_and(|(_, running)| running.status.leader == 0) {
        history.notes.push("The cluster has no leader, so this may be out of date".into());
    }
    Ok(history)
}

async fn from_best_member(reader: &Reader, key: Bytes, before: i64) -> Result<History, RpcError> {
    let request = KeyHistoryRequest { key: key.clone(), before, limit: PAGE_CHANGES as u32 };
    let listed = reader.ask(async |member, Running { endpoint, .. }| {
        ask_admin(member, endpoint.call_admin(endpoint.admin().key_history(request.clone()))).await
    });
    match listed.await {
        Ok(listed) => {
            let change = |it: &KeyChange| Change {
                revision: it.revision,
                read_at: it.revision.max(listed.compact_revision),
                deleted: it.deleted,
                version: it.version,
                lease: lease_name(it.lease),
                value_bytes: Some(it.value_bytes),
            };
            let is_cut = !listed.more && listed.compact_revision > 0;
            let cut = format!("History before revision {} is compacted", listed.compact_revision);
            Ok(History {
                changes: listed.changes.iter().map(change).collect(),
                more: listed.more,
                notes: Vec::from_iter(is_cut.then_some(cut)),
            })
        }
        Err(refusal) if is_out_of_reach(&refusal) => from_old_revisions(reader, key, before).await,
        Err(failure) => Err(failure),
    }
}

async fn from_old_revisions(reader: &Reader, key: Bytes, before: i64) -> Result<History, RpcError> {
    let request = RangeRequest {
        key,
        keys_only: true,
        // Without this, etcd 3.7 answers from its index, which lacks the lease.
        sort_target: SortTarget::Value.into(),
        ..Default::default()
    };
    let newest = match before {
        0 => reader.range(request.clone()).await?.header.unwrap_or_default().revision,
        _ => before.saturating_sub(1),
    };
    let look =
        async |revision| match reader.range(RangeRequest { revision, ..request.clone() }).await {
            Ok(found) => Ok(found.kvs.first().map_or(Seen::Absent, |it| Seen::Put {
                revision: it.mod_revision,
                version: it.version,
                lease: it.lease,
            })),
            Err(refusal) if refusal == error::COMPACTED => Ok(Seen::Compacted),
            Err(failure) => Err(failure),
        };
    let mut changes = walk(newest, look).await?;
    let more = changes.len() > PAGE_CHANGES;
    changes.truncate(PAGE_CHANGES);
    let note = "Only quorate lists a key's changes, and only for root. These were found by reading \
        old revisions, which can miss a deleted key that lived only briefly";
    Ok(History { changes, more, notes: vec![note.into()] })
}

/// The key at one revision.
enum Seen {
    Put { revision: i64, version: i64, lease: i64 },
    Absent,
    Compacted,
}

/// Goes back from the revision `at`, for one change more than a page.
async fn walk(
    mut at: i64,
    look: impl AsyncFn(i64) -> Result<Seen, RpcError>,
) -> Result<Vec<Change>, RpcError> {
    let mut changes = Vec::<Change>::new();
    while at > 0 && changes.len() <= PAGE_CHANGES {
        let change = match look(at).await? {
            Seen::Compacted => break,
            Seen::Put { revision, version, lease } => {
                let lease = lease_name(lease);
                Some(Change { revision, read_at: at, version, lease, ..Default::default() })
            }
            Seen::Absent => find_deletion(at, &look).await?.map(|revision| Change {
                revision,
                read_at: revision,
                deleted: true,
                ..Default::default()
            }),
        };
        if let Some(later) = changes.last_mut() {
            // The revision before it could be read, so its own can.
            later.read_at = later.revision;
        }
        let Some(change) = change else { break };
        at = change.revision.saturating_sub(1);
        changes.push(change);
    }
    Ok(changes)
}

/// Looks back in growing steps until the key is there, and then narrows down when it went.
async fn find_deletion(
    absent_at: i64,
    look: &impl AsyncFn(i64) -> Result<Seen, RpcError>,
) -> Result<Option<i64>, RpcError> {
    // No key exists at revision 1.
    let (mut earlier, mut absent, mut was_there) = (1, absent_at, false);
    while absent - earlier > 1 {
        let halfway = earlier + (absent - earlier) / 2;
        let stride = absent - 1 - (absent_at - absent) / 8;
        let at = if was_there { halfway } else { stride.max(halfway) };
        match look(at).await? {
            Seen::Absent => absent = at,
            Seen::Compacted => earlier = at,
            Seen::Put { .. } => (earlier, was_there) = (at, true),
        }
    }
    Ok(was_there.then_some(absent))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// `events` are revisions in order, negative for a deletion. Gives the same, with `read_at`.
    fn walked(events: &[i64], compacted: i64, now: i64) -> Vec<(i64, i64)> {
        let look = async |at: i64| {
            Ok(match events.iter().rfind(|it| it.abs() <= at) {
                _ if at < compacted => Seen::Compacted,
                Some(&revision) if revision > 0 => Seen::Put { revision, version: 1, lease: 0 },
                _ => Seen::Absent,
            })
        };
        let changes = walk(now, look).now_or_never().unwrap().unwrap();
        let signed = |it: &Change| if it.deleted { -it.revision } else { it.revision };
        changes.iter().map(|it| (signed(it), it.read_at)).collect()
    }

    #[test]
    fn a_walk_crosses_deletions() {
        assert_eq!(walked(&[2, 5, -9, 12], 0, 20), [(12, 12), (-9, 9), (5, 5), (2, 2)]);
        assert_eq!(walked(&[2, -3], 0, 3), [(-3, 3), (2, 2)]);
        assert_eq!(walked(&[5000, -7001], 0, 20_000), [(-7001, 7001), (5000, 5000)]);
        assert_eq!(walked(&[], 0, i64::MAX), []);
    }

    #[test]
    fn a_value_from_before_a_compaction_is_read_after_it() {
        assert_eq!(walked(&[2, 5, 30], 10, 40), [(30, 30), (5, 29)]);
        assert_eq!(walked(&[2, -901], 900, 90_000), [(-901, 901), (2, 900)]);
        assert_eq!(walked(&[2, -5], 10, 40), []);
    }
}
