//! Carries out a plan in txns that fail if one of their keys is not as the plan saw it. A txn whose
//! reply was lost can therefore be sent again.

use bytes::Bytes;
use quorate_proto::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::{Code, error, etcdserverpb as pb};

use super::Scope;
use super::cluster::{Cluster, explain};
use super::plan::{Plan, Rules, Status, Step};
use crate::cli::display;
use crate::net::BoxError;

/// Under etcd's default limits. A txn that a cluster refuses as too large is split.
const TXN_KEYS: usize = 100;
const TXN_BYTES: usize = 512 << 10;

pub(super) async fn carry_out(
    cluster: &mut Cluster<'_>,
    plan: &mut Plan,
    rules: &Rules,
) -> Result<(), BoxError> {
    let mut steps: Vec<_> =
        plan.steps.iter_mut().filter(|it| it.item.status == Status::Planned).collect();
    let bar = display::counter("writing", Some(steps.len() as u64));
    let mut rest = &mut steps[..];
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = |step: &&&mut Step| {
            bytes += 2 * step.item.key.len() + step.wanted.as_ref().map_or(0, |it| it.value.len());
            bytes <= TXN_BYTES
        };
        let count = rest.iter().take(TXN_KEYS).take_while(fits).count().max(1);
        let mut batches = vec![rest.split_off_mut(..count).expect("it has that many")];
        while let Some(batch) = batches.pop() {
            if attempt(cluster, batch, rules).await? {
                bar.inc(batch.len() as u64);
            } else {
                let (front, back) = batch.split_at_mut(batch.len() / 2);
                batches.extend([back, front].into_iter().filter(|half| !half.is_empty()));
            }
        }
    }
    Ok(())
}

/// False if the steps are to be tried again, in halves.
async fn attempt(
    cluster: &mut Cluster<'_>,
    batch: &mut [&mut Step],
    rules: &Rules,
) -> Result<bool, BoxError> {
    let status = match (cluster.txn(txn_of(batch)?).await, &mut *batch) {
        (Ok(reply), _) if reply.succeeded => Status::Done,
        (Ok(_), [step]) => match is_as_wanted(cluster, step).await? {
            true => Status::AlreadyDone,
            false => Status::ChangedSince,
        },
        (Ok(_), _) => return Ok(false),
        (Err(refusal), [step])
            if refusal == error::LEASE_NOT_FOUND
                && step.wanted.as_ref().is_some_and(|it| it.lease != 0) =>
        {
            return Ok(!step.lose_lease(rules));
        }
        (Err(refusal), [_]) if refusal == error::PERMISSION_DENIED => Status::NotPermitted,
        (Err(refusal), [_])
            if refusal == error::REQUEST_TOO_LARGE
                || refusal.message.contains("larger than max") =>
        {
            Status::TooLarge
        }
        (Err(error), [step]) => {
            return Err(format!(
                "cannot write {}: {}",
                step.item.key.escape_ascii(),
                explain(error)
            )
            .into());
        }
        (Err(refusal), _)
            if matches!(
                refusal.code,
                Code::InvalidArgument
                    | Code::NotFound
                    | Code::ResourceExhausted
                    | Code::PermissionDenied
            ) =>
        {
            return Ok(false);
        }
        (Err(error), _) => return Err(format!("cannot write: {}", explain(error)).into()),
    };
    batch.iter_mut().for_each(|step| step.item.status = status);
    Ok(true)
}

fn txn_of(batch: &[&mut Step]) -> Result<pb::TxnRequest, BoxError> {
    let mut txn = pb::TxnRequest::default();
    let op = |request| pb::RequestOp { request: Some(request) };
    for step in batch {
        let key = step.item.key.clone();
        txn.compare.push(pb::Compare {
            result: CompareResult::Equal.into(),
            target: CompareTarget::Mod.into(),
            key: key.clone(),
            target_union: Some(TargetUnion::ModRevision(step.seen)),
            ..Default::default()
        });
        txn.success.push(op(match &step.wanted {
            Some(it) => Request::RequestPut(pb::PutRequest {
                key,
                value: it.value.read()?,
                lease: it.lease,
                ..Default::default()
            }),
            None => {
                Request::RequestDeleteRange(pb::DeleteRangeRequest { key, ..Default::default() })
            }
        }));
    }
    Ok(txn)
}

async fn is_as_wanted(cluster: &mut Cluster<'_>, step: &Step) -> Result<bool, BoxError> {
    let alone = Scope { key: step.item.key.clone(), end: Bytes::new() };
    let found = cluster.page(&alone, alone.key.clone(), 1, 0).await.map_err(explain)?;
    Ok(match (&step.wanted, found.kvs.first()) {
        (Some(wanted), Some(now)) => wanted.lease == now.lease && wanted.value.read()? == now.value,
        (wanted, now) => wanted.is_none() && now.is_none(),
    })
}
