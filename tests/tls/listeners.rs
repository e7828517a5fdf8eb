//! Addresses, sockets and descriptors.

use std::os::unix::fs::PermissionsExt;

use quorate_harness::{
    Ca, Client, Http, Node, Process, READY, Target, TlsFiles, command, free_port,
};
use tokio::net::TcpStream;

use crate::{QUORATE, answers, wait_for_line};

#[tokio::test]
async fn a_probe_reaches_a_wildcard_listener_on_both_loopbacks() {
    let ca = Ca::new("root");
    let mut node = Node::new(QUORATE, "solo");
    node.secure_clients(&ca.issue("server"), &ca.issue("probe"));
    let hosts = ["[::]", "[::0:0]", "0.0.0.0"].map(|host| (host, free_port()));
    let urls = hosts.map(|(host, port)| format!("https://{host}:{port}"));
    node.set_flag("--listen-client-urls", urls.join(","));
    node.start().await;
    for (_, port) in hosts {
        for host in ["[::1]", "127.0.0.1"] {
            let url = format!("https://{host}:{port}");
            assert!(answers(&url, "/health", &ca.issue("probe")).await, "{url}");
            assert!(!answers(&url, "/health", &TlsFiles::anonymous(ca.file())).await, "{url}");
        }
    }
    wait_for_line(&node, &["rejected connection", "\"127.0.0.1:"]).await;
}

#[tokio::test]
async fn unix_sockets_serve_with_and_without_tls_and_survive_a_kill() {
    let ca = Ca::new("root");
    let mut node = Node::new(QUORATE, "solo");
    let [plain, secure] = ["plain.sock", "localhost:1"].map(|name| node.dir().join(name));
    node.flags = ca.issue("server").server_flags("");
    node.set_flag(
        "--listen-client-urls",
        format!("unix://{},unixs://localhost:1", plain.display()),
    );
    node.start().await;
    node.restart().await;
    let client = |url, files| Client::new(Target::new(url, files));
    client(format!("unix://{}", plain.display()), None).put("a", "1").await.unwrap();
    let url = format!("unixs://{}", secure.display());
    let value = client(url.clone(), Some(ca.issue("client"))).value("a").await.unwrap();
    assert_eq!(value.as_deref(), Some("1"));
    assert!(!answers(&url, "/version", &TlsFiles::anonymous(ca.file())).await);
    node.stop().await;
    assert!(!plain.exists() && !secure.exists());
}

#[tokio::test]
async fn what_is_taken_is_named_and_left_alone() {
    let mut first = Node::new(QUORATE, "first");
    let (socket, file) = (first.dir().join("live.sock"), first.dir().join("notes"));
    let socket_url = format!("unix://{}", socket.display());
    first.flags.push(format!("--listen-client-urls={socket_url},{}", first.client_url));
    first.start().await;
    std::fs::write(&file, "precious").unwrap();
    for (url, fault) in [
        (first.client_url.clone(), "already in use"),
        (socket_url.clone(), "already in use"),
        (format!("unix://{}", file.display()), "not a socket"),
    ] {
        let mut second = Node::new(QUORATE, "second");
        second.set_flag("--listen-metrics-urls", &url);
        second.spawn();
        assert!(!second.wait_for_exit().await.success());
        wait_for_line(&second, &[&url, "--listen-metrics-urls", fault]).await;
    }
    assert_eq!(std::fs::read(file).unwrap(), b"precious");
    assert_eq!(Http::new(Target::new(socket_url, None)).get("/version").await.status, 200);
}

#[tokio::test]
async fn auto_tls_makes_a_certificate_once() {
    let mut node = Node::new(QUORATE, "solo");
    node.client_url = node.client_url.replace("http:", "https:");
    node.flags.push("--auto-tls".into());
    node.start().await;
    let dir = node.data_dir.join("fixtures/client");
    let made = std::fs::read(dir.join("cert.pem")).unwrap();
    assert_eq!(dir.join("key.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    node.restart().await;
    assert_eq!(std::fs::read(dir.join("cert.pem")).unwrap(), made);
    node.client_tls = Some(TlsFiles::anonymous(dir.join("cert.pem")));
    node.client().put("a", "1").await.unwrap();
}

#[tokio::test]
async fn the_descriptor_limit_is_raised_and_running_out_passes() {
    let node = Node::new(QUORATE, "solo");
    let mut limited = command("/bin/sh");
    limited.args(["-c", "ulimit -Sn 100; ulimit -Hn 500; exec \"$@\"", "sh", QUORATE]);
    let mut process = Process::spawn(limited.args(node.command().get_args()));
    process.wait_for_log(READY).await;
    let mut crowd = Vec::new();
    while crowd.len() < 510 {
        crowd.push(TcpStream::connect(node.target().authority()).await.unwrap());
    }
    let warning = process.wait_for_log("cannot accept a connection").await;
    assert!(warning.contains("\"limit\":500"), "{warning}");
    drop(crowd);
    node.client().put("still", "here").await.unwrap();
}
