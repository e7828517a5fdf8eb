//! Looks at the process's TLS files every few seconds, so that a certificate that is about to
//! expire, or a renewal that does not load, shows before a handshake fails.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::metrics;

const INTERVAL: Duration = Duration::from_secs(5);

static IN_USE: Mutex<Vec<Weak<dyn Files>>> = Mutex::new(Vec::new());
static LAST_SEEN: Mutex<Vec<FileState>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(crate) struct FileState {
    pub flag: String,
    /// In Unix seconds, of the certificate that is in use.
    pub expires: Option<i64>,
    /// Why the file cannot be loaded as it is now.
    pub fault: Option<String>,
}

pub(super) trait Files: Send + Sync {
    /// It blocks, to reload those that have changed.
    fn file_states(&self) -> Vec<FileState>;
}

pub(super) fn register<F: Files + 'static>(files: &Arc<F>) {
    let mut in_use = IN_USE.lock();
    in_use.retain(|it| it.strong_count() > 0);
    in_use.push(Arc::<F>::downgrade(files));
}

pub(crate) fn file_states() -> Vec<FileState> {
    LAST_SEEN.lock().clone()
}

/// Call once the files are loaded.
pub(crate) async fn keep_watch() {
    while tokio::task::spawn_blocking(look).await.is_ok() {
        tokio::time::sleep(INTERVAL).await;
    }
}

fn look() {
    let in_use: Vec<_> = IN_USE.lock().iter().filter_map(Weak::upgrade).collect();
    let mut states: Vec<_> = in_use.iter().flat_map(|it| it.file_states()).collect();
    // Listening and calling load the same files.
    states.sort_by(|a, b| (&a.flag, a.expires).cmp(&(&b.flag, b.expires)));
    states.dedup_by(|later, earlier| later.flag == earlier.flag);
    for FileState { flag, expires, fault } in &states {
        metrics::TLS_RELOAD_FAILURES.with_label_values(&[flag]).inc_by(0);
        metrics::TLS_FILE_IS_GOOD.with_label_values(&[flag]).set(fault.is_none().into());
        expires
            .iter()
            .for_each(|at| metrics::CERTIFICATE_EXPIRY.with_label_values(&[flag]).set(*at));
    }
    *LAST_SEEN.lock() = states;
}
