//! Raft's streams and posts between members, without the sockets. The handshake is the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderMap;
use parking_lot::Mutex;
use quorate_proto::MemberInfo;
use quorate_proto::raftpb::Message;
use tokio::sync::mpsc;

use super::ledger::Witnessed;
use super::network::{Address, Port, Socket, address_in, peer_url};
use super::scheduler::Lane;
use crate::peer::{Handshake, Links, PeerClient, PeerError, PeerEvent, SnapshotBody};
use crate::runtime::Executor;

const REDIAL_PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));

/// A stream is given up after three of these without a sign of life.
const LINK_HEARTBEAT: Duration = Duration::from_millis(1666);

/// Each message with the time at which it arrives.
type Stream = mpsc::UnboundedReceiver<(Duration, Message)>;

struct Peer {
    address: Address,
    is_member: bool,
    /// `None` for a guest, which has called but is in no membership here.
    dialing: Option<AbortHandle>,
    /// Whether its stream is open, and since when that has been so.
    activity: (bool, Instant),
    outgoing: Option<mpsc::UnboundedSender<(Duration, Message)>>,
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.dialing.iter().for_each(AbortHandle::abort);
    }
}

#[derive(Default)]
struct Roster {
    peers: BTreeMap<u64, Peer>,
    removed: BTreeSet<u64>,
}

enum Refusal {
    Removed,
    Other,
}

pub(super) struct SimulatedLinks {
    this: Weak<Self>,
    socket: Socket,
    handshake: Arc<Handshake>,
    roster: Mutex<Roster>,
    events: mpsc::Sender<PeerEvent>,
    witness: Arc<Witnessed>,
}

impl SimulatedLinks {
    pub(super) fn new(
        socket: Socket,
        cluster_id: u64,
        events: mpsc::Sender<PeerEvent>,
        witness: Arc<Witnessed>,
    ) -> Arc<Self> {
        let handshake = Handshake::new(witness.id, cluster_id, &[peer_url(socket.address)]).into();
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            socket,
            handshake,
            roster: Mutex::default(),
            events,
            witness,
        })
    }

    fn this(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is in use")
    }

    async fn report(&self, event: PeerEvent) {
        let _stopping = self.events.send(event).await;
    }

    fn enroll(&self, members: &[MemberInfo], is_member: bool) {
        for member in members {
            let address = address_in(&member.peer_urls[0]);
            self.edit_peer(member.id, address, |peer| {
                peer.is_member |= is_member;
                peer.dialing.get_or_insert_with(|| {
                    let (dialing, handle) = abortable(self.this().follow(member.id, address));
                    self.socket.process.spawn_on(Lane::Raft, dialing.map(drop));
                    handle
                });
            });
        }
    }

    fn edit_peer(&self, id: u64, address: Address, edit: impl FnOnce(&mut Peer)) {
        let (mut roster, activity) = (self.roster.lock(), (false, self.socket.process.now()));
        if id != self.handshake.member_id && !roster.removed.contains(&id) {
            let guest =
                || Peer { address, is_member: false, dialing: None, activity, outgoing: None };
            edit(roster.peers.entry(id).or_insert_with(guest));
        }
    }

    /// The receiver's side of any raft request.
    fn identify(&self, headers: &HeaderMap, from: Address) -> Result<u64, Refusal> {
        let sender = self.handshake.check_request(headers).map_err(|_| Refusal::Other)?;
        if self.roster.lock().removed.contains(&sender) {
            return Err(Refusal::Removed);
        }
        self.edit_peer(sender, from, |_| ());
        Ok(sender)
    }

    fn open_stream(&self, sender: u64) -> Result<Stream, Refusal> {
        let mut roster = self.roster.lock();
        let peer = roster.peers.get_mut(&sender).filter(|peer| peer.dialing.is_some());
        let (outgoing, stream) = mpsc::unbounded_channel();
        peer.ok_or(Refusal::Other)?.outgoing = Some(outgoing);
        Ok(stream)
    }

    /// A raft request to member `id`. `handle` runs there, if that member takes it from this one.
    async fn request<T: Send + 'static, F: Future<Output = Result<T, Refusal>> + Send>(
        &self,
        (id, address): (u64, Address),
        handle: impl FnOnce(Port, u64) -> F + Send + 'static,
    ) -> Result<T, PeerError> {
        let (headers, from) = (self.handshake.request_headers(), self.socket.address);
        let answer = self.socket.ask(address, move |port| async move {
            let links = match &port {
                Port::Member(links, _) => links.clone(),
                Port::Lobby(lobby) => {
                    return (
                        lobby.answer("/raft", &headers).into_parts().0.headers,
                        Err(Refusal::Other),
                    );
                }
            };
            let outcome = match links.identify(&headers, from) {
                Ok(sender) if links.handshake.member_id == id => handle(port, sender).await,
                Ok(_) => Err(Refusal::Other),
                Err(refusal) => Err(refusal),
            };
            (links.handshake.reply_headers(&headers), outcome)
        });
        let (headers, outcome) = answer.await?;
        let outcome =
            self.handshake.check_cluster(&headers).map_err(|_| Refusal::Other).and(outcome);
        if self.handshake.is_dropped_in(&headers) {
            self.report(PeerEvent::DroppedBy(id)).await;
        } else if matches!(outcome, Err(Refusal::Removed)) {
            self.report(PeerEvent::RemovedBy(id)).await;
        }
        outcome.map_err(|_| PeerError::Failed("it refused the request".into()))
    }

    async fn follow(self: Arc<Self>, id: u64, address: Address) {
        let (mut pause, mut was_open) = (REDIAL_PAUSES.0, false);
        loop {
            let opening = self.request((id, address), |port, sender| async move {
                let Port::Member(links, _) = port else { return Err(Refusal::Other) };
                Ok((links.open_stream(sender)?, Arc::downgrade(&links)))
            });
            match self.socket.network.clock.within(3 * LINK_HEARTBEAT, opening).await {
                Some(Ok((stream, sender))) => {
                    self.set_active(id, address, true);
                    self.receive(stream, &sender, address).await;
                    self.set_active(id, address, false);
                    (pause, was_open) = (REDIAL_PAUSES.0, true);
                }
                Some(Err(PeerError::NotTaken(_))) if std::mem::take(&mut was_open) => {
                    self.report(PeerEvent::Down(id)).await;
                }
                _ => {}
            }
            self.socket.network.clock.sleep(pause).await;
            pause = (pause * 2).min(REDIAL_PAUSES.1);
        }
    }

    fn set_active(&self, id: u64, address: Address, is_active: bool) {
        let now = self.socket.process.now();
        self.edit_peer(id, address, |peer| peer.activity = (is_active, now));
    }

    async fn receive(&self, mut stream: Stream, sender: &Weak<Self>, from: Address) {
        let (network, to) = (&self.socket.network, self.socket.address);
        let (mut silences, mark) =
            (0, sender.upgrade().and_then(|it| it.handshake.founding().mark));
        while silences < 3 && self.handshake.check_mark(mark).is_ok() {
            match network.clock.within(LINK_HEARTBEAT, stream.recv()).await {
                Some(Some((arrival, message))) => {
                    network.clock.sleep_until(arrival).await;
                    if !network.loses(from, to) {
                        silences = 0;
                        self.report(PeerEvent::Messages(vec![message])).await;
                    }
                }
                Some(None) => return,
                None => {
                    let is_paused = sender.upgrade().is_none_or(|it| it.socket.process.is_paused());
                    silences = if is_paused || network.is_cut(from, to) { silences + 1 } else { 0 };
                }
            }
        }
    }

    async fn post(self: Arc<Self>, address: Address, message: Message) {
        let id = message.to;
        let posted = self.request((id, address), |port, _| async move {
            let Port::Member(links, _) = port else { return Err(Refusal::Other) };
            links.report(PeerEvent::Messages(vec![message])).await;
            Ok(())
        });
        if posted.await.is_err() {
            self.report(PeerEvent::Unreachable(id)).await;
        }
    }

    fn activity(&self, id: u64) -> Option<(bool, Instant)> {
        self.roster
            .lock()
            .peers
            .get(&id)
            .filter(|peer| peer.dialing.is_some())
            .map(|peer| peer.activity)
    }

    /// The process has ended, so its streams do.
    pub(super) fn hang_up(&self) {
        let _peers = std::mem::take(&mut *self.roster.lock());
    }
}

