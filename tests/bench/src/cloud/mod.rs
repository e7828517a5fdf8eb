//! Members as far apart, and on disks as slow, as in a cloud's availability zones.

mod disk;
mod relay;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use quorate_harness::{Node, Target, free_port};

use crate::report::{Figure, Latencies};
use crate::sampler::Sampler;
use disk::SlowDisk;
use relay::{Relays, Route};

/// Both are added to what the machine itself takes.
const ROUND_TRIP: Duration = Duration::from_millis(2);
const SYNC: Duration = Duration::from_millis(2);
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Cloud {
    /// The two ends of a relay like the members', to time round trips on.
    probe: [TcpStream; 2],
    _relays: Relays,
    _disk: SlowDisk,
}

impl Cloud {
    /// For nodes that have not started. A relay takes each one's peer URL.
    pub(crate) fn surround(nodes: &mut [Node]) -> Self {
        let (disk, mut routes) = (SlowDisk::build(SYNC), Vec::new());
        for node in nodes {
            disk.attach(node);
            let advertised = Target::new(&node.peer_url, None).authority().to_owned();
            let destination = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
            let hidden_url = node.peer_url.replace(&advertised, &destination.to_string());
            node.set_flag("--listen-peer-urls", hidden_url);
            routes.push(Route { listener: TcpListener::bind(advertised).unwrap(), destination });
        }
        let [near, far] = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let caller = TcpStream::connect(near.local_addr().unwrap()).unwrap();
        routes.push(Route { listener: near, destination: far.local_addr().unwrap() });
        let relays = Relays::start(routes, ROUND_TRIP / 2);
        Self { probe: [caller, far.accept().unwrap().0], _relays: relays, _disk: disk }
    }

    pub(crate) fn time_round_trips(&self) -> Sampler<Duration> {
        let [near, far] = self.probe.each_ref().map(|end| end.try_clone().unwrap());
        Sampler::start(PROBE_INTERVAL, move || {
            let started = Instant::now();
            for (mut from, mut to) in [(&near, &far), (&far, &near)] {
                from.write_all(&[0]).and_then(|()| to.read_exact(&mut [0])).expect("a relay holds");
            }
            started.elapsed()
        })
    }
}

/// The delays that the members really had.
pub(crate) async fn achieved(round_trips: Vec<Duration>, nodes: &[Node]) -> Vec<Figure> {
    let (round_trip, sync) =
        (Latencies::from(round_trips).quantile(0.5), disk::mean_sync(nodes).await);
    assert!(sync >= SYNC, "the members' syncs escape the delay: they take {sync:?}");
    vec![Figure::time("round trip p50", round_trip), Figure::time("mean WAL sync", sync)]
}
