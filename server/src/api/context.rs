use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Api, Routes};
use crate::net::ConnectionInfo;

/// What the requests of one connection share.
pub(super) struct ConnectionContext {
    pub api: Arc<Api>,
    pub info: ConnectionInfo,
    pub routes: Routes,
    pub stop: CancellationToken,
    /// What takes the connection over from HTTP, after an upgrade.
    sequel: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl ConnectionContext {
    pub(super) fn new(
        api: Arc<Api>,
        info: ConnectionInfo,
        routes: Routes,
        stop: CancellationToken,
    ) -> Self {
        Self { api, info, routes, stop, sequel: Mutex::default() }
    }

    pub(super) fn continue_with(&self, sequel: impl Future<Output = ()> + Send + 'static) {
        *self.sequel.lock() = Some(sequel.boxed());
    }

    pub(super) fn take_sequel(&self) -> Option<BoxFuture<'static, ()>> {
        self.sequel.lock().take()
    }
}
