//! The audit log: a line of JSON for each change, admin call, login and denial.
//!
//! A call gets a `Pending` line when it arrives. If it proposes an entry, the line goes with the
//! proposal and ends with the entry's result, so a caller cannot avoid it by hanging up.

mod event;
mod line;
mod pending;
mod queue;
mod refusals;
mod search;
mod subject;
mod touch;
mod writer;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quorate_proto::Method;

pub(crate) use self::event::Verdict;
use self::event::{Class, Event};
pub(crate) use self::line::Line;
pub(crate) use self::pending::{Pending, Slot};
use self::queue::Queue;
use self::subject::Subject;
pub(crate) use self::touch::Action;
use self::writer::{CUT_OFF, START, STOP, Writer, was_cut_off};
use crate::service::Caller;
use crate::service::shares::OWN_NAME;
use crate::state::Lease;

/// Lines that wait for longer are reported.
pub(crate) const STALL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct AuditSettings {
    pub path: PathBuf,
    /// If there are any, changes and reads of other keys are left out.
    pub prefixes: Vec<Bytes>,
    pub with_reads: bool,
    pub max_file_bytes: u64,
    /// `None` keeps them all.
    pub max_old_files: Option<usize>,
}

pub(crate) struct Audit {
    settings: AuditSettings,
    queue: Arc<Queue>,
}

impl Audit {
    pub(crate) fn open(settings: AuditSettings, member: &str) -> Result<Arc<Self>, String> {
        let (queue, was_cut_off) = (Arc::new(Queue::default()), was_cut_off(&settings.path));
        let start = || -> io::Result<_> {
            let (writer, queue) = (Writer::open(settings.clone(), member)?, queue.clone());
            std::thread::Builder::new().name("audit".into()).spawn(move || writer.run(&queue))
        };
        let path = settings.path.display();
        start().map_err(|cause| format!("cannot write to {path} (--audit-log): {cause}"))?;
        let details = Vec::from_iter(was_cut_off.then(|| (CUT_OFF, "true".into())));
        queue.push(Event { details, ..Event::about_the_log(START) });
        Ok(Arc::new(Self { settings, queue }))
    }

    /// Waits, for a bounded time, until every line is written.
    pub(crate) fn close(&self) {
        self.queue.push(Event::about_the_log(STOP));
        let lines = self.queue.flush();
        if lines > 0 {
            tracing::error!(lines, "dropped audit lines, because the file takes no writes");
        }
    }

    /// How long the oldest line that is not written yet has waited, at the least.
    pub(super) fn waited(&self) -> Duration {
        self.queue.waited()
    }

    /// A file that hangs drops nothing until the queue is full, which can take hours.
    pub(super) fn warn_if_stalled(&self) {
        if self.waited() > STALL {
            tracing::warn!(waited = ?self.waited(), "audit lines wait; check the disk of --audit-log");
        }
    }

    /// `None` if no outcome of this call would be logged.
    pub(crate) fn begin_call(
        self: &Arc<Self>,
        method: Method,
        caller: &Caller,
        request: &Bytes,
    ) -> Option<Pending> {
        Some(Pending::new(self.clone(), method.name(), Some(caller), Subject::of(method, request)?))
    }

    pub(crate) fn begin_watch(
        self: &Arc<Self>,
        caller: &Caller,
        key: &[u8],
        end: &[u8],
    ) -> Pending {
        Pending::new(self.clone(), Method::Watch.name(), Some(caller), Subject::watch(key, end))
    }

    pub(crate) fn begin_admin(
        self: &Arc<Self>,
        operation: &'static str,
        caller: &Caller,
    ) -> Pending {
        Pending::new(self.clone(), operation, Some(caller), Subject::bare(Class::Admin))
    }

    pub(crate) fn begin_expiry(self: &Arc<Self>, id: i64, lease: Option<&Lease>) -> Pending {
        let mut line = Pending::new(self.clone(), "LeaseExpire", None, Subject::lease_end(id));
        line.expect_to_end(lease);
        line
    }

    /// For a change that the member makes unasked, with the request that would have asked for it.
    pub(crate) fn begin_own(
        self: &Arc<Self>,
        method: Method,
        request: &impl prost::Message,
    ) -> Option<Pending> {
        let subject = Subject::of(method, &request.encode_to_vec().into())?;
        Some(Pending::new(self.clone(), method.name(), None, subject))
    }

    fn submit(&self, mut event: Event) {
        if event.origin.is_none() {
            event.user = Some(OWN_NAME.into());
        }
        if self.settings.wants(&event) {
            event.shorten_if_refused();
            self.queue.push(event);
        }
    }
}

impl AuditSettings {
    fn wants(&self, event: &Event) -> bool {
        let is_in_scope = || {
            let touches = |prefix: &Bytes| event.touches.iter().any(|it| it.overlaps(prefix));
            // A lease may have very many keys, so the writer looks at them.
            self.prefixes.is_empty() || event.lease.is_some() || self.prefixes.iter().any(touches)
        };
        match event.class {
            _ if event.is_denial() => true,
            Class::Admin | Class::Login => true,
            Class::Change => is_in_scope(),
            Class::Read => self.with_reads && event.origin.is_some() && is_in_scope(),
            Class::Routine => false,
        }
    }

    fn covers(&self, key: &[u8]) -> bool {
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}
