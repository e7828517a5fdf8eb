//! Reads, writes and compactions.

use std::rc::Rc;

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader};
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::{Method, error};

use super::calls::is_uncertain;
use crate::service::{RpcResult, decode};
use crate::simulation::host::Endpoint;
use crate::simulation::world::World;

pub(in crate::simulation) const KEYS: [&str; 5] = ["k1", "k2", "k3", "k4", "k5"];

/// Every reply begins with this.
#[derive(Message)]
struct Headed {
    #[prost(message, optional, tag = "1")]
    header: Option<ResponseHeader>,
}

fn after_header(mut reply: &[u8]) -> &[u8] {
    prost::encoding::decode_key(&mut reply).unwrap();
    let len = prost::decode_length_delimiter(&mut reply).unwrap();
    &reply[len..]
}

pub(in crate::simulation) fn put(key: &str, value: impl Into<Bytes>, lease: i64) -> pb::PutRequest {
    pb::PutRequest {
        key: key.to_owned().into(),
        value: value.into(),
        lease,
        prev_kv: true,
        ..Default::default()
    }
}

/// With a comparison that always holds, and tells it from every other.
pub(in crate::simulation) fn unique_txn(
    world: &World,
    requests: impl IntoIterator<Item = Request>,
) -> pb::TxnRequest {
    let key = format!("absent-{}", world.crowd.next_serial());
    let success =
        requests.into_iter().map(|request| pb::RequestOp { request: Some(request) }).collect();
    pb::TxnRequest { compare: vec![modified_at(&key, 0)], success, failure: Vec::new() }
}

fn modified_at(key: &str, revision: i64) -> pb::Compare {
    let (target, target_union) =
        (CompareTarget::Mod.into(), Some(TargetUnion::ModRevision(revision)));
    pb::Compare { key: key.to_owned().into(), target, target_union, ..Default::default() }
}

pub(in crate::simulation) fn delete(world: &World, key: &str, range_end: &str) -> Operation {
    let (key, range_end) = (key.to_owned().into(), range_end.to_owned().into());
    let request = pb::DeleteRangeRequest { key, range_end, prev_kv: true };
    Operation::Txn(unique_txn(world, [Request::RequestDeleteRange(request)]))
}

/// It stores these keys' values again, which its own size does not show.
pub(in crate::simulation) fn rewrite<'a>(
    world: &World,
    keys: impl Iterator<Item = &'a str>,
) -> Operation {
    let again = |key| Request::RequestPut(pb::PutRequest { ignore_value: true, ..put(key, "", 0) });
    Operation::Txn(unique_txn(world, keys.map(again)))
}

/// `operation` must be unlike any other in the run. Gives the revision.
pub(in crate::simulation) async fn write(
    world: &World,
    endpoint: &Endpoint,
    operation: Operation,
) -> RpcResult<i64> {
    let ledger = &endpoint.seen.ledger;
    ledger.lock().expect_puts(&operation);
    let answer = match &operation {
        Operation::Put(request) => endpoint.call_raw(Method::Put, request).await,
        Operation::Txn(request) => endpoint.call_raw(Method::Txn, request).await,
        Operation::LeaseGrant(request) => endpoint.call_raw(Method::LeaseGrant, request).await,
        other => unreachable!("{other:?}"),
    };
    let logged = ledger.lock().reply_to(&operation);
    match answer {
        Ok(reply) => {
            let (revision, expected) = logged
                .expect("a write was acknowledged and never committed")
                .expect("a refused write was acknowledged");
            let header = decode::<Headed>(reply.clone()).unwrap().header.unwrap();
            assert_eq!(
                (header.revision, after_header(&reply)),
                (revision, after_header(&expected)),
                "a write got another's reply"
            );
            assert!(
                endpoint.seen.revision() >= revision,
                "a write was acknowledged before its member showed it"
            );
            world.reach("a write");
            Ok(revision)
        }
        Err(error) if is_uncertain(&error) => Err(error),
        Err(error) => {
            let is_early = [error::NO_SPACE, error::NOT_SUPPORTED_FOR_LEARNER].contains(&error);
            assert!(
                is_early || logged == Some(Err(error.clone())),
                "a write failed with {error}, not {logged:?}"
            );
            ledger.lock().was_refused(&operation);
            Err(error)
        }
    }
}

