//! Several nodes that form one cluster.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use quorate_proto::etcdserverpb::{MemberAddRequest, MoveLeaderRequest};
use tonic::Status;

use crate::{Client, Node, TlsFiles, eventually, eventually_ok, request};

/// How long to wait for a member that may be paused before asking the others.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

/// The settings that a cluster's nodes share.
#[derive(Clone)]
pub struct ClusterBuilder {
    programs: Vec<PathBuf>,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    client_tls: Option<(TlsFiles, TlsFiles)>,
    peer_tls: Option<TlsFiles>,
}

/// Dereferences to its members: `cluster[0]`, `cluster.iter()`.
pub struct Cluster {
    pub nodes: Vec<Node>,
    settings: ClusterBuilder,
    token: Option<String>,
}

impl ClusterBuilder {
    pub fn size(mut self, members: usize) -> Self {
        self.programs.resize(members, self.programs[0].clone());
        self
    }

    /// Gives every member this flag, written as `--name=value`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn flags(self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        flags.into_iter().fold(self, |builder, flag| builder.flag(flag.as_ref()))
    }

    /// For tests that need one leader throughout: a stall of the machine then starts no election.
    /// Leases last at least 8 s, and a member can be added only after 25 s.
    pub fn calm(self) -> Self {
        self.flag("--election-timeout=5000")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Mutual TLS on the client port: the members' files, and the test's own.
    pub fn client_tls(mut self, server: TlsFiles, client: TlsFiles) -> Self {
        self.client_tls = Some((server, client));
        self
    }

    /// Mutual TLS between members.
    pub fn peer_tls(mut self, files: TlsFiles) -> Self {
        self.peer_tls = Some(files);
        self
    }

    /// The cluster with nothing running, so that single nodes can be adjusted first.
    pub fn build(self) -> Cluster {
        let programs = self.programs.iter().cloned().enumerate();
        let nodes = programs.map(|(index, program)| self.member(program, index)).collect();
        let mut cluster = Cluster { nodes, settings: self, token: None };
        let initial_cluster = cluster.initial_cluster();
        for node in &mut cluster.nodes {
            node.set_flag("--initial-cluster", &initial_cluster);
        }
        cluster
    }

    pub async fn start(self) -> Cluster {
        let mut cluster = self.build();
        cluster.start().await;
        cluster
    }

    fn member(&self, program: PathBuf, index: usize) -> Node {
        let mut node = Node::new(program, &format!("m{index}"));
        if let Some((server, client)) = &self.client_tls {
            node.secure_clients(server, client);
        }
        if let Some(files) = &self.peer_tls {
            node.secure_peers(files);
        }
        node.flags.extend(self.flags.clone());
        node.env.clone_from(&self.env);
        node
    }
}

impl Cluster {
    /// Three members that run `program`, unless `size` says otherwise.
    pub fn of(program: impl Into<PathBuf>) -> ClusterBuilder {
        Self::mixed([program]).size(3)
    }

    /// One member for each program.
    pub fn mixed(programs: impl IntoIterator<Item = impl Into<PathBuf>>) -> ClusterBuilder {
        let programs = programs.into_iter().map(Into::into).collect();
        ClusterBuilder { programs, flags: vec![], env: vec![], client_tls: None, peer_tls: None }
    }

    /// Starts every member that is not running, and waits until all serve.
    pub async fn start(&mut self) {
        for node in &mut self.nodes {
            if !node.is_running() {
                node.spawn();
            }
        }
        join_all(self.nodes.iter_mut().map(Node::wait_until_ready)).await;
    }

