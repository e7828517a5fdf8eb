//! How a member's run ends, and what it leaves on its disk for the next.

use std::convert::Infallible;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{FusedFuture, try_join};
use tracing::{info, warn};

use crate::bootstrap::auto;
use crate::bootstrap::barred::Bar;
use crate::config::Config;
use crate::logging::describe_member;
use crate::member::RunningMember;
use crate::net::BoxError;
use crate::replica::driver::Halt;
use crate::startup::replaces_itself;

#[derive(Debug, PartialEq)]
pub(crate) enum Ending {
    Stopped,
    /// The member is to start afresh, which sets its files aside and joins under a new ID.
    Rejoin,
}

pub(crate) enum Cause {
    Halt(Halt),
    NeverReady(BoxError),
    Signal,
}

/// Runs `serve` once the member is ready, until there is cause to stop.
pub(crate) async fn serve_until_cause(
    running: &RunningMember,
    serve: impl Future<Output = ()>,
    signal: impl Future<Output = ()>,
) -> Cause {
    let in_service = async {
        running.check_data().await?;
        let mut ready = pin!(running.become_ready().fuse());
        tokio::select! {
            biased;
            ready = &mut ready => ready?,
            // It may never be ready, and what it holds can still be read.
            () = running.stuck() => {}
        }
        let late = async { if ready.is_terminated() { Ok(()) } else { ready.await } };
        try_join(late, serve.map(Ok)).await?;
        std::future::pending::<Result<Infallible, BoxError>>().await
    };
    tokio::select! {
        biased;
        halt = running.halted() => Cause::Halt(halt),
        Err(error) = in_service => Cause::NeverReady(error),
        () = signal => Cause::Signal,
    }
}

/// `drain` stops taking calls, and waits for those under way. A further signal cuts the stop short.
pub(crate) async fn stop<Drained: Future<Output = ()>>(
    running: RunningMember,
    cause: Cause,
    config: &Config,
    drain: impl FnOnce() -> Drained,
    signal: impl Future<Output = ()>,
) -> Result<Ending, BoxError> {
    let was_told_to_stop = matches!(cause, Cause::Signal);
    let outcome = match cause {
        Cause::Halt(halt) => match after(halt, config, &running)? {
            Ending::Stopped => Ok(Ending::Stopped),
            Ending::Rejoin => return Ok(Ending::Rejoin),
        },
        Cause::NeverReady(error) => Err(error),
        Cause::Signal => {
            running.resign().await;
            Ok(Ending::Stopped)
        }
    };
    let stopped = async {
        let drained = drain();
        running.end_streams();
        drained.await;
        running.wait_for_release(was_told_to_stop).await;
        running.stop().await;
    };
    tokio::select! {
        biased;
        () = stopped => info!("stopped"),
        () = signal => {}
    }
    outcome
}

/// Only `Stopped` is worth a drain: after the others, nothing more may be acknowledged.
fn after(halt: Halt, config: &Config, running: &RunningMember) -> Result<Ending, BoxError> {
    match halt {
        Halt::Removed => warn!(
            "this member has been removed from its cluster, and is stopping. To use the machine \
             again, add it as a new member and give it an empty --data-dir"
        ),
        Halt::Dropped { witness } => {
            warn!("{}", Bar::Dropped.record(&running.dir, &describe_member(witness)))
        }
        Halt::Failed(cause) => return Err(cause.into()),
        Halt::LostEntries(evidence) => {
            let loss = Bar::LostEntries.record(&running.dir, &evidence);
            if !replaces_itself(config) {
                return Err(loss.into());
            }
            auto::note_peers(&running.dir, &running.other_members())?;
            return Ok(Ending::Rejoin);
        }
    }
    Ok(Ending::Stopped)
}
