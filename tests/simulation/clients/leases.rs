//! A client that takes a lease, keeps it for a while, and then revokes or abandons it.

use std::rc::Rc;

use quorate_proto::Method;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{self as pb, LeaseKeepAliveRequest, LeaseKeepAliveResponse};

use super::calls::{PATIENCE, Stream};
use super::keys::{KEYS, put, write};
use crate::service::RpcResult;
use crate::simulation::host::Endpoint;
use crate::simulation::ledger::{Errand, Moment};
use crate::simulation::world::World;

/// Gives its ID.
pub(in crate::simulation) async fn grant(
    world: &World,
    endpoint: &Endpoint,
    ttl: i64,
) -> RpcResult<i64> {
    let (id, asked) = (world.crowd.next_serial(), Moment::now(&world.clock));
    write(world, endpoint, Operation::LeaseGrant(pb::LeaseGrantRequest { id, ttl })).await?;
    endpoint.seen.ledger.lock().lease_was_promised(id, asked, ttl);
    Ok(id)
}

/// Gives the TTL, with 0 if the lease is gone. `None` if the stream has ended.
pub(in crate::simulation) async fn renew(
    world: &World,
    endpoint: &Endpoint,
    stream: &mut Stream,
    id: i64,
) -> Option<i64> {
    let (ledger, asked) = (&endpoint.seen.ledger, Moment::now(&world.clock));
    let was_gone = ledger.lock().leases[&id].is_gone;
    stream.send(&LeaseKeepAliveRequest { id });
    let answer = world.clock.within(PATIENCE, stream.next::<LeaseKeepAliveResponse>()).await;
    let ttl = answer.expect("a renewal was never answered")?.ttl;
    if ttl > 0 {
        assert!(!was_gone, "lease {id} was renewed after it had ended");
        ledger.lock().lease_was_promised(id, asked, ttl);
        world.reach("a renewal");
    } else {
        assert!(ledger.lock().leases[&id].is_gone, "lease {id} was said to be gone, and is not");
    }
    Some(ttl)
}

pub(in crate::simulation) async fn revoke(endpoint: &Endpoint, id: i64) -> RpcResult<()> {
    endpoint.seen.ledger.lock().expect(Errand::Revoke(id));
    endpoint.call_raw(Method::LeaseRevoke, &pb::LeaseRevokeRequest { id }).await?;
    assert!(endpoint.seen.ledger.lock().leases[&id].is_gone, "a revocation was lost");
    Ok(())
}

async fn ask_time_left(endpoint: &Endpoint, id: i64, ttl: i64) {
    let was_gone = endpoint.seen.ledger.lock().leases[&id].is_gone;
    let request = pb::LeaseTimeToLiveRequest { id, keys: true };
    let Ok(found) =
        endpoint.call::<pb::LeaseTimeToLiveResponse>(Method::LeaseTimeToLive, &request).await
    else {
        return;
    };
    let is_gone = endpoint.seen.ledger.lock().leases[&id].is_gone;
    let is_right = if found.ttl < 0 { is_gone } else { !was_gone && found.granted_ttl == ttl };
    assert!(is_right, "lease {id} is described wrongly: {found:?}");
}

pub(super) async fn hold_one(world: Rc<World>, mut endpoint: Endpoint) {
    let (clock, ttl) = (&world.clock, world.clock.pick(2..5));
    let Ok(id) = grant(&world, &endpoint, ttl).await else { return };
    for _ in 0..clock.pick(0..3) {
        let attach =
            put(KEYS[clock.pick(0..KEYS.len())], world.crowd.next_serial().to_string(), id);
        let _checked = write(&world, &endpoint, Operation::Put(attach)).await;
    }
    let mut stream = endpoint.open(Method::LeaseKeepAlive);
    while world.crowd.is_calling() && !clock.one_in(6) {
        // Some come just as the lease runs out.
        clock.nap(if clock.one_in(4) { ttl as u64 * 1000 + 400 } else { 1000 }).await;
        match renew(&world, &endpoint, &mut stream, id).await {
            Some(0) => return,
            Some(_) if clock.one_in(8) => ask_time_left(&endpoint, id, ttl).await,
            Some(_) => {}
            None => {
                endpoint = world.other_endpoint_of(&endpoint);
                stream = endpoint.open(Method::LeaseKeepAlive);
            }
        }
    }
    if clock.one_in(3) {
        let revoking = revoke(&endpoint, id);
        let _checked = tokio::join!(revoking, async {
            clock.nap(10).await;
            renew(&world, &endpoint, &mut stream, id).await
        });
    }
}
