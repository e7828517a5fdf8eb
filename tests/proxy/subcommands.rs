//! `grpc-proxy start` and `gateway start`.

use quorate_harness::request::{self, Op};
use quorate_harness::{
    Ca, Client, Cluster, DnsServer, Http, Node, Process, Signal, Target, TlsFiles, command,
    eventually, eventually_ok, free_port,
};
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::{LeaseTimeToLiveRequest, PutRequest, WatchCreateRequest};

use crate::QUORATE;

struct Front {
    process: Process,
    address: String,
}

impl Front {
    fn spawn(words: &str, flags: &[String], dns: Option<&DnsServer>) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = command(QUORATE);
        command.args(words.split(' ')).arg(format!("--listen-addr={address}"));
        command.args(flags.iter().map(|flag| flag.replace("SELF", &address)));
        Self { process: Process::spawn(command.envs(dns.map(DnsServer::env))), address }
    }

    async fn grpc_proxy(flags: &[String]) -> Self {
        let mut front = Self::spawn("grpc-proxy start", flags, None);
        front.process.wait_for_log("started gRPC proxy").await;
        front
    }

    fn target(&self, tls: Option<TlsFiles>) -> Target {
        let scheme = if tls.is_some() { "https" } else { "http" };
        Target::new(format!("{scheme}://{}", self.address), tls)
    }

    fn client(&self) -> Client {
        Client::new(self.target(None))
    }
}

fn endpoints<'a>(members: impl IntoIterator<Item = &'a Node>) -> String {
    let urls: Vec<_> = members.into_iter().map(|member| member.client_url.as_str()).collect();
    format!("--endpoints={}", urls.join(","))
}

#[tokio::test]
async fn a_namespace_is_all_that_its_clients_see() {
    let member = Node::single(QUORATE, &[]).await;
    let proxy = Front::grpc_proxy(&[endpoints([&member]), "--namespace=app/".into()]).await;
    let (inside, direct) = (proxy.client(), member.client());
    let lease = inside.grant(600).await.unwrap();
    let leased = |key| PutRequest { lease, prev_kv: true, ..request::put(key, "v") };
    let everything = request::bytes([0]);
    let create =
        WatchCreateRequest { range_end: everything.clone(), prev_kv: true, ..<_>::default() };
    let mut watch = inside.open_watch(create).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    for outside in ["app", "app0", "z"] {
        direct.kv().put(leased(outside)).await.unwrap();
    }
    inside.put("a", "old").await.unwrap();
    assert_eq!(inside.kv().put(leased("a")).await.unwrap().into_inner().prev_kv.unwrap().key, "a");
    assert_eq!(direct.value("app/a").await.unwrap().as_deref(), Some("v"));

    let mut events = Vec::new();
    while events.len() < 2 {
        events.extend(watch.next().await.unwrap().events);
    }
    let keys = events.into_iter().flat_map(|it| [it.kv, it.prev_kv]).flatten().map(|kv| kv.key);
    assert_eq!(keys.collect::<Vec<_>>(), ["a"; 3]);
    let ask = LeaseTimeToLiveRequest { id: lease, keys: true };
    assert_eq!(inside.lease().lease_time_to_live(ask).await.unwrap().get_ref().keys, ["a"]);

    let mut delete_all = request::delete(&everything);
    (delete_all.range_end, delete_all.prev_kv) = (everything, true);
    let reply = inside.txn(request::txn([request::txn([delete_all.op()]).op()])).await.unwrap();
    let Some(Response::ResponseTxn(inner)) = &reply.responses[0].response else { panic!() };
    let Some(Response::ResponseDeleteRange(gone)) = &inner.responses[0].response else { panic!() };
    assert_eq!(gone.prev_kvs.iter().map(|kv| &kv.key).collect::<Vec<_>>(), ["a"]);
    assert_eq!(direct.range(request::get_prefix("app")).await.unwrap().count, 2);
    assert_eq!(inside.put("", "").await.unwrap_err().message(), "etcdserver: key is not provided");
}