impl Links for SimulatedLinks {
    fn handshake(&self) -> &Handshake {
        &self.handshake
    }

    fn client(&self) -> PeerClient {
        let runtime = self.socket.process.runtime(Lane::Chores);
        PeerClient::over(runtime, Arc::new(self.socket.clone()), Some(self.handshake.clone()))
    }

    fn set_members(&self, members: &[MemberInfo], removed: &[u64]) {
        let mut roster = self.roster.lock();
        roster.removed = removed.iter().copied().collect();
        let is_listed = |id: &u64| members.iter().any(|member| member.id == *id);
        roster.peers.retain(|id, peer| !removed.contains(id) && (is_listed(id) || !peer.is_member));
        drop(roster);
        self.enroll(members, true);
    }

    fn add_remotes(&self, members: &[MemberInfo]) {
        self.enroll(members, false);
    }

    fn send(&self, message: Message) {
        self.witness.sends(&message);
        let (network, to) = (&self.socket.network, message.to);
        let roster = self.roster.lock();
        let Some(peer) = roster.peers.get(&to) else {
            return drop(self.events.try_send(PeerEvent::Unreachable(to)));
        };
        match peer.outgoing.as_ref().filter(|stream| !stream.is_closed()) {
            Some(_) if network.is_cut(self.socket.address, peer.address) => {}
            Some(stream) => drop(stream.send((network.clock.now() + network.latency(), message))),
            None => {
                self.socket.process.spawn_on(Lane::Chores, self.this().post(peer.address, message))
            }
        }
    }

    fn send_snapshot(
        &self,
        message: Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), PeerError>> {
        async move {
            let address = self.roster.lock().peers.get(&message.to).map(|peer| peer.address);
            let address =
                address.ok_or_else(|| PeerError::Failed("the member is unknown".into()))?;
            let mut chunks: Vec<_> = body.collect().await;
            if self.socket.network.loses(self.socket.address, address) {
                let place = self.socket.network.clock.pick(0..=chunks.len());
                chunks.insert(place, Err(std::io::ErrorKind::ConnectionReset.into()));
            }
            let sending = self.request((message.to, address), |port, _| async move {
                let Port::Member(links, host) = port else { return Err(Refusal::Other) };
                links.witness.is_offered_snapshot();
                let received = host.receive_snapshot(message, stream::iter(chunks).boxed()).await;
                received.map_err(|_| Refusal::Other)
            });
            sending.await
        }
        .boxed()
    }

    fn active_since(&self, id: u64) -> Option<Instant> {
        self.activity(id).and_then(|(is_active, since)| is_active.then_some(since))
    }

    fn absent_since(&self, id: u64) -> Option<Instant> {
        self.activity(id).and_then(|(is_active, since)| (!is_active).then_some(since))
    }
}
