//! `quorate doctor`, with the flags of members that are fine and of members that are not.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use quorate_harness::{Ca, CertSpec, Cluster, LOOPBACK, Node, command};
use rcgen::ExtendedKeyUsagePurpose::ServerAuth;

use crate::{Outcome, QUORATE, run};

fn doctor(node: &Node) -> Outcome {
    run(command(QUORATE).current_dir(node.dir()).arg("doctor").args(node.command().get_args()))
}

/// Expects a line with this verdict that holds all of `texts`, and the exit code that goes with it.
#[track_caller]
fn assert_finds(node: &Node, verdict: &str, texts: &[&str]) {
    assert_reports(doctor(node), verdict, texts);
}

#[track_caller]
fn assert_reports(Outcome { code, stdout, stderr }: Outcome, verdict: &str, texts: &[&str]) {
    let is_it = |line: &str| line.starts_with(verdict) && texts.iter().all(|it| line.contains(it));
    assert!(stdout.lines().any(is_it), "no {verdict} with {texts:?} in\n{stdout}{stderr}");
    assert_eq!(code, Some((verdict == "FAULT").into()), "{stdout}");
}

fn files_under(path: &Path) -> Vec<(PathBuf, SystemTime, Vec<u8>)> {
    let modified = path.metadata().unwrap().modified().unwrap();
    let mut files = vec![(path.into(), modified, fs::read(path).unwrap_or_default())];
    for entry in fs::read_dir(path).into_iter().flatten() {
        files.extend(files_under(&entry.unwrap().path()));
    }
    files
}

#[tokio::test]
async fn it_changes_nothing_before_or_after_a_start() {
    let mut node = Node::new(QUORATE, "a");
    node.peer_url = node.peer_url.replace("http:", "https:");
    node.flags.push("--peer-auto-tls".into());
    assert_finds(&node, "ok", &["a start founds cluster"]);
    assert_finds(&node, "", &["fdatasync takes"]);
    assert_eq!(fs::read_dir(node.dir()).unwrap().count(), 0);

    node.start().await;
    let holds = format!("holds member {:x}", node.id().await);
    assert_finds(&node, "WARNING", &["a running process uses"]);
    node.kill();
    let before = files_under(node.dir());
    assert_finds(&node, "ok", &[&holds]);
    assert!(files_under(node.dir()) == before);

    node.set_flag("--backend", "sled");
    assert_finds(&node, "FAULT", &["was made with --backend=redb"]);
    fs::remove_dir_all(node.data_dir.join("member/wal")).unwrap();
    assert_finds(&node, "FAULT", &["holds no log"]);
}

