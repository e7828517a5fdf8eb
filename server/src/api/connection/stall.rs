//! Notices a reply that is not being read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, Sleep, sleep};

use crate::service::Party;

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Stall {
    timer: Option<Pin<Box<Sleep>>>,
    written: usize,
    /// Counted in looks, so that a pause of this process is not held against the client.
    unread_for: Duration,
}

impl Stall {
    /// For a sender that waits for its client. Ready once the reply must be broken off.
    /// `written` changes whenever the client has taken more.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, written: usize, party: &Party) -> Poll<()> {
        if self.written != written {
            (self.written, self.unread_for) = (written, Duration::ZERO);
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(LOOK_EVERY)));
        loop {
            ready!(timer.poll_unpin(cx));
            if party.must_give_way(self.unread_for) {
                return Poll::Ready(());
            }
            self.unread_for += LOOK_EVERY;
            timer.as_mut().reset(Instant::now() + LOOK_EVERY);
        }
    }
}
