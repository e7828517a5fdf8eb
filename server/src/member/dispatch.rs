//! From an RPC to its handler, with the checks that every call passes first.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use quorate_proto::etcdserverpb::AlarmType;
use quorate_proto::{Code, Method, RpcError, error};

use super::Member;
use crate::concurrency;
use crate::service::{
    Caller, Probe, Replies, Reply, Requests, RpcResult, Service, Shares, Versions, cut_short,
    decode,
};

impl Service for Member {
    fn is_member(&self) -> bool {
        true
    }

    fn shares(&self) -> &Arc<Shares> {
        &self.log.shares
    }

    fn user_of(&self, token: &str) -> Option<Arc<str>> {
        self.board.auth().enabled().then(|| self.access.authenticator.user_of(token))?
    }

    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        let Some(auditor) = &self.auditor else { return self.route(method, caller, request) };
        auditor
            .follow((method, caller, &request), self.route(method, caller, request.clone()))
            .boxed()
    }

    fn stream(
        self: Arc<Self>,
        method: Method,
        caller: Caller,
        requests: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>> {
        let opened = self.check_available(method, &caller).and_then(|()| {
            let end = self.end_of_service(method, caller.require_leader);
            let replies = match method {
                Method::Watch => self.watches.clone().open(caller, requests),
                Method::LeaseKeepAlive => self.keep_alive(caller, requests),
                Method::Observe => {
                    concurrency::observe(self.clone(), self.runtime.clone(), caller, requests)
                }
                Method::RangeStream => self
                    .answer_one((method, caller, requests), |it, caller, request| {
                        it.kv.clone().range_stream(caller, request)
                    }),
                Method::Snapshot => self
                    .answer_one((method, caller, requests), |it, caller, request| {
                        it.maintenance.clone().backup(caller, request)
                    }),
                _ => return Err(RpcError::new(Code::Internal, "the method has no stream")),
            };
            Ok(cut_short(replies, end))
        });
        async { opened }.boxed()
    }

    fn probe(&self, probe: Probe) -> BoxFuture<'_, Result<(), String>> {
        let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
        async move {
            match probe {
                Probe::SerializableRead => {
                    let _: () = drop(self.board.views.current().await);
                    Ok(())
                }
                Probe::LinearizableRead => self.log.linearize().await.map_err(|e| e.to_string()),
                Probe::HasLeader => require(self.board.has_leader(), "RAFT NO LEADER"),
                Probe::NoCorruptAlarm => {
                    let view = self.board.views.current().await;
                    require(!view.has_alarm(AlarmType::Corrupt), "alarm activated: CORRUPT")
                }
                Probe::NoSpaceAlarm => {
                    let view = self.board.views.current().await;
                    require(!view.has_alarm(AlarmType::Nospace), "alarm activated: NOSPACE")
                }
                Probe::NonLearner => require(!self.board.is_learner(), "not supported for learner"),
                Probe::DiskResponds => self.monitor.disk_fault().map_or(Ok(()), Err),
            }
        }
        .boxed()
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        async { Ok(self.versions.report(false)) }.boxed()
    }
}

