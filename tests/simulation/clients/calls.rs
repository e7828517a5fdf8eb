//! A client's connection to one run of one member.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use quorate_proto::{Code, Method, RpcError, error};
use tokio::sync::mpsc;

use crate::member::Member;
use crate::service::{Caller, RpcResult, Service, decode};
use crate::simulation::host::Endpoint;
use crate::simulation::scheduler::Lane;

/// No fault lasts long enough to excuse a call that takes longer.
pub(in crate::simulation) const PATIENCE: Duration = Duration::from_secs(45);

fn caller(member: &Member) -> Caller {
    Caller::without_credentials(member.shares().party("simulated"))
}

fn connection_lost() -> RpcError {
    RpcError::new(Code::Unavailable, "the connection was lost")
}

/// Whether a write that ends like this may have been applied, or be applied later.
pub(in crate::simulation) fn is_uncertain(error: &RpcError) -> bool {
    [error::TIMEOUT, error::TIMEOUT_DUE_TO_LEADER_FAIL, error::STOPPED, connection_lost()]
        .contains(error)
}

impl Endpoint {
    /// For a call that may wait for as long as other clients make it.
    pub(in crate::simulation) async fn call_patiently(
        &self,
        method: Method,
        request: &impl Message,
    ) -> RpcResult<Bytes> {
        let (member, request) = (self.member.clone(), request.encode_to_vec().into());
        let call = async move {
            member.unary(method, &caller(&member), request).await?.into_bytes().await
        };
        match self.process.run(Lane::Clients, call).await {
            Some(Err(error)) if self.excuses(&error.message) => Err(connection_lost()),
            answer => answer.unwrap_or_else(|| Err(connection_lost())),
        }
    }

    /// A damaged value fails the calls that need it, or all writes, while no member gives a copy.
    pub(in crate::simulation) fn excuses(&self, complaint: &str) -> bool {
        let signs = ["is damaged in", "until a damaged value is mended"];
        self.seen.has_rotten_disk() && signs.iter().any(|sign| complaint.contains(sign))
    }

    pub(in crate::simulation) async fn call_raw(
        &self,
        method: Method,
        request: &impl Message,
    ) -> RpcResult<Bytes> {
        let answer =
            self.process.clock.within(PATIENCE, self.call_patiently(method, request)).await;
        answer.unwrap_or_else(|| panic!("a call of {} was never answered", method.name()))
    }

    pub(in crate::simulation) async fn call<R: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> RpcResult<R> {
        decode(self.call_raw(method, request).await?)
    }

    pub(in crate::simulation) fn open(&self, method: Method) -> Stream {
        let ((requests, mut sent), (to_client, replies)) =
            (mpsc::unbounded_channel(), mpsc::channel(1));
        let (member, sent) =
            (self.member.clone(), stream::poll_fn(move |context| sent.poll_recv(context)));
        self.process.spawn_on(Lane::Clients, async move {
            let serve = async {
                let mut replies = member
                    .clone()
                    .stream(method, caller(&member), sent.map(Ok).boxed())
                    .await
                    .ok()?;
                loop {
                    to_client
                        .send(replies.next().await?.ok()?.into_bytes().await.ok()?)
                        .await
                        .ok()?;
                }
            };
            tokio::select! {
                biased;
                () = to_client.closed() => {}
                None::<()> = serve => {}
            }
        });
        Stream { requests, replies }
    }
}

/// The member reads on only as its replies are taken.
pub(in crate::simulation) struct Stream {
    requests: mpsc::UnboundedSender<Bytes>,
    replies: mpsc::Receiver<Bytes>,
}

impl Stream {
    pub(in crate::simulation) fn send(&self, request: &impl Message) {
        let _has_ended = self.requests.send(request.encode_to_vec().into());
    }

    /// `None` once it has ended.
    pub(in crate::simulation) async fn next<R: Message + Default>(&mut self) -> Option<R> {
        Some(decode(self.replies.recv().await?).unwrap())
    }
}
