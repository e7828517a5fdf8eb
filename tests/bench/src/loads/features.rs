//! What the proxy and authentication cost.

use std::time::{Duration, Instant};

use quorate_harness::request::{bytes, prefix_end};
use quorate_harness::{Client, Node, Process, command, eventually_ok};
use quorate_proto::authpb::{Permission, permission};
use quorate_proto::etcdserverpb as pb;
use tokio::task::JoinSet;

use crate::bench::{Bench, Servers};
use crate::data::{Data, PREFIX};
use crate::meter::resident_bytes;
use crate::probe::during;
use crate::report::{Figure, Unit};
use crate::watchers::{Scope, Watchers};
use crate::work::Work;

const USER: &str = "app";
const PASSWORD: &str = "secret";
const LOGINS: usize = 64;
/// Requests go through the proxy and past it in turns, because a disk's speed drifts.
const ROUNDS: u64 = 21;

pub(super) async fn proxy(bench: Bench) -> Vec<Figure> {
    let (mut servers, data) = (bench.start(1, &[]).await, bench.data(10_000, 256));
    servers.fill(data).await;
    let proxy = servers.cluster.proxy(&bench.program);
    let process = spawn_proxy(&bench, &proxy, &servers.cluster[0]);
    eventually_ok("the proxy", async || proxy.client().get("ready?").await).await;
    let (direct, proxied) = (servers.targets.clone(), vec![proxy.target()]);

    let mut figures = Vec::new();
    for (name, work) in [("read", Work::Read(data)), ("put", Work::Put(data))] {
        let mut p50 = async |targets: &Vec<_>| {
            servers.targets.clone_from(targets);
            let mut latencies =
                servers.send(work, data.keys.div_ceil(ROUNDS), 1).await.finish().await;
            latencies.quantile(0.5).as_secs_f64()
        };
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(p50(&proxied).await - p50(&direct).await);
        }
        rounds.sort_by(f64::total_cmp);
        let added = rounds[rounds.len() / 2];
        figures.push(Figure::new(&format!("added to a {name}'s p50"), added, Unit::Seconds));
    }

    servers.targets = proxied;
    let flood = bench.data(100_000, 2048);
    let _unread = Watchers::create(servers.connect(1).await, 1, flood, Scope::Prefix).await;
    let before = resident_bytes(process.pid());
    servers.targets = direct;
    servers.fill(flood).await;
    let growth = resident_bytes(process.pid()).saturating_sub(before);
    figures.push(Figure::bytes("events that a stalled client is due", flood.bytes()));
    figures.push(Figure::bytes("growth of the proxy's RSS meanwhile", growth));
    figures
}

/// What the same puts cost the member with one watch behind a proxy, and with many equal ones.
pub(super) async fn shared_watches(bench: Bench) -> Vec<Figure> {
    let (one, many) = (cost_of_a_put(&bench, 1).await, cost_of_a_put(&bench, 1000).await);
    vec![
        Figure::time("member CPU for a put, 1 watch", one),
        Figure::time("member CPU for a put, 1,000 watches", many),
        Figure::new("of that with 1", many.div_duration_f64(one), Unit::Fraction),
    ]
}

async fn cost_of_a_put(bench: &Bench, watches: usize) -> Duration {
    let (mut servers, data) = (bench.start(1, &[]).await, bench.data(10_000, 256));
    // Also before etcd, whose own proxy ends a stream that keeps it waiting for 50 ms.
    let mut proxy =
        servers.cluster.proxy(bench.quorate.as_ref().expect("--quorate, for its proxy"));
    proxy.start().await;
    eventually_ok("the proxy", async || proxy.client().get("ready?").await).await;
    let direct = std::mem::replace(&mut servers.targets, vec![proxy.target()]);
    let watchers = Watchers::create(servers.connect(watches).await, watches, data, Scope::Prefix);
    let events = watchers.await.read();
    servers.targets = direct;
    let meter = servers.meter();
    servers.send(Work::Put(data), data.keys, 16).await.finish().await;
    assert_eq!(events.await, data.keys * watches as u64);
    meter.server_cpu().await.div_f64(data.keys as f64)
}

fn spawn_proxy(bench: &Bench, proxy: &Node, member: &Node) -> Process {
    if !bench.is_etcd {
        return Process::spawn(&mut proxy.command());
    }
    Process::spawn(command(&bench.program).current_dir(proxy.dir()).args([
        "grpc-proxy",
        "start",
        &format!("--endpoints={}", member.target().authority()),
        &format!("--listen-addr={}", proxy.target().authority()),
    ]))
}

pub(super) async fn auth(bench: Bench) -> Vec<Figure> {
    let data = bench.data(200_000, 256);
    let off = rates(&bench, &bench.start(3, &[]).await, data).await;
    let mut servers = bench.start(3, &[]).await;
    let client = servers.cluster[0].client();
    enable_auth(&client).await;
    servers.token = Some(client.authenticate(USER, PASSWORD).await.unwrap());
    let on = rates(&bench, &servers, data).await;

    let writer = servers.cluster[0].client().with_token(servers.token.as_ref().unwrap());
    let login = |client: Client| async move { client.authenticate(USER, PASSWORD).await };
    let logins = async {
        let burst = JoinSet::from_iter(std::iter::repeat_n(client, LOGINS).map(login));
        assert!(burst.join_all().await.iter().any(Result::is_ok), "every login failed");
    };
    let rates = vec![
        Figure::rate("puts with auth", on[0]),
        Figure::new("of the puts without", on[0] / off[0], Unit::Fraction),
        Figure::rate("reads with auth", on[1]),
        Figure::new("of the reads without", on[1] / off[1], Unit::Fraction),
    ];
    let at_rest = during("at rest", &writer, tokio::time::sleep(bench.rest())).await;
    [rates, at_rest, during("64 logins at once", &writer, logins).await].concat()
}

/// Puts and reads per second.
async fn rates(bench: &Bench, servers: &Servers, data: Data) -> [f64; 2] {
    let rate = async |work| {
        let started = Instant::now();
        servers.send(work, data.keys, bench.in_flight()).await.finish().await;
        data.keys as f64 / started.elapsed().as_secs_f64()
    };
    [rate(Work::Put(data)).await, rate(Work::Read(data)).await]
}

/// With a user who may use the benchmark's keys and no others, since root skips the checks.
async fn enable_auth(client: &Client) {
    let mut auth = client.auth();
    for name in ["root", USER].map(String::from) {
        let user = pb::AuthUserAddRequest {
            name: name.clone(),
            password: PASSWORD.into(),
            ..Default::default()
        };
        auth.user_add(user).await.unwrap();
        auth.role_add(pb::AuthRoleAddRequest { name: name.clone() }).await.unwrap();
        let grant = pb::AuthUserGrantRoleRequest { user: name.clone(), role: name };
        auth.user_grant_role(grant).await.unwrap();
    }
    let perm = Some(Permission {
        perm_type: permission::Type::Readwrite.into(),
        key: bytes(PREFIX),
        range_end: prefix_end(PREFIX),
    });
    let grant = pb::AuthRoleGrantPermissionRequest { name: USER.into(), perm };
    auth.role_grant_permission(grant).await.unwrap();
    auth.auth_enable(pb::AuthEnableRequest {}).await.unwrap();
}
