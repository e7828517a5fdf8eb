//! A value that follows its files.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::TlsError;
use super::files::File;
use super::watch::FileState;
use crate::metrics;

type Parse<T, const N: usize> = fn(&[File; N]) -> Result<T, TlsError>;

pub(super) struct Reloading<T, const N: usize> {
    parse: Parse<T, N>,
    latest: Mutex<Latest<T, N>>,
}

struct Latest<T, const N: usize> {
    /// The files as last seen, and what is wrong with them.
    seen: [File; N],
    fault: Option<String>,
    /// The last good one.
    value: Arc<T>,
}

impl<T, const N: usize> Reloading<T, N> {
    pub(super) fn load(files: [File; N], parse: Parse<T, N>) -> Result<Self, TlsError> {
        let value = Arc::new(parse(&files)?);
        Ok(Self { parse, latest: Mutex::new(Latest { seen: files, fault: None, value }) })
    }

    /// Reads the files, and so blocks. Comparing contents misses no change, as timestamps can.
    pub(super) fn current(&self) -> Arc<T> {
        let Latest { seen, fault, value } = &mut *self.latest.lock();
        let files = seen.each_ref().map(File::read_again);
        if files != *seen {
            match (self.parse)(&files) {
                Ok(fresh) => {
                    (*value, *fault) = (Arc::new(fresh), None);
                    info!(file = files[0].name(), "reloaded a TLS file");
                }
                Err(error) => {
                    warn!(%error, "cannot reload a TLS file; keeping the last good one");
                    metrics::TLS_RELOAD_FAILURES.with_label_values(&[files[0].flag()]).inc();
                    *fault = Some(error.to_string());
                }
            }
            *seen = files;
        }
        value.clone()
    }

    /// It blocks, as `current` does.
    pub(super) fn state(&self, expiry_of: impl FnOnce(&T) -> Option<i64>) -> FileState {
        let (expires, latest) = (expiry_of(&self.current()), self.latest.lock());
        FileState { flag: latest.seen[0].flag().into(), expires, fault: latest.fault.clone() }
    }
}
