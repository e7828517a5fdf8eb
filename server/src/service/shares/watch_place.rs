//! What an open watch counts against, on a member and on a proxy alike.

use quorate_proto::etcdserverpb::WatchCreateRequest;

use super::{Budget, Counted, Limit, Party, Room};
use crate::service::RpcResult;

/// What a watch takes beside its keys.
const WATCH_BYTES: usize = 512;

pub(crate) struct WatchPlace {
    counted: Option<Counted>,
    _room: Room,
}

impl WatchPlace {
    /// The server has cancelled it. It still takes memory, until the client cancels it too.
    pub(crate) fn end(&mut self) {
        self.counted = None;
    }
}

impl Party {
    pub(crate) fn open_watch(&self, request: &WatchCreateRequest) -> RpcResult<WatchPlace> {
        // The matcher has a copy of the keys.
        let bytes = WATCH_BYTES + 2 * (request.key.len() + request.range_end.len());
        let counted = Some(self.open(Limit::Watches)?);
        Ok(WatchPlace { counted, _room: self.take(Budget::Watches, bytes)? })
    }
}
