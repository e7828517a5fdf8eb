//! A directory as a store. It may be on a mount that comes late, goes away or hangs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use tokio::sync::Semaphore;

use super::Purpose;
use crate::disk::os;

/// As for a call to a cloud.
const PATIENCE: Duration = Duration::from_secs(30);

/// A call that hangs keeps its thread and its bytes.
const WRITERS_CALLS_AT_ONCE: usize = 4;

pub(super) struct Directory {
    root: PathBuf,
    purpose: Purpose,
    /// Once it has been there, a missing one is a lost mount, and must not be made on the disk below.
    may_make_root: Arc<AtomicBool>,
    calls: Arc<Semaphore>,
}

impl Directory {
    pub(super) fn new(root: PathBuf, purpose: Purpose) -> Self {
        let is_writer = purpose == Purpose::Write;
        let calls = if is_writer { WRITERS_CALLS_AT_ONCE } else { Semaphore::MAX_PERMITS };
        Self {
            root,
            purpose,
            may_make_root: Arc::new(is_writer.into()),
            calls: Semaphore::new(calls).into(),
        }
    }

    /// `folder` is about to be written to. The crate would make it readable by all.
    pub(super) async fn run<T: Send + 'static, F: Future<Output = T> + Send>(
        &self,
        folder: Option<&str>,
        call: impl FnOnce(Arc<dyn ObjectStore>) -> F + Send + 'static,
    ) -> Result<T, Box<dyn std::error::Error + Send + Sync>> {
        let (root, may_make_root) = (self.root.clone(), self.may_make_root.clone());
        let folder = folder.map(|it| root.join(it));
        let open = move || {
            if may_make_root.load(Relaxed) {
                os::volume().create_dir(&root)?;
            }
            std::fs::read_dir(&root)?;
            may_make_root.store(false, Relaxed);
            folder.iter().try_for_each(|dir| os::volume().create_dir(dir))?;
            let files = LocalFileSystem::new_with_prefix(root)?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
                files.with_fsync(true).with_automatic_cleanup(true),
            )
        };
        let work = async {
            let permit = self.calls.clone().acquire_owned().await?;
            let outlasting_its_caller = tokio::spawn(async move {
                let _permit = permit;
                let files = tokio::task::spawn_blocking(open).await??;
                Ok(call(Arc::new(files)).await)
            });
            outlasting_its_caller.await?
        };
        match self.purpose {
            Purpose::Read => work.await,
            Purpose::Write => tokio::time::timeout(PATIENCE, work)
                .await
                .map_err(|_| format!("its file system has not answered for {PATIENCE:?}"))?,
        }
    }
}
