//! One client connection, HTTP/1.1 or HTTP/2.
//!
//! A connection and all its calls are one task. A batch of results from the apply thread then
//! costs one wake-up, and the replies leave in one write.

mod authority;
mod calls;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod http1;
mod http2;
mod inflow;
mod outflow;
mod stall;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

pub(super) use self::inflow::RequestBody;
use self::wire::Wire;
use super::context::ConnectionContext;
use super::{Api, Routes};
use crate::net::{BoxError, ConnectionInfo};

/// For a new connection to show which protocol it speaks.
const GREETING_TIMEOUT: Duration = Duration::from_secs(120);
/// For calls under way when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// For the last bytes to reach the client.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

impl Api {
    /// Serves one connection until it closes. On `stop`, the client is told to go away and the
    /// calls under way may finish.
    pub(crate) async fn serve_connection(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        info: ConnectionInfo,
        routes: Routes,
        stop: CancellationToken,
    ) {
        let wire = Wire::new(stream);
        let remote = info.remote.map(tracing::field::display);
        // A token of its own keeps each poll off a lock that all connections share.
        let connection = Arc::new(ConnectionContext::new(self, info, routes, stop.child_token()));
        tokio::select! {
            biased;
            ended = serve(&connection, &wire) => if let Err(error) = ended {
                debug!(remote, %error, "client connection failed");
            },
            () = overstays(&connection.stop) => debug!(remote, "closing a busy connection"),
        }
        _ = timeout(CLOSE_TIMEOUT, wire.close()).await;
    }
}

async fn serve<S>(connection: &Arc<ConnectionContext>, wire: &Wire<S>) -> Result<(), BoxError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let greeting = timeout(GREETING_TIMEOUT, wire.is_http2());
    match connection.stop.run_until_cancelled(greeting).await {
        Some(is_http2) => match is_http2?? {
            true => http2::serve(connection, wire).await,
            false => Box::pin(http1::serve(connection, wire)).await,
        },
        None => Ok(()),
    }
}

async fn overstays(stop: &CancellationToken) {
    stop.cancelled().await;
    sleep(DRAIN_TIMEOUT).await;
}
