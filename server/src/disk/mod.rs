#![allow(unused_variables)]
use crate::state::*;
use quorate_proto::raftpb;
use std::sync::Arc;
pub(crate) struct DataDir;
pub(crate) struct DirSettings;
pub(crate) struct Store;
pub(crate) struct FreshStore;
pub(crate) struct IncomingSnapshot;
#[derive(Debug, thiserror::Error)]
#[error("x")]
pub(crate) struct DiskError;
type R<T> = Result<T, DiskError>;
impl DiskError {
    pub fn is_out_of_space(&self) -> bool {
        todo!()
    }
}
impl From<&crate::config::StorageConfig> for DirSettings {
    fn from(_: &crate::config::StorageConfig) -> Self {
        todo!()
    }
}
impl DataDir {
    pub fn open(_: &DirSettings) -> R<Arc<Self>> {
        todo!()
    }
    pub fn incoming_snapshot(&self) -> R<IncomingSnapshot> {
        todo!()
    }
    pub fn read_note(&self, n: &str) -> R<Option<Vec<u8>>> {
        todo!()
    }
    pub fn write_note(&self, n: &str, b: &[u8]) -> R<()> {
        todo!()
    }
}
impl IncomingSnapshot {
    pub fn load(&mut self, r: LocalRules, s: &raftpb::Snapshot) -> R<State> {
        todo!()
    }
    pub fn accept(self, s: &raftpb::Snapshot) -> R<()> {
        todo!()
    }
}
impl std::io::Write for IncomingSnapshot {
    fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
        todo!()
    }
    fn flush(&mut self) -> std::io::Result<()> {
        todo!()
    }
}
impl Store {
    pub fn commit(&mut self, c: &[Change]) -> R<()> {
        todo!()
    }
    pub fn size(&self) -> u64 {
        todo!()
    }
    pub fn rebuild(d: &Arc<DataDir>, v: &View) -> R<FreshStore> {
        todo!()
    }
    pub fn adopt(&mut self, f: FreshStore) -> R<()> {
        todo!()
    }
}
pub(crate) mod snapshot {
    use super::*;
    pub fn write(v: &View, o: impl std::io::Write) -> std::io::Result<()> {
        todo!()
    }
    pub fn write_backup(v: &View, o: impl std::io::Write) -> std::io::Result<()> {
        todo!()
    }
    pub fn size(v: &View) -> u64 {
        todo!()
    }
}
