//! The commands of a transcript that are a client's calls to one member.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::v3electionpb::LeaderKey;
use quorate_proto::{Method, etcdserverpb as pb};

use super::{Stage, duration};
use crate::service::RpcResult;
use crate::simulation::clients::calls::Stream;
use crate::simulation::clients::{keys, leases, locks};
use crate::simulation::host::Endpoint;
use crate::simulation::operator;

/// Enough writes for the log to be cut.
const CHURN: usize = 25;

/// What earlier calls have given the client.
#[derive(Default)]
pub(super) struct Holdings {
    leases: RefCell<BTreeMap<&'static str, i64>>,
    elected: RefCell<LeaderKey>,
    watch: RefCell<Option<Stream>>,
}

impl Holdings {
    pub(super) async fn next_watched(&self) -> &'static str {
        let mut stream = self.watch.take().expect("nothing is watched");
        let reply = stream.next::<pb::WatchResponse>().await;
        self.watch.replace(Some(stream));
        match reply {
            Some(reply) if reply.canceled => "compacted",
            Some(reply) if reply.events.is_empty() => "ok",
            Some(_) => "an event",
            None => "the stream ended",
        }
    }
}

fn shown(outcome: RpcResult<impl Into<String>>) -> String {
    outcome.map_or_else(|error| error.to_string().replace("etcdserver: ", ""), Into::into)
}

fn done<T>(outcome: RpcResult<T>) -> String {
    shown(outcome.map(|_| "ok"))
}

impl Stage {
    pub(super) async fn call(
        &self,
        endpoint: &Endpoint,
        verb: &str,
        rest: &[&'static str],
    ) -> String {
        let world = &self.world;
        let lease = |name| self.held.leases.borrow()[name];
        let id = |name| world.member_at(self.host(name).address).expect("it is no member").id;
        let write = async |operation| done(keys::write(world, endpoint, operation).await);
        match (verb, rest) {
            ("put", [key, value]) => write(Operation::Put(keys::put(key, *value, 0))).await,
            ("fill", [key, bytes]) => {
                let value = format!("{:0>1$}", world.crowd.next_serial(), bytes.parse().unwrap());
                write(Operation::Put(keys::put(key, value, 0))).await
            }
            ("fill-key", [start, bytes]) => {
                let key = format!("{start:-<0$}", bytes.parse().unwrap());
                write(Operation::Put(keys::put(&key, "", 0))).await
            }
            ("delete-from", [key]) => write(keys::delete(world, key, "z")).await,
            ("rewrite", keys) => write(keys::rewrite(world, keys.iter().copied())).await,
            ("get" | "get-local", [key]) => {
                let range = keys::range(key, &format!("{key}\u{7f}"));
                let request = pb::RangeRequest { serializable: verb == "get-local", ..range };
                let found = keys::read(world, endpoint, request).await;
                let first = found.map(|found| found.first().map(|it| it.value.clone()));
                shown(first.map(|it| {
                    it.map_or("nothing".into(), |it| format!("\"{}\"", it.escape_ascii()))
                }))
            }
            ("churn", []) => {
                let put = |_| {
                    write(Operation::Put(keys::put(
                        "churn",
                        world.crowd.next_serial().to_string(),
                        0,
                    )))
                };
                join_all((0..CHURN).map(put)).await.swap_remove(0)
            }
            ("churn", ["deletes"]) => {
                let delete = |_| write(keys::delete(world, "absent", ""));
                join_all((0..CHURN).map(delete)).await.swap_remove(0)
            }
            ("watch", [key]) => {
                let request = pb::WatchCreateRequest { key: (*key).into(), ..Default::default() };
                let stream = endpoint.open(Method::Watch);
                stream.send(&pb::WatchRequest {
                    request_union: Some(RequestUnion::CreateRequest(request)),
                });
                self.held.watch.replace(Some(stream));
                self.held.next_watched().await.into()
            }
            ("compact", []) => done(keys::compact(endpoint, endpoint.seen.revision(), true).await),
            ("make-room", []) => done(operator::make_room(world, endpoint).await),
            ("grant", [name, ttl]) => {
                let granted = leases::grant(world, endpoint, duration(ttl).as_secs() as i64).await;
                done(granted.map(|id| self.held.leases.borrow_mut().insert(name, id)))
            }
            ("renew", [name]) => {
                let mut stream = endpoint.open(Method::LeaseKeepAlive);
                match leases::renew(world, endpoint, &mut stream, lease(name)).await {
                    Some(0) => "gone".into(),
                    Some(_) => "ok".into(),
                    None => "the stream ended".into(),
                }
            }
            ("revoke", [name]) => done(leases::revoke(endpoint, lease(name)).await),
            ("lock", [name]) => done(locks::lock(endpoint, lease(name)).await),
            ("campaign", [name, value]) => done(
                locks::campaign(endpoint, lease(name), (*value).into())
                    .await
                    .map(|it| self.held.elected.replace(it)),
            ),
            ("proclaim", [value]) => {
                let leader = self.held.elected.borrow().clone();
                done(locks::proclaim(endpoint, leader, (*value).into()).await)
            }
            ("add", [name]) => done(operator::add(endpoint, self.host(name).address, false).await),
            ("add-learner", [name]) => {
                done(operator::add(endpoint, self.host(name).address, true).await)
            }
            ("promote", [name]) => done(operator::promote(endpoint, id(name)).await),
            ("remove", [name]) => done(operator::remove(endpoint, id(name)).await),
            ("add-user", [name]) => {
                let request = pb::AuthUserAddRequest {
                    name: (*name).into(),
                    password: "secret".into(),
                    ..Default::default()
                };
                done(endpoint.call_raw(Method::UserAdd, &request).await)
            }
            ("downgrade", [version]) => {
                let action = pb::downgrade_request::DowngradeAction::Enable.into();
                done(
                    endpoint
                        .call_raw(
                            Method::Downgrade,
                            &pb::DowngradeRequest { action, version: (*version).into() },
                        )
                        .await,
                )
            }
            ("version", []) => shown(
                crate::service::Service::versions(&*endpoint.member).await.map(|it| it.cluster),
            ),
            _ => panic!("{verb} {rest:?} is no command"),
        }
    }
}
