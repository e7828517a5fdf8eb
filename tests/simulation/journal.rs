//! What happened in a run, for whoever has to understand its failure.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::time::Duration;

use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::network::Address;

thread_local! {
    /// When and where the running task is.
    static PLACE: RefCell<(Duration, Address)> = RefCell::default();
    static LINES: RefCell<String> = RefCell::default();
}

pub(super) fn enter(now: Duration, address: Address) {
    PLACE.set((now, address));
}

pub(super) fn note(line: &str) {
    let now = PLACE.with_borrow(|(now, _)| now.as_secs_f64());
    LINES.with_borrow_mut(|lines| writeln!(lines, "{now:9.4} {line}")).unwrap();
}

pub(super) fn take() -> String {
    LINES.take()
}

/// With `SIMULATION_LOG` set, the members' logs go into the journal too.
pub(super) fn capture_logs() -> Option<DefaultGuard> {
    std::env::var_os("SIMULATION_LOG")?;
    Some(tracing::subscriber::set_default(tracing_subscriber::registry().with(Logs)))
}

struct Logs;

impl<S: Subscriber> Layer<S> for Logs {
    fn on_event(&self, event: &Event, _: Context<S>) {
        if *event.metadata().level() <= Level::INFO {
            let mut line = format!("    m{}:", PLACE.with_borrow(|(_, address)| *address));
            event.record(&mut |field: &Field, value: &dyn Debug| {
                write!(line, " {field}={value:?}").unwrap()
            });
            note(&line.replace("message=", ""));
        }
    }
}