impl Member {
    fn route<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        // Each arm boxes its own future, so that a put does not pay for the largest of them.
        macro_rules! to {
            ($concern:ident.$handler:ident) => {
                async move { self.$concern.$handler(caller, decode(request)?).await }.boxed()
            };
        }
        if let Err(refusal) = self.check_available(method, caller) {
            return async { Err(refusal) }.boxed();
        }
        if method != Method::Status {
            caller.party.note_call();
        }
        match method {
            Method::Range => to!(kv.range),
            Method::Put => to!(kv.put),
            Method::DeleteRange => to!(kv.delete_range),
            Method::Txn => to!(kv.txn),
            Method::Compact => to!(kv.compact),
            Method::LeaseGrant => to!(leases.grant),
            Method::LeaseRevoke => to!(leases.revoke),
            Method::LeaseTimeToLive => to!(leases.time_to_live),
            Method::LeaseLeases => to!(leases.list),
            Method::MemberAdd => to!(members.member_add),
            Method::MemberRemove => to!(members.member_remove),
            Method::MemberUpdate => to!(members.member_update),
            Method::MemberList => to!(members.member_list),
            Method::MemberPromote => to!(members.member_promote),
            Method::Alarm => to!(maintenance.alarm),
            Method::Status => to!(maintenance.report_status),
            Method::Defragment => to!(maintenance.defragment),
            Method::Hash => to!(maintenance.hash),
            Method::HashKV => to!(maintenance.hash_kv),
            Method::MoveLeader => to!(maintenance.move_leader),
            Method::Downgrade => to!(maintenance.downgrade),
            _ if method.service() == Method::Authenticate.service() => {
                self.accounts.call(method, caller, request).boxed()
            }
            _ => async move {
                let service = self.this.upgrade().ok_or(error::STOPPED)?;
                concurrency::call(service, self.runtime.clone(), method, caller, request).await
            }
            .boxed(),
        }
    }

    /// For a stream that answers one request.
    fn answer_one<M: prost::Message + Default, F: Future<Output = RpcResult<Replies>> + Send>(
        self: Arc<Self>,
        (method, caller, mut requests): (Method, Caller, Requests),
        handle: impl FnOnce(&Self, Caller, M) -> F + Send + 'static,
    ) -> Replies {
        let opened = async move {
            let missing = RpcError::new(Code::Internal, "the call has no request message");
            let request = requests.next().await.ok_or(missing)??;
            let open = handle(&self, caller.clone(), decode(request.clone())?);
            match &self.auditor {
                Some(auditor) => auditor.follow((method, &caller, &request), open).await,
                None => open.await,
            }
        };
        opened.try_flatten_stream().boxed()
    }

    /// Renewals are too many to log, but one that is denied ends its stream.
    fn keep_alive(&self, caller: Caller, requests: Requests) -> Replies {
        let replies = self.leases.clone().keep_alive(caller.clone(), requests);
        let Some(auditor) = self.auditor.clone() else { return replies };
        let log_refusal = move |refusal: &RpcError| {
            let line = auditor.log.begin_call(Method::LeaseKeepAlive, &caller, &Bytes::new());
            line.into_iter().for_each(|line| auditor.end(line, &caller, Some(refusal)));
        };
        replies.inspect_err(log_refusal).boxed()
    }

    fn check_available(&self, method: Method, caller: &Caller) -> RpcResult<()> {
        // Any other error would be tried again here, as by a waiter that leaves a lock's line.
        if self.board.has_halted() {
            return Err(error::STOPPED);
        }
        // A range is refused later, unless it turns out to be serializable.
        // etcd's learners refuse HashKV too, but it is how to check one before its promotion.
        if !matches!(method, Method::Status | Method::Range | Method::Snapshot | Method::HashKV) {
            self.board.check_not_learner()?;
        }
        if self.board.apply_is_blocked() && needs_apply(method) && *self.monitor.is_stuck.borrow() {
            return Err(stuck());
        }
        if caller.require_leader && !self.board.has_leader() && *self.monitor.is_leaderless.borrow()
        {
            return Err(error::NO_LEADER);
        }
        Ok(())
    }

    /// Resolves to the error with which a stream is to end.
    fn end_of_service(&self, method: Method, require_leader: bool) -> BoxFuture<'static, RpcError> {
        // A child has a lock of its own, which each poll of the stream takes.
        let stopping = self.stopping.child_token();
        let mut is_leaderless = self.monitor.is_leaderless.subscribe();
        let mut is_stuck = self.monitor.is_stuck.subscribe();
        async move {
            tokio::select! {
                biased;
                () = stopping.cancelled() => error::STOPPED,
                _ = is_leaderless.wait_for(|&is| is), if require_leader => error::NO_LEADER,
                _ = is_stuck.wait_for(|&is| is), if needs_apply(method) => stuck(),
            }
        }
        .boxed()
    }
}

/// A write would take effect on the other members unanswered, and a watch would fall silent.
fn needs_apply(method: Method) -> bool {
    use Method::*;
    !matches!(
        method,
        Status | Range | RangeStream | Snapshot | HashKV | MemberList | LeaseKeepAlive
    )
}

fn stuck() -> RpcError {
    let text = "this member cannot apply writes until a damaged value is mended, which its log \
                names; use another member";
    RpcError::new(Code::Unavailable, text)
}
