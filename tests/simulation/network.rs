//! The hosts' peer ports, and what lies between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use parking_lot::Mutex;

use super::links::SimulatedLinks;
use super::process::Process;
use super::scheduler::{Clock, Lane};
use crate::bootstrap::lobby::{Doors, Lobby};
use crate::net::{ConnectionInfo, Url};
use crate::peer::{Answer, Calls, Exchange, Links, PeerError, PeerHost, Unread};

/// From 1, as in the names `m1`, `m2`.
pub(super) type Address = u16;

pub(super) fn peer_url(address: Address) -> Url {
    format!("http://10.0.0.{address}:2380").parse().unwrap()
}

pub(super) fn address_in(url: &str) -> Address {
    url.trim_start_matches("http://10.0.0.").trim_end_matches(":2380").parse().unwrap()
}

#[derive(Clone)]
pub(super) enum Port {
    Lobby(Arc<Lobby>),
    Member(Arc<SimulatedLinks>, Arc<dyn PeerHost>),
}

#[derive(Default)]
pub(super) struct Weather {
    /// From one address to another.
    pub cuts: BTreeSet<(Address, Address)>,
    pub loss_percent: u32,
    /// Now and then a message takes longer than an election.
    pub is_stormy: bool,
}

pub(super) struct Network {
    pub clock: Clock,
    pub weather: Mutex<Weather>,
    pub ports: Mutex<BTreeMap<Address, (Process, Port)>>,
}

pub(super) enum Dial {
    Reached(Process, Port),
    Refused,
    Silent,
}

impl Network {
    pub(super) fn latency(&self) -> Duration {
        let is_stormy = self.weather.lock().is_stormy;
        self.clock.up_to_millis(match self.clock.pick(0..400) {
            0 if is_stormy => 2500,
            1..20 if is_stormy => 80,
            _ => 3,
        })
    }

    pub(super) fn is_cut(&self, from: Address, to: Address) -> bool {
        self.weather.lock().cuts.contains(&(from, to))
    }

    pub(super) fn loses(&self, from: Address, to: Address) -> bool {
        let loss_percent = self.weather.lock().loss_percent;
        self.is_cut(from, to) || loss_percent > 0 && self.clock.pick(0..100) < loss_percent
    }

    pub(super) async fn dial(&self, from: Address, to: Address) -> Dial {
        self.clock.sleep(self.latency()).await;
        if self.loses(from, to) {
            self.clock.nap(2000).await;
            return Dial::Silent;
        }
        let port = self.ports.lock().get(&to).cloned();
        port.map_or(Dial::Refused, |(process, port)| Dial::Reached(process, port))
    }
}

/// One host's way into the network.
#[derive(Clone)]
pub(super) struct Socket {
    pub network: Arc<Network>,
    pub address: Address,
    pub process: Process,
}

impl Socket {
    pub(super) fn listen(&self, port: Port) {
        self.network.ports.lock().insert(self.address, (self.process.clone(), port));
    }

    pub(super) fn close(&self) {
        let _port = self.network.ports.lock().remove(&self.address);
    }

    /// Runs `handle` on the process at that address, and brings back what it gives.
    pub(super) async fn ask<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        to: Address,
        handle: impl FnOnce(Port) -> F + Send + 'static,
    ) -> Result<T, PeerError> {
        let network = &self.network;
        let answer = match network.dial(self.address, to).await {
            Dial::Reached(process, port) => {
                process.run(Lane::Chores, async { handle(port).await }).await
            }
            Dial::Refused => return Err(PeerError::NotTaken(REFUSED.into())),
            Dial::Silent => None,
        };
        network.clock.sleep(network.latency()).await;
        let answer = answer.filter(|_| !network.loses(to, self.address));
        answer.ok_or_else(|| PeerError::Failed("the connection broke".into()))
    }
}

const REFUSED: &str = "connection refused";

impl Exchange for Socket {
    fn prepare<'a>(&'a self, _: &'a Url) -> BoxFuture<'a, ()> {
        async {}.boxed()
    }

    fn exchange<'a>(
        &'a self,
        url: &'a Url,
        request: Request<Bytes>,
        _: usize,
    ) -> BoxFuture<'a, Result<Answer, PeerError>> {
        self.ask(address_in(url.as_str()), |port| answer(port, request)).boxed()
    }
}

async fn answer(port: Port, request: Request<Bytes>) -> Answer {
    let (links, host) = match port {
        Port::Lobby(lobby) => return lobby.answer(request.uri().path(), request.headers()),
        Port::Member(links, host) => (links, host),
    };
    let (handshake, asked) = (links.handshake(), request.headers().clone());
    let info = ConnectionInfo::default();
    let calls = Calls { handshake, host: &*host, info: &info, log_refusal: &|_| () };
    let mut answer = calls.answer(request).await;
    answer.headers_mut().extend(handshake.reply_headers(&asked));
    answer
}

impl Unread for Bytes {
    async fn read(self, _: usize) -> Result<Bytes, String> {
        Ok(self)
    }
}

impl Doors for Socket {
    fn open(self: Box<Self>, lobby: Arc<Lobby>) -> BoxFuture<'static, ()> {
        self.listen(Port::Lobby(lobby));
        async move { self.close() }.boxed()
    }
}
