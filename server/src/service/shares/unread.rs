//! When a reply that is not being read must give up its room.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::reports::Action;
use super::{Budget, Party, Standing};

/// For another client that has no room at all.
const AT_ONCE: Duration = Duration::from_secs(1);
/// For a party that has far less. Replies take turns on a slow link, and so may seem unread.
const SOON: Duration = Duration::from_secs(5);
const FAR_LESS: usize = 4;
/// For a party that has no more, as its own connection has.
const IN_THE_END: Duration = Duration::from_secs(30);
/// It is then dropped anyway, since it keeps compacted values on disk.
const FOR_NOBODY: Duration = Duration::from_secs(300);

impl Party {
    /// For the transport of this call, which is then to break the reply off.
    pub(crate) fn must_give_way(&self, unread_for: Duration) -> bool {
        let is_held = |budget: &Budget| self.0.rooms[*budget as usize].load(Relaxed) > 0;
        let is_needed = |budget: &Budget| match budget {
            Budget::Pages | Budget::Lists | Budget::WholeReplies | Budget::Backups => {
                unread_for >= AT_ONCE && unread_for >= self.patience_in(*budget)
            }
            Budget::Sending => unread_for >= SOON && self.standing(*budget) == Standing::Overdrawn,
            _ => false,
        };
        let needed = Budget::ALL.into_iter().filter(is_held).find(is_needed);
        needed.inspect(|budget| self.report(budget.name(), Action::BrokenOff)).is_some()
    }

    fn patience_in(&self, budget: Budget) -> Duration {
        let (of_client, of_connection) = self.holdings(budget);
        // A petty room would free nothing.
        if of_connection == 0 {
            return FOR_NOBODY;
        }
        let beside = |theirs: usize, own: usize| {
            (theirs <= own).then_some(if FAR_LESS * theirs <= own { SOON } else { IN_THE_END })
        };
        let patience = |waiter: &Party| match waiter.holdings(budget) {
            (_, theirs) if waiter.place().client == self.place().client => {
                beside(theirs, of_connection)
            }
            (0, _) => Some(AT_ONCE),
            (theirs, _) => beside(theirs, of_client),
        };
        self.0.shares.pool(budget).least_of_waiters(patience).unwrap_or(FOR_NOBODY)
    }
}
