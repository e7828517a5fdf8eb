//! Listeners, names and TLS, on real processes.

mod checks;
mod listeners;
mod names;
mod peers;
mod pem;
mod reload;
mod reports;
mod startup;

use quorate_harness::{Ca, Client, Http, Node, Target, TlsFiles, free_port};

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

/// A member, not yet started, with mutual TLS on its gRPC, HTTP, metrics and peer ports.
struct Secured {
    node: Node,
    http_url: String,
    metrics_url: String,
}

impl Secured {
    fn new(ca: &Ca, files: &TlsFiles) -> Self {
        let mut node = Node::new(QUORATE, "solo");
        node.secure_clients(files, &ca.issue("client"));
        node.secure_peers(files);
        let [http_url, metrics_url] =
            [(); 2].map(|()| format!("https://127.0.0.1:{}", free_port()));
        node.set_flag("--listen-client-http-urls", &http_url);
        node.set_flag("--listen-metrics-urls", &metrics_url);
        Self { node, http_url, metrics_url }
    }

    async fn start(ca: &Ca, files: &TlsFiles, flags: &[String]) -> Self {
        let mut secured = Self::new(ca, files);
        secured.node.flags.extend_from_slice(flags);
        secured.node.start().await;
        secured
    }

    /// Whether the gRPC, HTTP, metrics and peer ports answer the holder of these files.
    async fn answers(&self, files: &TlsFiles) -> [bool; 4] {
        let grpc = Client::new(Target::new(&self.node.client_url, Some(files.clone())));
        [
            grpc.status().await.is_ok(),
            answers(&self.http_url, "/version", files).await,
            answers(&self.metrics_url, "/metrics", files).await,
            answers(&self.node.peer_url, "/version", files).await,
        ]
    }

    async fn assert_admits(&self, files: &TlsFiles) {
        assert_eq!(self.answers(files).await, [true; 4]);
    }

    /// Every port refuses, and both sides log the caller's address and this reason.
    async fn assert_refuses(&mut self, files: &TlsFiles, reason: &str) {
        assert_eq!(self.answers(files).await, [false; 4], "{reason}");
        for side in ["client endpoint", "peer endpoint"] {
            wait_for_line(&self.node, &[side, "127.0.0.1:", reason]).await;
        }
    }
}

async fn answers(url: &str, path: &str, files: &TlsFiles) -> bool {
    let http = Http::new(Target::new(url, Some(files.clone())));
    let reply = quorate_harness::in_time(url, http.try_send("GET", path, "")).await;
    reply.is_ok_and(|reply| reply.status.is_success())
}

async fn wait_for_line(node: &Node, parts: &[&str]) {
    quorate_harness::eventually(&format!("a log line with {parts:?}"), async || {
        node.log().lines().any(|line| parts.iter().all(|part| line.contains(part)))
    })
    .await;
}

/// The same certificate and key, trusting another authority.
fn trusting(ca: &Ca, files: TlsFiles) -> TlsFiles {
    TlsFiles { ca: ca.file(), ..files }
}

fn cert_and_key(files: &TlsFiles) -> (std::path::PathBuf, std::path::PathBuf) {
    files.identity.clone().unwrap()
}
