//! A value that follows its files.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::TlsError;
use super::files::File;

type Parse<T, const N: usize> = fn(&[File; N]) -> Result<T, TlsError>;

pub(super) struct Reloading<T, const N: usize> {
    parse: Parse<T, N>,
    /// The files as last seen, good or not, and the last good value.
    latest: Mutex<([File; N], Arc<T>)>,
}

impl<T, const N: usize> Reloading<T, N> {
    pub(super) fn load(files: [File; N], parse: Parse<T, N>) -> Result<Self, TlsError> {
        let value = Arc::new(parse(&files)?);
        Ok(Self { parse, latest: Mutex::new((files, value)) })
    }

    /// Reads the files, and so blocks. Comparing contents misses no change, as timestamps can.
    pub(super) fn current(&self) -> Arc<T> {
        let (seen, value) = &mut *self.latest.lock();
        let files = seen.each_ref().map(File::read_again);
        if files != *seen {
            match (self.parse)(&files) {
                Ok(fresh) => {
                    *value = Arc::new(fresh);
                    info!(file = files[0].name(), "reloaded a TLS file");
                }
                Err(error) => warn!(%error, "cannot reload a TLS file; keeping the last good one"),
            }
            *seen = files;
        }
        value.clone()
    }
}
