//! Joins the archive's writer to the member whose log it follows.

use std::sync::Arc;

use async_trait::async_trait;

use super::pipeline::{Board, Log};
use super::wiring::local_rules;
use crate::backup::{Archive, Source, Trail, Writer, WriterParts};
use crate::bootstrap::stored::Stored;
use crate::config::{BackupConfig, Config};
use crate::runtime::Runtime;
use crate::state::{Record, View};

/// Where `--backup-url` leads.
pub(crate) struct BackupSite {
    /// Its home is a thread for the writer alone.
    pub runtime: Runtime,
    pub archive: Archive,
}

struct Followed {
    board: Arc<Board>,
    log: Arc<Log>,
}

#[async_trait]
impl Source for Followed {
    async fn view(&self) -> Arc<View> {
        self.board.views.current().await
    }

    async fn catch_up(&self) -> bool {
        self.log.linearize().await.is_ok()
    }

    fn hold_log(&self, first: Option<u64>) {
        *self.board.unarchived.lock() = first;
    }

    fn report_damage(&self, record: Record) {
        self.board.repairs.report(record);
    }
}

/// Call before the stages start, so that they drop no entry that the archive may lack.
pub(super) fn start(
    (config, backup): (&Config, &BackupConfig),
    BackupSite { runtime, archive }: BackupSite,
    stored: &Stored,
    (board, log): (Arc<Board>, Arc<Log>),
) -> (Writer, Arc<Trail>) {
    let Stored { member_id, cluster_id, dir, wal, state, .. } = stored;
    let trail = Arc::new(Trail::resume(dir, state.view(), runtime.wall_time().into()));
    let source = Arc::new(Followed { board, log });
    source.hold_log(Some(0));
    let writer = Writer::start(WriterParts {
        runtime,
        archive,
        url: backup.location.to_string(),
        settings: backup.writer.clone(),
        owner: quorate_wal::Metadata { member_id: *member_id, cluster_id: *cluster_id },
        rules: local_rules(config),
        dir: dir.clone(),
        wal: wal.reader(),
        trail: trail.clone(),
        source,
    });
    (writer, trail)
}