#[tokio::test]
async fn synced_endpoints_outlive_the_one_that_was_given() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let flags = [endpoints([&cluster[0]]), "--endpoints-auto-sync-interval=100ms".into()];
    let mut proxy = Front::grpc_proxy(&flags).await;
    proxy.process.wait_for_log(&cluster[2].client_url).await;
    cluster[0].kill();
    eventually_ok("a put", async || proxy.client().put("k", "").await).await;
    // Nothing is cached.
    for value in ["a", "b"] {
        cluster.client(1).put("k", value).await.unwrap();
        let read =
            quorate_proto::etcdserverpb::RangeRequest { serializable: true, ..request::get("k") };
        eventually("the new value", async || {
            proxy.client().range(read.clone()).await.unwrap().kvs[0].value == value
        })
        .await;
    }
}

#[tokio::test]
async fn the_member_list_names_the_proxies_that_are_registered() {
    let member = Node::single(QUORATE, &[]).await;
    let start = async |more: &[&str]| {
        let flags: Vec<_> =
            more.iter().map(|&flag| flag.into()).chain([endpoints([&member])]).collect();
        Front::grpc_proxy(&flags).await
    };
    let listed = async |proxy: &Front| {
        let members = proxy.client().members().await.unwrap();
        let mut urls: Vec<_> = members.into_iter().flat_map(|it| it.client_ur_ls).collect();
        urls.sort();
        urls
    };
    assert_eq!(listed(&start(&["--advertise-client-url="]).await).await, [&*member.client_url]);
    assert_eq!(listed(&start(&["--advertise-client-url=p:1"]).await).await, ["p:1"]);

    let flags = ["--advertise-client-url=SELF", "--resolver-prefix=proxies", "--resolver-ttl=600"];
    let (first, mut second) = (start(&flags).await, start(&flags).await);
    let mut both = [first.address.clone(), second.address.clone()];
    both.sort();
    eventually("both proxies", async || listed(&first).await == both).await;
    second.process.signal(Signal::TERM);
    assert!(second.process.wait_for_exit().await.success());
    assert_eq!(listed(&first).await, [&*first.address]);
}

#[tokio::test]
async fn a_members_metrics_are_served_with_tls_on_both_sides() {
    let ca = Ca::new("ca");
    let (mut member, files) = (Node::new(QUORATE, "solo"), ca.issue("any"));
    let [behind, front] = [(); 2].map(|()| format!("https://127.0.0.1:{}", free_port()));
    member.secure_clients(&files, &files);
    member.set_flag("--listen-metrics-urls", &behind);
    member.start().await;
    let (cert, key) = files.identity.clone().unwrap();
    let tls = [("cert", &cert), ("key", &key), ("cacert", &files.ca)]
        .map(|(flag, path)| format!("--{flag}={}", path.display()));
    let own = [format!("--metrics-addr={front}"), "--advertise-client-url=".into()];
    let flags =
        |endpoints: String| [&tls[..], &files.server_flags("")[..3], &own, &[endpoints]].concat();

    let proxy = Front::grpc_proxy(&flags(format!("--endpoints={behind}"))).await;
    let http = Http::new(Target::new(&front, Some(files.clone())));
    assert!(http.get("/metrics").await.text().contains("\netcd_server_is_leader 1\n"));
    assert!(!http.get("/proxy/metrics").await.text().contains("\netcd_server_is_leader 1\n"));
    drop(proxy);
    let mut open_to_all = Front::spawn("grpc-proxy start", &tls, None);
    assert_eq!(open_to_all.process.wait_for_exit().await.code(), Some(1));
    assert!(open_to_all.process.log().contains("cert has non empty Common Name"));

    // An endpoint without a scheme gets TLS from the flags.
    let proxy =
        Front::grpc_proxy(&flags(format!("--endpoints={}", member.target().authority()))).await;
    Client::new(proxy.target(Some(files.clone()))).put("k", "").await.unwrap();
    let anonymous = Client::new(proxy.target(Some(TlsFiles::anonymous(ca.file()))));
    assert!(anonymous.put("k", "").await.is_err());
    assert_eq!(http.get("/proxy/health").await.json()["health"], "true");
    member.kill();
    for path in ["/health", "/proxy/health", "/metrics"] {
        assert_eq!(http.get(path).await.status, 503, "{path}");
    }
}

