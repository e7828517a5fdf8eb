//! A request body, or a WebSocket's messages, as encoded messages.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body::Body;
use http_body_util::BodyExt;
use quorate_proto::{Code, Method, RpcError, Shape};
use tokio::time::timeout;

use super::split::{self, Splitter};
use super::transcode;
use crate::api::connection::RequestBody;
use crate::api::settings::BODY_TIMEOUT;
use crate::service::shares::Unfinished;
use crate::service::{Party, Requests, RpcResult};

pub(super) struct Input {
    party: Party,
    method: Method,
    data: BoxStream<'static, RpcResult<Bytes>>,
    /// A body's announced length. `None` on a WebSocket, which stays open after its last request.
    least_bytes: Option<u64>,
    splitter: Splitter,
    max_message_bytes: usize,
}

impl Input {
    pub(super) fn of_body(
        party: &Party,
        method: Method,
        body: RequestBody,
        max_message_bytes: usize,
    ) -> Self {
        let least_bytes = Some(body.size_hint().lower());
        let broken =
            |error| RpcError::new(Code::InvalidArgument, format!("the body broke off: {error}"));
        let data = body.into_data_stream().map_err(broken).boxed();
        Self { least_bytes, ..Self::of_messages(party, method, data, max_message_bytes) }
    }

    pub(super) fn of_messages(
        party: &Party,
        method: Method,
        data: BoxStream<'static, RpcResult<Bytes>>,
        max_message_bytes: usize,
    ) -> Self {
        let splitter = Splitter::new(Self::max_json_bytes(max_message_bytes));
        Self { party: party.clone(), method, data, least_bytes: None, splitter, max_message_bytes }
    }

    /// Room for base64 and the names of fields.
    pub(super) fn max_json_bytes(max_message_bytes: usize) -> usize {
        max_message_bytes.saturating_mul(2)
    }

    /// Nothing runs until the whole body of a call with one request has been read and found good.
    pub(super) async fn first(&mut self) -> RpcResult<Option<Bytes>> {
        let is_only = self.method.shape() != Shape::TwoWay && self.least_bytes.is_some();
        let limit = Self::max_json_bytes(self.max_message_bytes);
        if is_only && self.least_bytes > Some(limit as u64) {
            return Err(split::too_large(limit));
        }
        let read = async {
            let first = self.next().await?;
            // The request is not finished until its body ends, which the client may put off.
            let mut held = Unfinished::of(&self.party);
            held.grow_to(first.as_ref().map_or(0, Bytes::len))?;
            if is_only && self.next().await?.is_some() {
                return Err(RpcError::new(Code::InvalidArgument, "the body holds a second object"));
            }
            Ok(first)
        };
        let stalled = RpcError::new(Code::DeadlineExceeded, "the request's body stalled");
        timeout(BODY_TIMEOUT, read).await.unwrap_or(Err(stalled))
    }

    /// All the requests of a streaming call, given what `first` returned.
    pub(super) fn into_requests(self, first: Option<Bytes>) -> Requests {
        if self.method.shape() != Shape::TwoWay {
            return stream::iter([Ok(first.unwrap_or_default())]).boxed();
        }
        let rest = stream::try_unfold(self, |mut input| async {
            Ok(input.next().await?.map(|request| (request, input)))
        });
        stream::iter(first.map(Ok)).chain(rest).boxed()
    }

    async fn next(&mut self) -> RpcResult<Option<Bytes>> {
        let mut unfinished = Unfinished::of(&self.party);
        let json = loop {
            if let Some(json) = self.splitter.pop()? {
                break json;
            }
            unfinished.grow_to(self.splitter.buffered())?;
            match self.data.try_next().await? {
                Some(data) => self.splitter.push(&data),
                None => return self.splitter.finish().map(|()| None),
            }
        };
        let message = transcode::request(self.method, &json)?;
        let (len, limit) = (message.len(), self.max_message_bytes);
        if len > limit {
            let text = format!("grpc: received message larger than max ({len} vs. {limit})");
            return Err(RpcError::new(Code::ResourceExhausted, text));
        }
        Ok(Some(message))
    }
}