pub(in crate::simulation) async fn read(
    world: &World,
    endpoint: &Endpoint,
    request: pb::RangeRequest,
) -> RpcResult<Vec<KeyValue>> {
    let ledger = &endpoint.seen.ledger;
    let committed = ledger.lock().view().revision();
    let compacted = ledger.lock().view().compact_revision();
    let answer = endpoint.call::<pb::RangeResponse>(Method::Range, &request).await;
    let ledger = ledger.lock();
    let found = answer.inspect_err(|error| {
        let is_right = match error {
            _ if *error == error::COMPACTED => request.revision < ledger.view().compact_revision(),
            _ if *error == error::FUTURE_REVISION => request.serializable,
            _ => is_uncertain(error) || *error == error::NOT_SUPPORTED_FOR_LEARNER,
        };
        assert!(is_right, "a read failed with {error}");
    })?;
    let revision = found.header.unwrap().revision;
    let is_fresh = revision >= committed && !(1..compacted).contains(&request.revision);
    assert!(
        is_fresh || request.serializable,
        "a stale read: revision {revision}, after {committed} was committed"
    );
    let at = if request.revision > 0 { request.revision } else { revision };
    assert_eq!(
        found.kvs,
        ledger.keys_at(at, &request.key, &request.range_end),
        "a read shows a state that never was"
    );
    world.reach("a read");
    Ok(found.kvs)
}

pub(in crate::simulation) fn range(key: &str, range_end: &str) -> pb::RangeRequest {
    pb::RangeRequest {
        key: key.to_owned().into(),
        range_end: range_end.to_owned().into(),
        ..Default::default()
    }
}

pub(in crate::simulation) async fn compact(
    endpoint: &Endpoint,
    revision: i64,
    physical: bool,
) -> RpcResult<()> {
    endpoint.call_raw(Method::Compact, &pb::CompactionRequest { revision, physical }).await?;
    assert!(
        endpoint.seen.ledger.lock().view().compact_revision() >= revision,
        "a compaction was lost"
    );
    Ok(())
}

pub(super) async fn use_keys(world: Rc<World>, endpoint: Endpoint) {
    let (clock, is_greedy) = (&world.clock, world.crowd.is_greedy.get());
    let (key, revision) =
        (KEYS[clock.pick(0..KEYS.len())], endpoint.seen.ledger.lock().view().revision());
    let width = if is_greedy { clock.pick(0..1500) } else { clock.pick(0..60) };
    let put = put(key, format!("{:<width$}", world.crowd.next_serial()), 0);
    let recent = (revision - clock.pick(0..20)).max(1);
    let operation = match clock.pick(0..32) {
        0..8 => return drop(read(&world, &endpoint, range("k", "l")).await),
        8..10 => {
            let request = pb::RangeRequest { revision: recent, ..range("k", "l") };
            return drop(read(&world, &endpoint, request).await);
        }
        10 => {
            let request = pb::RangeRequest { serializable: true, ..range("k", "l") };
            return drop(read(&world, &endpoint, request).await);
        }
        11 if !is_greedy || clock.one_in(8) => {
            let revision = if clock.one_in(2) { revision } else { recent };
            return drop(compact(&endpoint, revision, clock.one_in(2)).await);
        }
        11..14 => rewrite(&world, KEYS.into_iter().filter(|it| *it == key || clock.one_in(2))),
        14 => delete(&world, key, if clock.one_in(4) { "l" } else { "" }),
        15..19 => {
            let current =
                endpoint.seen.ledger.lock().view().get(key.as_bytes()).map(|it| it.mod_revision());
            let mut swap = unique_txn(&world, [Request::RequestPut(put)]);
            swap.compare.push(modified_at(key, current.unwrap_or(0)));
            Operation::Txn(swap)
        }
        _ => Operation::Put(put),
    };
    let _checked = write(&world, &endpoint, operation).await;
}
