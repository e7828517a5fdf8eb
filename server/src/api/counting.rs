//! Tells a member's counters about calls, for `quorate top`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use quorate_proto::{Method, RpcError, Shape, error};

use super::Api;
use crate::insight::request_keys::RequestKeys;
use crate::insight::{Call, Insight, Load};
use crate::service::{Caller, Requests};

impl Api {
    /// `result` has the reply's length.
    pub(super) fn count_unary(
        &self,
        (method, caller, request): (Method, &Caller, &[u8]),
        result: Result<usize, &RpcError>,
        took: Duration,
    ) {
        // That is how a proxy checks on a member, and it expects the refusal.
        let is_ping =
            method == Method::Range && request.is_empty() && result == Err(&error::EMPTY_KEY);
        let Some(counters) = self.counters().filter(|_| !is_ping) else { return };
        let load = Load::of_request(request.len() + result.unwrap_or(0), took);
        counters.count(
            caller,
            Call::Rpc(method),
            RequestKeys::of(method, request).as_slice(),
            load,
        );
        if let Err(refusal) = result {
            counters.count_refusal(caller, refusal);
        }
    }

    pub(super) fn tab_for(&self, method: Method, caller: &Caller) -> Option<Arc<StreamTab>> {
        let insight = self.admin.as_ref()?.insight.clone();
        Some(StreamTab { insight, method, caller: caller.clone(), key: OnceLock::new() }.into())
    }
}

/// Each message from the client counts as a request. Those from the member count as bytes.
pub(super) struct StreamTab {
    insight: Arc<Insight>,
    method: Method,
    caller: Caller,
    /// Of a stream that answers one request.
    key: OnceLock<Vec<u8>>,
}

impl StreamTab {
    pub(super) fn count_requests(self: Arc<Self>, requests: Requests) -> Requests {
        let count = move |request: &bytes::Bytes| {
            let keys = RequestKeys::of(self.method, request);
            if let (Shape::ServerStream, [key]) = (self.method.shape(), keys.as_slice()) {
                self.key.get_or_init(|| key.to_vec());
            }
            self.count(keys.as_slice(), Load::of_request(request.len(), Duration::ZERO));
        };
        requests.inspect_ok(count).boxed()
    }

    pub(super) fn count_reply(&self, bytes: usize) {
        self.count(self.key.get().map(Vec::as_slice).as_slice(), Load::of_reply(bytes));
    }

    pub(super) fn count_refusal(&self, refusal: &RpcError) {
        self.insight.counters.count_refusal(&self.caller, refusal);
    }

    fn count(&self, keys: &[&[u8]], load: Load) {
        self.insight.counters.count(&self.caller, Call::Rpc(self.method), keys, load);
    }
}
