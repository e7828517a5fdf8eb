//! Lease renewals. One does no harm if it is made twice, so an unanswered one is sent again.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::{LeaseKeepAliveRequest, LeaseKeepAliveResponse};

use super::relay::{Conversation, RelayQueues};
use super::upstream::Upstream;
use crate::service::{RpcResult, decode};

const MAX_UNANSWERED: usize = 1024;

#[derive(Default)]
pub(super) struct KeepAlives {
    unanswered: VecDeque<LeaseKeepAliveRequest>,
}

impl Conversation for KeepAlives {
    const METHOD: Method = Method::LeaseKeepAlive;

    fn takes_request(&self) -> bool {
        self.unanswered.len() < MAX_UNANSWERED
    }

    fn on_request(&mut self, request: Bytes, out: &mut RelayQueues) -> RpcResult<()> {
        let request = decode(request)?;
        out.ask(&request);
        self.unanswered.push_back(request);
        Ok(())
    }

    fn on_reply(&mut self, reply: Bytes, out: &mut RelayQueues) -> RpcResult<()> {
        let LeaseKeepAliveResponse { id, .. } = decode(reply.clone())?;
        if let Some(answered) = self.unanswered.iter().position(|request| request.id == id) {
            self.unanswered.remove(answered);
        }
        out.for_client.push_back(reply);
        Ok(())
    }

    fn resume(&mut self, _: &Arc<Upstream>, out: &mut RelayQueues) {
        self.unanswered.iter().for_each(|request| out.ask(request));
    }

    fn is_complete(&self) -> bool {
        self.unanswered.is_empty()
    }
}
