//! The set of peers, and the way to each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use quorate_proto::{MemberInfo, raftpb};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::handshake::Handshake;
use super::local::Local;
use super::post_queue::PostQueue;
use super::remote::Remote;
use super::{Links, PeerClient, PeerError, PeerEvent, SnapshotBody, inbound, post};
use crate::log_limiter::LogLimiter;
use crate::net::{Dialer, HttpClient, Url};
use crate::runtime::Runtime;

/// The most senders to keep a way back to that no membership names.
const MAX_GUESTS: usize = 32;

pub(crate) struct TransportSettings {
    pub member_id: u64,
    pub cluster_id: u64,
    /// The advertised ones.
    pub peer_urls: Vec<Url>,
    /// How long a peer may send nothing, and how long it may read nothing.
    pub read_timeout: Duration,
    pub write_timeout: Duration,
    /// Where open streams of messages are read and written, so that none changes threads.
    pub raft_runtime: Handle,
}

/// How this member knows of another, from least to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It has called, with this cluster's ID. It gets POSTs, so that a member whose log is too old
    /// to name the leader can still answer it.
    Guest,
    /// Named by the cluster when this member joined.
    Introduced,
    /// In the applied membership.
    Member,
}

#[derive(Default)]
struct Roster {
    peers: HashMap<u64, (Standing, Arc<Remote>)>,
    removed: HashSet<u64>,
}

impl Roster {
    fn retire_if(&mut self, is_gone: impl Fn(u64, Standing) -> bool) {
        for (_, (_, peer)) in self.peers.extract_if(|id, (standing, _)| is_gone(*id, *standing)) {
            peer.retire();
        }
    }
}

/// It runs until the receiver of its events is dropped.
#[derive(Clone)]
pub(crate) struct Transport {
    pub(super) local: Arc<Local>,
    roster: Arc<RwLock<Roster>>,
    runtime: Handle,
}

impl Transport {
    /// All but open streams runs on the calling runtime. Its methods may be called from any thread.
    pub(crate) fn start(
        settings: TransportSettings,
        dialer: Dialer,
        events: mpsc::Sender<PeerEvent>,
    ) -> Self {
        let local = Arc::new(Local {
            handshake: Handshake::new(settings.member_id, settings.cluster_id, &settings.peer_urls)
                .into(),
            read_timeout: settings.read_timeout,
            write_timeout: settings.write_timeout,
            raft_runtime: settings.raft_runtime,
            http: HttpClient::new(dialer.clone()),
            dialer: dialer.with_timeout(settings.read_timeout),
            events,
            stop: CancellationToken::new(),
            stranger_log: LogLimiter::default(),
        });
        let transport = Self { local, roster: Arc::default(), runtime: Handle::current() };
        let Self { local, roster, runtime } = transport.clone();
        runtime.spawn(async move {
            local.events.closed().await;
            local.stop.cancel();
            roster.write().retire_if(|_, _| true);
        });
        transport
    }

    pub(super) fn is_removed(&self, id: u64) -> bool {
        self.roster.read().removed.contains(&id)
    }

    pub(super) fn streaming_peer(&self, id: u64) -> Option<Arc<Remote>> {
        self.peer(id, Standing::Introduced)
    }

    /// Notes the way back to a caller, unless a better one is known. `urls` has commas.
    pub(super) fn add_guest(&self, id: u64, urls: &str) {
        if urls.is_empty() || self.streaming_peer(id).is_some() {
            return;
        }
        let mut roster = self.roster.write();
        let guests = roster.peers.values().filter(|(standing, _)| *standing == Standing::Guest);
        if guests.count() >= MAX_GUESTS {
            // Those that matter call again.
            roster.retire_if(|_, standing| standing == Standing::Guest);
        }
        self.enroll(&mut roster, id, urls.split(','), Standing::Guest);
    }