#[tokio::test]
async fn a_gateway_takes_the_members_in_turn_and_needs_only_one() {
    let mut members = [Node::single(QUORATE, &[]).await, Node::single(QUORATE, &[]).await];
    let words = format!("gateway {} start", endpoints(&members));
    let mut gateway = Front::spawn(&words, &[], None);
    gateway.process.wait_for_log("ready to proxy client requests").await;
    assert_ne!(gateway.client().member_id().await, gateway.client().member_id().await);
    members[0].kill();
    for _ in 0..3 {
        assert_eq!(gateway.client().member_id().await, members[1].id().await);
    }
    // It need not wait for --retry-delay.
    members[1].kill();
    members[0].start().await;
    assert_eq!(gateway.client().member_id().await, members[0].id().await);
}

#[tokio::test]
async fn srv_records_lead_only_to_endpoints_that_can_be_trusted() {
    let (ca, dns) = (Ca::new("ca"), DnsServer::start());
    let (files, plain) = (ca.issue("any"), Node::single(QUORATE, &[]).await);
    let other_ca = Ca::new("other");
    let mut members = [files.clone(), other_ca.issue("any")].map(|server| {
        let mut member = Node::new(QUORATE, "solo");
        member.secure_clients(&server, &server);
        member
    });
    let port = |node: &Node| node.client_url.rsplit(':').next().unwrap().parse().unwrap();
    dns.add_service("_etcd-client._tcp.db.test", "localhost", port(&plain));
    for member in &mut members {
        member.start().await;
        dns.add_service("_etcd-client-ssl._tcp.db.test", "localhost", port(member));
    }
    let flags =
        ["--discovery-srv=db.test".into(), format!("--trusted-ca-file={}", ca.file().display())];
    let mut gateway = Front::spawn("gateway start", &flags, Some(&dns));
    gateway.process.wait_for_log("ready to proxy client requests").await;
    for _ in 0..4 {
        let client = Client::new(gateway.target(Some(files.clone())));
        assert_eq!(client.member_id().await, members[0].id().await);
    }
    assert!(gateway.process.log().contains("--insecure-discovery"));

    members.iter_mut().for_each(Node::kill);
    let flags = ["--discovery-srv=db.test".into(), "--insecure-discovery".into()];
    let mut proxy = Front::spawn("grpc-proxy start", &flags, Some(&dns));
    proxy.process.wait_for_log("started gRPC proxy").await;
    assert_eq!(proxy.client().member_id().await, plain.id().await);
}

#[tokio::test]
async fn flags_that_cannot_work_end_the_start() {
    for (words, advice) in [
        ("gateway start --endpoints=SELF", "leads back to --listen-addr"),
        ("grpc-proxy start --endpoints=SELF", "leads back to --listen-addr"),
        ("gateway start --endpoints=", "--endpoints is empty"),
        ("gateway start --endpoints=no-port", "--endpoints"),
        ("grpc-proxy start --resolver-prefix=p", "needs --resolver-ttl"),
        ("grpc-proxy start --resolver-ttl=5", "needs --resolver-prefix"),
        ("grpc-proxy start --trusted-ca-file=ca.pem", "add --cert-file"),
        ("grpc-proxy start --experimental-leasing-prefix=p", "Remove the flag"),
        ("grpc-proxy start --metrics-addr=https://127.0.0.1:1", "TLS needs --cert-file"),
    ] {
        let (words, flag) = words.rsplit_once(' ').unwrap();
        let mut front = Front::spawn(words, &[flag.into()], None);
        assert_eq!(front.process.wait_for_exit().await.code(), Some(1), "{flag}");
        assert!(front.process.log().contains(advice), "{flag}: {}", front.process.log());
    }
}
