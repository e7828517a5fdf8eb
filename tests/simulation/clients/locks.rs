//! Clients of the Lock and Election services.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use quorate_proto::etcdserverpb::ResponseHeader;
use quorate_proto::{Method, v3electionpb as election, v3lockpb as lock};

use super::leases;
use crate::service::{RpcResult, decode};
use crate::simulation::host::Endpoint;
use crate::simulation::ledger::Errand;
use crate::simulation::world::World;

/// Nobody renews these leases, so one that is left in line does not hold up the rest for long.
const TTL: i64 = 4;

fn expect_entry(endpoint: &Endpoint, name: &str, lease: i64, value: &Bytes) {
    let key = format!("{name}/{lease:x}").into();
    endpoint.seen.ledger.lock().expect(Errand::Put { key, value: value.clone() });
}

fn check_is_first(endpoint: &Endpoint, name: &str, key: &Bytes, header: Option<ResponseHeader>) {
    let (start, end) = (format!("{name}/"), format!("{name}0"));
    let line = endpoint.seen.ledger.lock().keys_at(
        header.unwrap().revision,
        start.as_bytes(),
        end.as_bytes(),
    );
    let first = line.iter().min_by_key(|entry| entry.create_revision).map(|entry| &entry.key);
    assert_eq!(first, Some(key), "a caller has its turn while another is first in line");
}

/// Gives the key that holds it.
pub(in crate::simulation) async fn lock(endpoint: &Endpoint, lease: i64) -> RpcResult<Bytes> {
    expect_entry(endpoint, "lock", lease, &Bytes::new());
    let request = lock::LockRequest { name: "lock".into(), lease };
    let lock::LockResponse { header, key } =
        decode(endpoint.call_patiently(Method::Lock, &request).await?)?;
    check_is_first(endpoint, "lock", &key, header);
    Ok(key)
}

pub(in crate::simulation) async fn campaign(
    endpoint: &Endpoint,
    lease: i64,
    value: Bytes,
) -> RpcResult<election::LeaderKey> {
    expect_entry(endpoint, "vote", lease, &value);
    let request = election::CampaignRequest { name: "vote".into(), lease, value };
    let won: election::CampaignResponse =
        decode(endpoint.call_patiently(Method::Campaign, &request).await?)?;
    let leader = won.leader.unwrap();
    check_is_first(endpoint, "vote", &leader.key, won.header);
    Ok(leader)
}

pub(in crate::simulation) async fn proclaim(
    endpoint: &Endpoint,
    leader: election::LeaderKey,
    value: Bytes,
) -> RpcResult<()> {
    expect_entry(endpoint, "vote", leader.lease, &value);
    let (key, request) =
        (leader.key.clone(), election::ProclaimRequest { leader: Some(leader), value });
    let done: election::ProclaimResponse = endpoint.call(Method::Proclaim, &request).await?;
    check_is_first(endpoint, "vote", &key, done.header);
    Ok(())
}

/// Some callers give up in line.
fn patience(world: &World) -> Duration {
    world.clock.up_to_millis(8000)
}

pub(super) async fn take_lock(world: Rc<World>, endpoint: Endpoint) {
    let Ok(lease) = leases::grant(&world, &endpoint, TTL).await else { return };
    while world.crowd.is_calling() {
        let Some(Ok(key)) = world.clock.within(patience(&world), lock(&endpoint, lease)).await
        else {
            return;
        };
        world.reach("a lock");
        world.clock.nap(600).await;
        let _may_fail = endpoint.call_raw(Method::Unlock, &lock::UnlockRequest { key }).await;
        world.clock.nap(600).await;
    }
}

pub(super) async fn stand_for_election(world: Rc<World>, endpoint: Endpoint) {
    let value = || Bytes::from(world.crowd.next_serial().to_string());
    let Ok(lease) = leases::grant(&world, &endpoint, TTL).await else { return };
    let Some(Ok(leader)) =
        world.clock.within(patience(&world), campaign(&endpoint, lease, value())).await
    else {
        return;
    };
    while !world.clock.one_in(5) && proclaim(&endpoint, leader.clone(), value()).await.is_ok() {
        world.reach("a proclamation");
        world.clock.nap(400).await;
    }
    let _may_fail =
        endpoint.call_raw(Method::Resign, &election::ResignRequest { leader: Some(leader) }).await;
}
