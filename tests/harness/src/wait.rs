//! Waiting for conditions instead of sleeping.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

const POLL: Duration = Duration::from_millis(20);

/// Polls `condition` until it holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_ok(what, async || if condition().await { Ok(()) } else { Err("not so") }).await;
}

/// Repeats `attempt` until it succeeds. A timeout reports the last error.
pub async fn eventually_ok<T, E: Debug>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let started = Instant::now();
    loop {
        match in_time(what, attempt()).await {
            Ok(value) => return value,
            Err(error) if started.elapsed() > PATIENCE => {
                panic!("timed out waiting for {what}: {error:?}")
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

/// Awaits `future`, and fails the test instead of hanging it.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}
