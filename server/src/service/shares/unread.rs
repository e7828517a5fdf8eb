//! When a reply that is not being read must give up its room.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::reports::Action;
use super::{Budget, Party, Standing};

/// For another client, unless that holds more.
const FOR_ANOTHER_CLIENT: Duration = Duration::from_secs(1);
/// One client's replies take turns on a slow link, and so may seem unread for a while.
const FOR_ANOTHER_CONNECTION: Duration = Duration::from_secs(5);
const FOR_ITS_OWN_CONNECTION: Duration = Duration::from_secs(30);
/// It is then dropped anyway, since it keeps compacted values on disk.
const FOR_NOBODY: Duration = Duration::from_secs(300);

impl Party {
    /// For the transport of this call, which is then to break the reply off.
    pub(crate) fn must_give_way(&self, unread_for: Duration) -> bool {
        let is_held = |budget: &Budget| self.0.rooms[*budget as usize].load(Relaxed) > 0;
        let is_needed = |budget: &Budget| match budget {
            Budget::Pages | Budget::Lists | Budget::WholeReplies | Budget::Backups => {
                unread_for >= self.patience_in(*budget)
            }
            Budget::Sending => {
                unread_for >= FOR_ANOTHER_CONNECTION
                    && self.standing(*budget) == Standing::Overdrawn
            }
            _ => false,
        };
        let needed = Budget::ALL.into_iter().filter(is_held).find(is_needed);
        needed.inspect(|budget| self.report(budget.name(), Action::BrokenOff)).is_some()
    }

    fn patience_in(&self, budget: Budget) -> Duration {
        let (of_client, of_connection) = self.holdings(budget);
        let patience = |waiter: &Party| match waiter.holdings(budget) {
            // A petty room would free nothing.
            _ if of_connection == 0 => None,
            (theirs, _) if waiter.place().client != self.place().client => {
                (theirs <= of_client).then_some(FOR_ANOTHER_CLIENT)
            }
            _ if waiter.place() == self.place() => Some(FOR_ITS_OWN_CONNECTION),
            (_, theirs) => (theirs <= of_connection).then_some(FOR_ANOTHER_CONNECTION),
        };
        self.0.shares.pool(budget).least_of_waiters(patience).unwrap_or(FOR_NOBODY)
    }
}
