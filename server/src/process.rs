//! The life of a process that serves: its first runtime, and the signals that end it.

use quorate_proto::THREAD_STACK_BYTES;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use crate::net::BoxError;
use crate::{allocator, systemd, telemetry};

/// On a thread of its own, since the main thread's stack is not ours to size.
pub(crate) fn run<T: Send + 'static, Serving: Future<Output = Result<T, BoxError>>>(
    serve: impl FnOnce() -> Serving + Send + 'static,
) -> Result<T, BoxError> {
    allocator::return_freed_memory()?;
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_stack_size(THREAD_STACK_BYTES)
            .build()?;
        let outcome = runtime.block_on(serve());
        runtime.shutdown_background();
        telemetry::finish();
        outcome
    };
    let thread = std::thread::Builder::new().name("chores".into()).stack_size(THREAD_STACK_BYTES);
    thread.spawn(run)?.join().map_err(|_| "the server panicked")?
}

pub(crate) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub(crate) fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// The name of the next signal.
    pub(crate) async fn next(&mut self) -> &'static str {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => "terminated",
            _ = interrupt.recv() => "interrupt",
        }
    }

    /// For a server, which tells its log and systemd.
    pub(crate) async fn received(&mut self) {
        let signal = self.next().await;
        info!(signal, "received signal; shutting down");
        systemd::notify("STOPPING=1");
    }
}
