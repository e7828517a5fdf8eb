//! Hands the state's latest view from the apply thread to readers, without a lock.
//!
//! While a view is published, apply must copy every node that it changes. So on a member that
//! nobody reads from, the view is withdrawn for the length of each batch.

use std::sync::atomic::{AtomicI64, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::state::View;

/// Batches after a read for which the view stays published throughout.
const BATCHES_OF_INTEREST: u8 = 16;

struct Slot {
    view: ArcSwapOption<View>,
    interest: AtomicU8,
    published: watch::Sender<()>,
    pins: Mutex<Vec<Weak<AtomicI64>>>,
    listeners: Mutex<Vec<Weak<dyn ViewListener>>>,
}

pub(crate) trait ViewListener: Send + Sync {
    /// On the apply thread, so it must be quick, and never wait.
    fn view_published(&self);
}

#[derive(Clone)]
pub(crate) struct Views(Arc<Slot>);

impl Views {
    pub(crate) fn new(view: View) -> Self {
        Self(Arc::new(Slot {
            view: ArcSwapOption::from_pointee(view),
            interest: AtomicU8::new(0),
            published: watch::Sender::new(()),
            pins: Mutex::default(),
            listeners: Mutex::default(),
        }))
    }

    /// Holds every write that this member has acknowledged.
    pub(crate) async fn current(&self) -> Arc<View> {
        if let Some(view) = self.try_current() {
            return view;
        }
        let mut published = self.0.published.subscribe();
        loop {
            if let Some(view) = self.try_current() {
                return view;
            }
            // The sender lives in `self`, so this cannot fail.
            let _ = published.changed().await;
        }
    }

    /// `None` while it is withdrawn.
    pub(crate) fn try_current(&self) -> Option<Arc<View>> {
        // Most reads only load, so that cores do not fight over the cache line.
        if self.0.interest.load(Relaxed) < BATCHES_OF_INTEREST / 2 {
            self.0.interest.store(BATCHES_OF_INTEREST, Relaxed);
        }
        self.0.view.load_full()
    }

    pub(crate) fn subscribe(&self) -> ViewChanges {
        ViewChanges { views: self.clone(), published: self.0.published.subscribe() }
    }

    pub(crate) fn add_listener(&self, listener: Weak<dyn ViewListener>) {
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// The first view that satisfies `is_ready`.
    pub(crate) async fn wait_for(&self, is_ready: impl Fn(&View) -> bool) -> Arc<View> {
        let mut changes = self.subscribe();
        let mut view = self.current().await;
        while !is_ready(&view) {
            drop(view);
            view = changes.changed().await;
        }
        view
    }

    /// Holds all history until the pin is moved. Its holder must never wait for a client.
    pub(crate) fn pin_history(&self) -> HistoryPin {
        let revision = Arc::default();
        let mut pins = self.0.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Arc::downgrade(&revision));
        HistoryPin(revision)
    }

    pub(crate) fn is_pinned_before(&self, revision: i64) -> bool {
        self.0.pins.lock().iter().filter_map(Weak::upgrade).any(|pin| pin.load(Relaxed) < revision)
    }

    /// For the apply thread, which must `publish` next.
    pub(super) fn withdraw_if_unread(&self) {
        if self.0.interest.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            self.0.view.store(None);
        }
    }

    pub(crate) fn publish(&self, view: View) {
        self.0.view.store(Some(Arc::new(view)));
        self.0.published.send_replace(());
        self.0.listeners.lock().iter().filter_map(Weak::upgrade).for_each(|it| it.view_published());
    }
}

/// Delays the trimming of compacted events that its holder has yet to see.
pub(crate) struct HistoryPin(Arc<AtomicI64>);

impl HistoryPin {
    pub(crate) fn move_to(&self, first_unseen: i64) {
        self.0.store(first_unseen, Relaxed);
    }
}

pub(crate) struct ViewChanges {
    views: Views,
    published: watch::Receiver<()>,
}

impl ViewChanges {
    /// The latest view, once one has been published since the last call returned. Cancel-safe.
    pub(crate) async fn changed(&mut self) -> Arc<View> {
        loop {
            let _ = self.published.changed().await;
            // If it is withdrawn again, another is about to be published.
            if let Some(view) = self.views.try_current() {
                return view;
            }
        }
    }
}
