//! Log lines as etcd writes them, sent to their outputs by a thread of their own.

mod line;
mod members;
mod output;
mod queue;
mod rotation;
mod settings;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock, mpsc};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, info};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub(crate) use self::line::escape_controls;
use self::line::{Line, Severity};
pub(crate) use self::members::{describe_member, name_member};
use self::output::Output;
use self::queue::Queue;
pub(crate) use self::rotation::{LogFile, old_files};
pub(crate) use self::settings::{LogConfig, LogFormat, LogOutput, LogRotation};
use crate::etcd_version::NEWEST;

#[derive(Debug, thiserror::Error)]
#[error("cannot log to {output} (--log-outputs): {cause}")]
pub(crate) struct OutputError {
    output: String,
    cause: io::Error,
}

struct Logger {
    level: LevelFilter,
    format: LogFormat,
    queue: Arc<Queue>,
    reaches_console: bool,
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// Opens the outputs, routes `tracing` events to them, and logs the version. Only the first call
/// sets the outputs.
pub(crate) fn start(config: &LogConfig) -> Result<(), OutputError> {
    let open = |output: &LogOutput| {
        Output::open(output, config.rotation.as_ref())
            .map_err(|cause| OutputError { output: output.to_string(), cause })
    };
    let outputs = config.outputs.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    // A program that runs a server under a pseudo-terminal, to parse its log, sets no TERM.
    let has_screen =
        std::env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb");
    let for_people = has_screen && outputs.iter().all(Output::is_terminal);
    let format =
        config.format.unwrap_or(if for_people { LogFormat::Console } else { LogFormat::Json });
    let reaches_console = config.outputs.iter().any(|output| !matches!(output, LogOutput::File(_)));
    let queue = Queue::start(outputs, format);
    let logger =
        LOGGER.get_or_init(|| Logger { level: config.level, format, queue, reaches_console });
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(logger));
    info!(version = env!("CARGO_PKG_VERSION"), etcd_version = %NEWEST, "starting quorate");
    Ok(())
}

/// Waits, for a bounded time, until everything logged so far is written. Call it before exiting.
pub(crate) fn flush() {
    if let Some(logger) = LOGGER.get() {
        logger.queue.flush();
    }
}

/// Reports why the process is about to end, whatever the log level, and never to a file alone.
#[track_caller]
pub(crate) fn fatal(reason: &dyn Display) {
    let logger = LOGGER.get();
    if let Some(logger) = logger {
        let caller = std::panic::Location::caller();
        let line = Line::new(Severity::Fatal, caller.file(), caller.line(), reason.to_string());
        logger.queue.push(line.severity, line.render(logger.format));
        logger.queue.flush();
    }
    if !logger.is_some_and(|logger| logger.reaches_console) {
        let _ = writeln!(io::stderr(), "quorate: {}", escape_controls(&reason.to_string()));
    }
}

/// Runs `work`, and returns the warnings that it logs on this thread instead of writing them.
pub(crate) fn warnings_of<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    struct Collector(mpsc::Sender<String>);

    impl<S: Subscriber> Layer<S> for Collector {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            if *event.metadata().level() == Level::WARN {
                let _ = self.0.send(Line::from_event(event).text());
            }
        }
    }

    let (sender, warnings) = mpsc::channel();
    let collector = tracing_subscriber::registry().with(Collector(sender));
    (tracing::subscriber::with_default(collector, work), warnings.try_iter().collect())
}

/// Runs `work`. In a command, which has no log, its warnings go to standard error.
pub(crate) fn showing_warnings<T>(work: impl FnOnce() -> T) -> T {
    if LOGGER.get().is_some() {
        return work();
    }
    let (outcome, warnings) = warnings_of(work);
    for warning in warnings {
        let _ = writeln!(io::stderr(), "quorate: {warning}");
    }
    outcome
}

/// A member that has lost one of its threads must not go on looking healthy.
pub(crate) fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        let mut reason = format!("thread {} {panic}", thread.name().unwrap_or("without a name"));
        let backtrace = std::backtrace::Backtrace::capture();
        if backtrace.status() == std::backtrace::BacktraceStatus::Captured {
            reason += &format!("\n{backtrace}");
        }
        fatal(&reason);
        std::process::abort();
    }));
}

impl<S: Subscriber> Layer<S> for &'static Logger {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        self.wants(metadata)
    }

    fn register_callsite(&self, metadata: &'static Metadata<'_>) -> tracing::subscriber::Interest {
        if self.wants(metadata) {
            tracing::subscriber::Interest::always()
        } else {
            tracing::subscriber::Interest::never()
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = Line::from_event(event);
        self.queue.push(line.severity, line.render(self.format));
    }
}

impl Logger {
    /// Libraries log headers and payloads at their lower levels, so only their errors get through.
    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        let is_ours = ["quorate", "raft"].iter().any(|name| metadata.target().starts_with(name));
        let level = *metadata.level();
        metadata.is_event() && level <= self.level && (is_ours || level == Level::ERROR)
    }
}
