//! Deployments' flags, variables and files, as they are.

use std::fs;
use std::time::{Duration, Instant};

use quorate_harness::{
    Ca, Client, Http, Node, Process, READY, Target, command, free_port, request,
};
use quorate_proto::etcdserverpb::WatchCreateRequest;

use crate::{QUORATE, port_of};

/// Serves from a file that has the node's name and addresses, and `line` as its seventh.
async fn start_from_file(node: &Node, line: &str) -> Process {
    let (client, peer) = (&node.client_url, &node.peer_url);
    let file = format!(
        "name: filed\ndata-dir: data\nlisten-client-urls: {client}\nadvertise-client-urls: {client}\n\
         listen-peer-urls: {peer}\ninitial-advertise-peer-urls: {peer}\n{line}\n"
    );
    fs::write(node.dir().join("etcd.yml"), file).unwrap();
    let mut process = Process::spawn(
        command(QUORATE).current_dir(node.dir()).args(["--config-file", "etcd.yml"]),
    );
    process.wait_for_log(READY).await;
    process
}

#[tokio::test]
async fn a_minimal_file_serves_with_every_default() {
    let node = Node::new(QUORATE, "filed");
    let mut process = start_from_file(&node, "snapshot-cuont: 5").await;
    process.wait_for_log("snapshot-cuont (etcd.yml, line 7); did you mean snapshot-count?").await;

    let put = node.http().post("/v3/kv/put", r#"{"key":"YQ==","value":"Yg=="}"#).await;
    assert_eq!(put.json()["header"]["revision"], "2");
    assert_eq!(node.client().members().await.unwrap()[0].name, "filed");
}

#[tokio::test]
async fn a_duration_in_a_file_may_have_a_unit_or_be_in_nanoseconds() {
    let means_a_second = async |value| {
        let node = Node::new(QUORATE, "filed");
        let line = format!("watch-progress-notify-interval: {value}");
        let _process = start_from_file(&node, &line).await;
        let watch = WatchCreateRequest { progress_notify: true, ..request::watch_prefix("k") };
        let started = Instant::now();
        let mut stream = node.client().open_watch(watch).await.unwrap();
        assert!(stream.next().await.unwrap().created);
        // At the default of ten minutes, none would come within the harness's patience.
        for _ in 0..2 {
            let progress = stream.next().await.unwrap();
            assert!(progress.events.is_empty() && !progress.canceled, "{progress:?}");
        }
        assert!(started.elapsed() >= Duration::from_secs(1), "{value} was taken for less");
    };
    tokio::join!(means_a_second("1s"), means_a_second("1000000000"));
}

#[tokio::test]
async fn variables_alone_configure_a_binary_named_etcd() {
    let node = Node::new(QUORATE, "env");
    let program = node.dir().join("etcd");
    std::os::unix::fs::symlink(QUORATE, &program).unwrap();
    let shouted = node.client_url.replace("http", "HTTP");
    let mut process = Process::spawn(command(program).current_dir(node.dir()).envs([
        ("ETCD_NAME", "env"),
        ("ETCD_LISTEN_CLIENT_URLS", &shouted),
        ("ETCD_ADVERTISE_CLIENT_URLS", &shouted),
        ("ETCD_LISTEN_PEER_URLS", &node.peer_url),
        ("ETCD_INITIAL_ADVERTISE_PEER_URLS", &node.peer_url),
        ("ETCD_MAX_REQUEST_BYTES", "1000"),
    ]));
    process.wait_for_log(READY).await;

    let client = node.client();
    assert_eq!(client.members().await.unwrap()[0].client_ur_ls, [node.client_url.as_str()]);
    let refusal = client.put("k", [0; 2000]).await.unwrap_err();
    assert_eq!(refusal.message(), "etcdserver: request is too large");
    assert!(node.dir().join("env.etcd/member").is_dir());
}

#[tokio::test]
async fn kubeadms_manifest_starts_without_a_warning() {
    let ca = Ca::new("etcd-ca");
    let mut node = Node::new(QUORATE, "control-plane");
    node.secure_clients(&ca.issue("server"), &ca.issue("kube-etcd-healthcheck-client"));
    node.secure_peers(&ca.issue("peer"));
    let metrics = format!("http://127.0.0.1:{}", free_port());
    let port = port_of(&node.client_url);
    node.set_flag("--listen-client-urls", format!("https://[::0:0]:{port}"));
    node.set_flag("--listen-metrics-urls", &metrics);
    node.set_flag("--warning-unary-request-duration", "1h");
    node.flags.extend(
        [
            "--snapshot-count=10000",
            "--feature-gates=InitialCorruptCheck=true",
            "--watch-progress-notify-interval=5s",
            // Before Kubernetes 1.34:
            "--experimental-initial-corrupt-check=true",
            "--experimental-watch-progress-notify-interval=5s",
        ]
        .map(String::from),
    );
    node.start().await;

    for host in ["[::1]", "127.0.0.1"] {
        let target = Target::new(format!("https://{host}:{port}"), node.client_tls.clone());
        assert_eq!(Http::new(target.clone()).get("/health").await.json()["health"], "true");
        Client::new(target).put("k", "v").await.unwrap();
    }
    let probes = Http::new(Target::new(metrics, None));
    for path in ["/livez", "/readyz", "/health?exclude=NOSPACE&serializable=true"] {
        assert_eq!(probes.get(path).await.status, 200, "{path}");
    }
    let log = node.log();
    let is_complaint = |line: &&str| line.contains(r#""level":"warn""#) && !line.contains("took");
    assert_eq!(log.lines().find(is_complaint), None);
}