    /// kill -9 of every member.
    pub fn kill(&mut self) {
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// The value of `--initial-cluster` that names every node.
    pub fn initial_cluster(&self) -> String {
        let entries = self.iter().map(|node| format!("{}={}", node.name, node.peer_url));
        entries.collect::<Vec<_>>().join(",")
    }

    /// Once auth is on, the methods below need root's token.
    pub fn use_token(&mut self, token: &str) {
        self.token = Some(token.into());
    }

    /// A client of one member, with the token of `use_token`.
    pub fn client(&self, index: usize) -> Client {
        let client = self[index].client();
        self.token.as_ref().map_or_else(|| client.clone(), |token| client.with_token(token))
    }

    /// Waits for a member that leads and can reach a quorum, and returns its index.
    pub async fn leader(&self) -> usize {
        let leads = async |index| {
            let client = self.client(index);
            let status = client.status().await.ok()?;
            (status.leader == status.header?.member_id).then_some(())?;
            client.get("quorum?").await.ok().map(|_| index)
        };
        eventually_ok("a leader", async || {
            let asks = (0..self.len()).map(|i| tokio::time::timeout(STATUS_TIMEOUT, leads(i)));
            join_all(asks).await.into_iter().find_map(|answer| answer.ok()?).ok_or("none leads")
        })
        .await
    }

    /// The index of the member after the leader.
    pub async fn follower(&self) -> usize {
        (self.leader().await + 1) % self.len()
    }

    pub async fn move_leader_to(&self, index: usize) {
        let request = MoveLeaderRequest { target_id: self.client(index).member_id().await };
        eventually("the leadership to move", async || {
            let leader = self.leader().await;
            if leader != index {
                self.client(leader).maintenance().move_leader(request).await.ok();
            }
            leader == index
        })
        .await;
    }

    /// Adds a member to the cluster's configuration. Returns its ID and the index of its node,
    /// which is ready to `start`.
    pub async fn add_member(&mut self, program: impl Into<PathBuf>, learner: bool) -> (u64, usize) {
        let index = self.len();
        let mut node = self.settings.member(program.into(), index);
        let request =
            MemberAddRequest { peer_ur_ls: vec![node.peer_url.clone()], is_learner: learner };
        // A cluster refuses this until its members have been connected for some seconds.
        let added = eventually_ok("a member to be added", async || {
            self.client(self.leader().await).cluster().member_add(request.clone()).await
        });
        let added = added.await.into_inner();
        let entries = added.members.iter().map(|member| {
            let url = &member.peer_ur_ls[0];
            let owner = self.iter().chain([&node]).find(|node| node.peer_url == *url);
            format!("{}={url}", owner.map_or(&member.name, |node| &node.name))
        });
        let initial_cluster = entries.collect::<Vec<_>>().join(",");
        node.set_flag("--initial-cluster", initial_cluster);
        node.set_flag("--initial-cluster-state", "existing");
        self.nodes.push(node);
        (added.member.expect("the reply names the member").id, index)
    }

    /// A proxy for this cluster that serves plain HTTP. It is ready to `start`.
    pub fn proxy(&self, program: impl Into<PathBuf>) -> Node {
        let mut node = Node::new(program, "proxy");
        node.set_flag("--proxy", "on");
        node.set_flag("--initial-cluster", self.initial_cluster());
        if let Some(files) = &self.settings.peer_tls {
            node.secure_peers(files);
        }
        node
    }

    /// Checks that all running voters hold the same history, and returns its latest revision.
    pub async fn assert_converges(&mut self) -> i64 {
        let running: Vec<_> = (0..self.len()).filter(|&i| self.nodes[i].is_running()).collect();
        let (revision, hashes) = eventually_ok("hashes at one revision", async || {
            let mut revision = None;
            let mut hashes = Vec::new();
            for client in running.iter().map(|&index| self.client(index)) {
                let header = client.range(request::get("caught up?")).await?.header;
                let revision = *revision.get_or_insert(header.unwrap_or_default().revision);
                let hash = client.hash_kv(revision).await?;
                hashes.push((hash.compact_revision, hash.hash));
            }
            match revision {
                Some(revision) if hashes.iter().all(|hash| hash.0 == hashes[0].0) => {
                    Ok((revision, hashes))
                }
                _ => Err(Status::aborted(format!("unequal compactions: {hashes:?}"))),
            }
        })
        .await;
        assert!(hashes.iter().all(|hash| *hash == hashes[0]), "at {revision}: {hashes:?}");
        revision
    }
}

impl Deref for Cluster {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.nodes
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }
}