#[test]
fn settings_names_ports_and_directories() {
    let with = |flag: &str, value: &str| {
        let mut node = Node::new(QUORATE, "a");
        node.set_flag(flag, value);
        node
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("http://{}", taken.local_addr().unwrap());
    for (flag, value, verdict, text) in [
        ("--election-timeout", "100", "FAULT", "at least 5 times"),
        ("--auth-token", "jwt,sign-method=RS256", "FAULT", "--auth-token"),
        ("--experimental-enable-lease-checkpoint", "true", "WARNING", "has no effect"),
        (
            "--initial-advertise-peer-urls",
            "http://gone.test:1",
            "FAULT",
            "cannot resolve gone.test",
        ),
        ("--advertise-client-urls", "http://gone.test:1", "WARNING", "cannot resolve gone.test"),
        ("--initial-cluster", "a=http://127.0.0.1:1", "FAULT", "must be the same places"),
        ("--listen-metrics-urls", &taken, "FAULT", "already in use"),
        ("--listen-metrics-urls", "unix://missing/socket", "FAULT", "missing is not a directory"),
        ("--listen-metrics-urls", "unixs://socket", "FAULT", "has no certificate"),
        ("--data-dir", &format!("{QUORATE}/data"), "FAULT", "is not a directory"),
        ("--quota-backend-bytes", "1e18", "WARNING", "less than the quota"),
    ] {
        assert_finds(&with(flag, value), verdict, &[text]);
    }
    let mut node = Node::new(QUORATE, "a");
    node.set_flag("--advertise-client-urls", node.client_url.replace("http:", "https:"));
    assert_finds(&node, "FAULT", &["use one scheme"]);
}

#[test]
fn it_reads_a_file_and_variables_as_the_server_does() {
    let node = Node::new(QUORATE, "a");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("http://{}", taken.local_addr().unwrap());
    let sound = [
        ("name", &node.name),
        ("listen-client-urls", &node.client_url),
        ("advertise-client-urls", &node.client_url),
        ("listen-peer-urls", &node.peer_url),
        ("initial-advertise-peer-urls", &node.peer_url),
    ];
    let file = sound.map(|(key, value)| format!("{key}: {value}\n")).concat();
    fs::write(node.dir().join("sound.yml"), &file).unwrap();
    fs::write(node.dir().join("taken.yml"), format!("{file}listen-metrics-urls: {taken}\n"))
        .unwrap();
    fs::write(node.dir().join("bad.yml"), format!("{file}election-timeout: soon\n")).unwrap();
    let variables =
        sound.map(|(key, value)| (format!("ETCD_{}", key.to_uppercase().replace('-', "_")), value));
    let doctor = |args: &[&str], more: &[(&str, &str)]| {
        let mut command = command(QUORATE);
        command.current_dir(node.dir()).arg("doctor").args(args);
        run(command.envs(variables.clone()).envs(more.iter().copied()))
    };
    let (in_use, port_taken) =
        ([&taken, "already in use"], [("ETCD_LISTEN_METRICS_URLS", &*taken)]);

    assert_reports(doctor(&[], &[]), "ok", &["a start founds cluster"]);
    assert_reports(doctor(&[], &port_taken), "FAULT", &in_use);
    assert_reports(doctor(&["--name=b"], &[]), "FAULT", &["ETCD_NAME conflicts with --name"]);
    assert_reports(doctor(&[], &[("ETCD_NAEM", "a")]), "WARNING", &["ETCD_NAEM", "ETCD_NAME"]);

    assert_reports(doctor(&["--config-file=taken.yml"], &[]), "FAULT", &in_use);
    assert_reports(doctor(&[], &[("ETCD_CONFIG_FILE", "taken.yml")]), "FAULT", &in_use);
    assert_reports(doctor(&["--config-file=bad.yml"], &[]), "FAULT", &["bad.yml, line 6"]);
    let replaced = doctor(&["--config-file=sound.yml"], &port_taken);
    assert_reports(replaced, "WARNING", &["ignoring", "ETCD_LISTEN_METRICS_URLS"]);
}

#[test]
fn certificates() {
    let (ca, other_ca) = (Ca::new("ca"), Ca::new("other"));
    let as_peer = |spec: CertSpec| {
        let mut node = Node::new(QUORATE, "a");
        node.secure_peers(&ca.sign(&spec));
        node
    };
    let usual = || CertSpec::new("peer", LOOPBACK);
    assert_finds(&as_peer(usual()), "ok", &["--peer-cert-file is good for calling peers"]);
    assert_finds(&as_peer(usual().expired()), "FAULT", &["--peer-cert-file", "expired on"]);

    let mut spec = usual();
    spec.params.extended_key_usages = vec![ServerAuth];
    assert_finds(&as_peer(spec), "FAULT", &["lacks the extended key usage clientAuth"]);

    let mut spec = usual();
    spec.params.not_after = (SystemTime::now() + std::time::Duration::from_hours(24)).into();
    assert_finds(&as_peer(spec), "WARNING", &["in --peer-cert-file expires on", "renew"]);

    for (flag, value, text) in [
        ("--peer-trusted-ca-file", other_ca.file().to_str().unwrap(), "unknown authority"),
        ("--peer-cert-allowed-cn", "someone", "--peer-cert-allowed-cn does not list"),
        ("--peer-key-file", "absent.key", "absent.key"),
    ] {
        let mut node = as_peer(usual());
        node.set_flag(flag, value);
        assert_finds(&node, "FAULT", &[text]);
    }

    let mut node = Node::new(QUORATE, "a");
    node.secure_clients(&ca.sign(&CertSpec::new("server", &["db.test"])), &ca.issue("client"));
    assert_finds(&node, "FAULT", &["--cert-file", "does not cover 127.0.0.1", "it covers db.test"]);

    let mut node = Node::new(QUORATE, "a");
    node.secure_clients(&ca.issue("server"), &ca.issue("client"));
    node.set_flag("--trusted-ca-file", other_ca.file().display());
    assert_finds(&node, "WARNING", &["does not lead to a valid authority"]);
}

#[tokio::test]
async fn peers() {
    let (ca, other_ca) = (Ca::new("ca"), Ca::new("other"));
    let mut cluster = Cluster::of(QUORATE).peer_tls(ca.issue("peer")).build();
    let first = cluster[0].peer_url.clone();
    assert_finds(&cluster[2], "WARNING", &[&first, "start that member"]);

    cluster[0].spawn();
    cluster[1].start().await;
    assert_finds(&cluster[2], "ok", &[&first, "is in cluster"]);
    assert_finds(&cluster.proxy(QUORATE), "ok", &[&first, "is in cluster"]);
    cluster[2].set_flag("--initial-cluster-token", "another");
    assert_finds(&cluster[2], "FAULT", &[&first, "same list and token"]);
    cluster[2].set_flag("--initial-cluster-state", "existing");
    assert_finds(&cluster[2], "ok", &["a start joins cluster"]);

    let mut stranger = cluster.proxy(QUORATE);
    stranger.flags.extend(other_ca.issue("peer").server_flags("peer-"));
    assert_finds(&stranger, "FAULT", &[&first, "unknown authority"]);
}
