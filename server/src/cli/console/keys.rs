//! Pages of keys, one value, and one lease.

use bytes::Bytes;
use quorate_proto::etcdserverpb::RangeRequest;
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::{RpcError, error};
use serde_json::{Value, json};

use super::reader::Reader;
use super::spelling::Names;
use crate::state::prefix_end;

const PAGE_KEYS: usize = 100;

/// Revisions go to the page as text, since JavaScript would round a large one.
pub(super) async fn page(
    reader: &Reader,
    names: &Names,
    prefix: Bytes,
    from: Bytes,
) -> Result<Value, RpcError> {
    let first = if prefix.is_empty() { Bytes::from_static(&[0]) } else { prefix.clone() };
    let all = RangeRequest {
        key: first.clone(),
        range_end: prefix_end(&prefix).into(),
        ..Default::default()
    };
    let counted = reader.range(RangeRequest { count_only: true, ..all.clone() }).await?;
    let is_beyond = from > prefix && !from.starts_with(&prefix);
    let mut found = Default::default();
    if !is_beyond {
        let request = RangeRequest {
            key: from.max(first),
            // One more, which is where the next page begins.
            limit: PAGE_KEYS as i64 + 1,
            keys_only: true,
            revision: counted.header.unwrap_or_default().revision,
            ..all
        };
        found = reader.range(request).await?;
    }
    let row = |it: &KeyValue| {
        json!({
            "key": names.of(&it.key),
            "version": it.version.to_string(),
            "createRevision": it.create_revision.to_string(),
            "modRevision": it.mod_revision.to_string(),
        })
    };
    Ok(json!({
        "keys": found.kvs.iter().take(PAGE_KEYS).map(row).collect::<Vec<_>>(),
        "next": found.kvs.get(PAGE_KEYS).map(|it| names.of(&it.key)),
        "total": counted.count,
        "skipped": counted.count.saturating_sub(found.count),
    }))
}

pub(super) async fn value(
    reader: &Reader,
    key: Bytes,
    revision: i64,
) -> Result<Option<Bytes>, RpcError> {
    let found = reader.range(RangeRequest { key, revision, ..Default::default() }).await?;
    Ok(found.kvs.into_iter().next().map(|it| it.value))
}

pub(super) async fn lease(reader: &Reader, id: i64) -> Result<Value, RpcError> {
    let (ttl, granted) = match reader.time_to_live(id).await {
        Ok(lease) => (lease.ttl, lease.granted_ttl),
        Err(refusal) if refusal == error::LEASE_NOT_FOUND => (-1, 0),
        Err(failure) => return Err(failure),
    };
    Ok(json!({ "ttl": ttl, "grantedTtl": granted }))
}
