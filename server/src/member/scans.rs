//! Passes over all the data. Any number may be asked for; few run at once.

use std::sync::Arc;

use quorate_proto::error;
use tokio::sync::Semaphore;

use crate::metrics::CallClock;
use crate::runtime::Runtime;
use crate::service::RpcResult;

const AT_ONCE: usize = 4;

#[derive(Clone)]
pub(super) struct Scans {
    runtime: Runtime,
    turns: Arc<Semaphore>,
}

impl Scans {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self { runtime, turns: Semaphore::new(AT_ONCE).into() }
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        name: &str,
        scan: impl FnOnce() -> T + Send + 'static,
    ) -> RpcResult<T> {
        let in_turn = async {
            let turn = self.turns.clone().acquire_owned().await.map_err(|_| error::STOPPED)?;
            let scan = move || {
                let _turn = turn;
                scan()
            };
            self.runtime.in_background(name, scan).await
        };
        CallClock::current().pause_during(in_turn).await
    }
}