    fn peer(&self, id: u64, least: Standing) -> Option<Arc<Remote>> {
        let roster = self.roster.read();
        let (standing, peer) = roster.peers.get(&id)?;
        (*standing >= least).then(|| peer.clone())
    }

    fn enroll_all(&self, roster: &mut Roster, members: &[MemberInfo], standing: Standing) {
        for member in members {
            crate::logging::name_member(member.id, &member.name);
            self.enroll(roster, member.id, member.peer_urls.iter().map(String::as_str), standing);
        }
    }

    fn enroll<'a>(
        &self,
        roster: &mut Roster,
        id: u64,
        urls: impl Iterator<Item = &'a str>,
        standing: Standing,
    ) {
        if id == self.local.handshake.member_id || roster.removed.contains(&id) {
            return;
        }
        let (known_as, peer) =
            roster.peers.entry(id).or_insert_with(|| (Standing::Guest, self.start_guest(id)));
        if standing < *known_as {
            return;
        }
        peer.set_urls(urls);
        if *known_as == Standing::Guest && standing > Standing::Guest {
            self.spawn(peer, inbound::follow);
            self.spawn(peer, post::probe);
        }
        *known_as = standing;
    }

    fn start_guest(&self, id: u64) -> Arc<Remote> {
        let (posts, queued) = PostQueue::new();
        let stop = self.local.stop.child_token();
        let peer = Arc::new(Remote::new(id, self.local.handshake.member_id, posts, stop));
        self.spawn(&peer, |local, peer| post::deliver(local, peer, queued));
        self.spawn(&peer, report_losses);
        peer
    }

    fn spawn<Task: Future<Output = ()> + Send + 'static>(
        &self,
        peer: &Arc<Remote>,
        task: impl FnOnce(Arc<Local>, Arc<Remote>) -> Task,
    ) {
        let task = task(self.local.clone(), peer.clone());
        self.runtime.spawn(peer.stop.clone().run_until_cancelled_owned(task));
    }
}

impl Links for Transport {
    fn handshake(&self) -> &Handshake {
        &self.local.handshake
    }

    fn client(&self) -> PeerClient {
        let http = Arc::new(HttpClient::new(self.local.dialer.clone()));
        PeerClient::over(
            Runtime::on(self.runtime.clone()),
            http,
            Some(self.local.handshake.clone()),
        )
    }

    fn set_members(&self, members: &[MemberInfo], removed: &[u64]) {
        let mut roster = self.roster.write();
        roster.removed = removed.iter().copied().collect();
        roster.retire_if(|id, standing| {
            let is_listed = members.iter().any(|member| member.id == id);
            removed.contains(&id) || (standing == Standing::Member && !is_listed)
        });
        self.enroll_all(&mut roster, members, Standing::Member);
    }

    fn add_remotes(&self, members: &[MemberInfo]) {
        self.enroll_all(&mut self.roster.write(), members, Standing::Introduced);
    }

    fn send(&self, message: raftpb::Message) {
        match self.roster.read().peers.get(&message.to) {
            Some((_, peer)) => peer.send(&message),
            // If the channel is full, the next message reports it.
            None => _ = self.local.events.try_send(PeerEvent::Unreachable(message.to)),
        }
    }

    fn send_snapshot(
        &self,
        message: raftpb::Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), PeerError>> {
        async move {
            let peer = self.peer(message.to, Standing::Guest);
            let peer = peer.ok_or_else(|| PeerError::Failed("the member is unknown".into()))?;
            post::send_snapshot(&self.local, &peer, &message, body).await
        }
        .boxed()
    }

    fn active_since(&self, id: u64) -> Option<Instant> {
        self.streaming_peer(id)?.active_since()
    }

    fn absent_since(&self, id: u64) -> Option<Instant> {
        self.streaming_peer(id)?.absent_since()
    }
}

async fn report_losses(local: Arc<Local>, peer: Arc<Remote>) {
    loop {
        peer.losses.notified().await;
        local.report(PeerEvent::Unreachable(peer.id)).await;
    }
}
