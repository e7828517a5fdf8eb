//! Whether the member may do in the backup's store all that it will.

use bytes::Bytes;

use crate::backup::store::{Location, Purpose, StoreError};
use crate::cli::report::Section;
use crate::config::BackupConfig;

pub(super) async fn check(
    backup: &BackupConfig,
    data_dir: &std::path::Path,
    mut section: Section<'_>,
) {
    let mut location = backup.location.clone();
    if let Location::Directory(path) = &mut location {
        if std::path::absolute(data_dir).is_ok_and(|it| path.starts_with(it)) {
            section.warning("the archive is inside --data-dir, and would be lost with it; put it on another disk");
        }
        // The member would make it. That must not happen here.
        while !path.exists() && path.pop() {}
    }
    let name = format!("quorate-doctor-{:016x}", rand::random::<u64>());
    match try_out(&location, &name).await {
        Err(error) => section.fault(error),
        Ok(Err(error)) => section.warning(format!(
            "{error}. Retention cannot remove old objects, and {name} stays behind"
        )),
        Ok(Ok(())) => {
            section.ok(format!("{} can be listed, written, read and deleted from", backup.location))
        }
    }
}

/// The inner result is that of deleting.
async fn try_out(location: &Location, name: &str) -> Result<Result<(), StoreError>, StoreError> {
    let store = location.open(Purpose::Read)?;
    store.list(name, "").await?;
    store.put(name, Bytes::from_static(b"test")).await?;
    let read = store.get(name).await;
    let deleted = store.delete(vec![name.into()]).await;
    read?.ok_or_else(|| StoreError(format!("{location} lost an object that it had just taken")))?;
    Ok(deleted)
}
