//! Names, seals and uploads objects.

use std::sync::Arc;

use bytes::Bytes;

use super::Standing;
use crate::backup::name::{Kind, Name};
use crate::backup::seal::seal;
use crate::backup::{Archive, ArchiveError, Place, Recipient, TimelineId};
use crate::metrics;
use crate::runtime::Runtime;

pub(super) struct Uploader {
    pub runtime: Runtime,
    pub archive: Archive,
    pub recipients: Arc<[Recipient]>,
    pub member_id: u64,
}

impl Uploader {
    /// One that no other object has.
    pub(super) fn name(&self, timeline: TimelineId, place: Place, kind: Kind) -> Name {
        let (writer, nonce) = (self.member_id, self.runtime.random() as u32);
        Name { timeline, place, writer, nonce, kind, is_encrypted: !self.recipients.is_empty() }
    }

    /// One member whose flags are incomplete must not lay open what the others encrypt.
    pub(super) fn check_encryption(&self, standing: &Standing) -> Result<(), ArchiveError> {
        if standing.is_encrypted && self.recipients.is_empty() {
            return Err(ArchiveError::other(
                "the archive is encrypted, and this member has no --backup-recipient. Give it one \
                 or, to stop encrypting, use a new --backup-url",
            ));
        }
        Ok(())
    }

    /// `body` runs on another thread. For a part, that is one which gives way to requests.
    pub(super) async fn seal(
        &self,
        name: Name,
        body: impl FnOnce(&mut Vec<u8>) + Send + 'static,
    ) -> Result<Bytes, ArchiveError> {
        let recipients = self.recipients.clone();
        let work = move || seal(&name, body, &recipients);
        let sealed = match name.kind {
            Kind::Part { .. } => self.runtime.in_background("backup-part", work).await,
            _ => self.runtime.off_thread(work).await,
        };
        sealed.map_err(ArchiveError::other)?.map_err(ArchiveError::other)
    }

    pub(super) async fn send(&self, name: Name, sealed: Bytes) -> Result<(), ArchiveError> {
        let bytes = sealed.len() as u64;
        self.archive.0.put(&name.to_string(), sealed).await?;
        metrics::BACKUP_UPLOADED_BYTES.inc_by(bytes);
        Ok(())
    }

    /// Uploads an object whose name is all that it has to say.
    pub(super) async fn record(
        &self,
        timeline: TimelineId,
        place: Place,
        kind: Kind,
    ) -> Result<(), ArchiveError> {
        let name = self.name(timeline, place, kind);
        self.send(name, self.seal(name, |_| ()).await?).await
    }
}
