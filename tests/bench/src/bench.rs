//! What a load is given: the server to measure, the settings, and clusters made from them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use quorate_harness::{Ca, Cluster, Node, Target, eventually_ok};

use crate::client::{Client, Link};
use crate::cloud::{self, Cloud};
use crate::corpus::Corpus;
use crate::data::{Data, Values, key};
use crate::go_client::Job;
use crate::meter::{Meter, settled};
use crate::report::Figure;
use crate::sampler::Sampler;
use crate::traffic::Traffic;
use crate::work::Work;

pub(crate) const IN_FLIGHT: usize = 256;
pub(crate) const BATCHES_IN_FLIGHT: usize = 8;

#[derive(Clone)]
pub(crate) struct Bench {
    pub(crate) program: PathBuf,
    pub(crate) is_etcd: bool,
    /// Whichever server is measured.
    pub(crate) quorate: Option<PathBuf>,
    pub(crate) flags: Vec<String>,
    pub(crate) client: Client,
    /// Whether the network between members and their syncs are slowed.
    pub(crate) in_cloud: bool,
    pub(crate) scale: f64,
    pub(crate) connections: usize,
    pub(crate) tls: bool,
    /// Whether a quiet client shares its source address with the noisy one.
    pub(crate) same_address: bool,
    /// Without them, values are random bytes.
    pub(crate) objects: Option<&'static Corpus>,
    /// These two override a load's own choice.
    pub(crate) members: Option<usize>,
    pub(crate) value_bytes: Option<usize>,
}

/// A running cluster, and the way to reach it.
pub(crate) struct Servers {
    pub(crate) cluster: Cluster,
    /// The leader's first.
    pub(crate) targets: Vec<Target>,
    pub(crate) token: Option<String>,
    client: Client,
    connections: usize,
    cloud: Option<Cloud>,
    _certificates: Ca,
}

impl Bench {
    pub(crate) fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }

    pub(crate) fn data(&self, keys: u64, value_bytes: usize) -> Data {
        let bytes = self.value_bytes.unwrap_or(value_bytes);
        let values = self.objects.map_or(Values::Random(bytes), |it| Values::Joined(it, bytes));
        Data { keys: self.scaled(keys), values }
    }

    /// About `bytes` of values. Objects keep their own sizes, since joined ones compress otherwise.
    pub(crate) fn natural_data(&self, bytes: u64, value_bytes: usize) -> Data {
        match (self.objects, self.value_bytes) {
            (Some(corpus), None) => Data {
                keys: self.scaled(bytes / corpus.mean_bytes() as u64),
                values: Values::Whole(corpus),
            },
            (_, given) => self.data(bytes / given.unwrap_or(value_bytes) as u64, value_bytes),
        }
    }

    /// How long to leave a server idle, or to measure it at rest.
    pub(crate) fn rest(&self) -> Duration {
        Duration::from_secs(10).mul_f64(self.scale.min(1.0))
    }

    /// Enough to keep every connection busy.
    pub(crate) fn in_flight(&self) -> usize {
        IN_FLIGHT.max(self.connections)
    }

    pub(crate) async fn start(&self, members: usize, flags: &[&str]) -> Servers {
        let mut builder = Cluster::of(&self.program)
            .size(self.members.unwrap_or(members))
            .flags(flags)
            .flags(&self.flags);
        let authority = Ca::new("bench");
        if self.tls {
            let member = authority.issue("member");
            builder =
                builder.peer_tls(member.clone()).client_tls(member, authority.issue("client"));
        }
        let mut cluster = builder.build();
        let cloud = self.in_cloud.then(|| Cloud::surround(&mut cluster));
        cluster.start().await;
        let mut targets: Vec<_> = cluster.iter().map(Node::target).collect();
        targets.rotate_left(cluster.leader().await);
        Servers {
            cluster,
            targets,
            token: None,
            client: self.client,
            connections: self.connections,
            cloud,
            _certificates: authority,
        }
    }

    /// A program that is installed beside the server.
    pub(crate) fn sibling(&self, name: &str) -> PathBuf {
        self.program.with_file_name(name)
    }
}

impl Servers {
    /// The targets of up to `most` connections.
    pub(crate) fn spread(&self, most: usize) -> impl Iterator<Item = &Target> {
        self.targets.iter().cycle().take(self.connections.min(most))
    }

    pub(crate) async fn connect(&self, most: usize) -> Vec<Link> {
        let mut links = Vec::new();
        for target in self.spread(most) {
            links.push(self.client.connect(target, self.token.as_deref()).await);
        }
        links
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.cluster.iter().map(Node::pid).collect()
    }

    pub(crate) fn meter(&self) -> Meter {
        Meter::start(self.pids())
    }

    pub(crate) async fn send(&self, work: Work, count: u64, in_flight: usize) -> Traffic {
        Traffic::start(self.connect(in_flight).await, in_flight, work, count)
    }

    pub(crate) async fn measure(&self, work: Work, count: u64, in_flight: usize) -> Vec<Figure> {
        if self.client == Client::Go {
            return Job { work, requests: count, in_flight, watchers: 0 }.measure(self).await;
        }
        let links = self.connect(in_flight).await;
        let meter = self.meter();
        let traffic = Traffic::start(links, in_flight, work, count).finish();
        let (mut latencies, delays) = self.with_delays(traffic).await;
        assert_eq!(latencies.count(), count);
        [meter.finish(count, &mut latencies).await, delays.await].concat()
    }

    /// Awaits `load`. In a cloud, the figures that follow tell which delays it met.
    pub(crate) async fn with_delays<T>(
        &self,
        load: impl Future<Output = T>,
    ) -> (T, impl Future<Output = Vec<Figure>>) {
        let probe = self.cloud.as_ref().map(Cloud::time_round_trips);
        let outcome = load.await;
        let round_trips = probe.map(Sampler::finish);
        let figures = async {
            let Some(round_trips) = round_trips else { return Vec::new() };
            cloud::achieved(round_trips, &self.cluster).await
        };
        (outcome, figures)
    }

    pub(crate) async fn fill(&self, data: Data) {
        self.send(Work::Batch(data), Work::batches(data), BATCHES_IN_FLIGHT).await.finish().await;
        let targeted = self
            .cluster
            .iter()
            .filter(|node| self.targets.iter().any(|target| target.url == node.client_url));
        settled(&targeted.map(Node::pid).collect::<Vec<_>>()).await;
    }
}

/// Starts a stopped member, and times it until it serves the last key of `data`.
pub(crate) async fn time_start(node: &mut Node, data: Data) -> Duration {
    let started = Instant::now();
    node.spawn();
    until_serving(node, data).await;
    started.elapsed()
}

pub(crate) async fn until_serving(node: &mut Node, data: Data) {
    // Loading a large store can outlast the harness's patience.
    while !node.log().contains(quorate_harness::READY) {
        assert!(node.is_running(), "the member exited");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let last = data.keys - 1;
    let found = eventually_ok("a read", async || node.client().get(key(last)).await).await;
    data.check_pair(&key(last), &found.expect("data was lost").value);
}
