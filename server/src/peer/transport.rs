#![allow(unused_variables)]
use std::io;
use std::time::Instant;

use bytes::Bytes;
use futures_util::Stream;
use quorate_proto::{MemberInfo, raftpb};
use tokio::sync::mpsc;

use super::PeerError;
use crate::net::{Dialer, Url};

pub(crate) struct TransportSettings {
    pub member_id: u64,
    pub cluster_id: u64,
    /// The advertised ones.
    pub peer_urls: Vec<Url>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum PeerEvent {
    /// All that one read held. Each is to this member, and of a type that travels between members.
    /// `from` is the sender, except in what raft forwards: proposals, reads and transfer requests.
    Messages(Vec<raftpb::Message>),
    /// A message to this peer was dropped.
    Unreachable(u64),
    /// Its stream closed and a redial was refused.
    Down(u64),
    /// A peer says that this member has been removed.
    Removed,
}

#[derive(Clone)]
pub(crate) struct Transport;

impl Transport {
    /// Its tasks run on the calling runtime; its methods may be called from any thread.
    pub(crate) fn start(
        settings: TransportSettings,
        dialer: Dialer,
        events: mpsc::Sender<PeerEvent>,
    ) -> Self {
        todo!()
    }
    pub(crate) fn set_members(&self, members: &[MemberInfo], removed: &[u64]) {
        todo!()
    }
    pub(crate) fn add_remotes(&self, members: &[MemberInfo]) {
        todo!()
    }
    pub(crate) fn set_version(&self, version: semver::Version) {
        todo!()
    }
    pub(crate) fn send(&self, message: raftpb::Message) {
        todo!()
    }
    pub(crate) async fn send_snapshot(
        &self,
        message: raftpb::Message,
        body: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<(), PeerError> {
        todo!()
    }
    pub(crate) fn active_since(&self, id: u64) -> Option<Instant> {
        todo!()
    }
}
