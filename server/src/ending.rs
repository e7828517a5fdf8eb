//! How a member's run ends, and what it leaves on its disk for the next.

use tracing::warn;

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

/// Only `Stopped` is worth a drain: after the others, nothing more may be acknowledged.
pub(crate) fn after(
    halt: Halt,
    config: &Config,
    running: &RunningMember,
) -> Result<Ending, BoxError> {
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
