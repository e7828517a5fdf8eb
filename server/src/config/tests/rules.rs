//! Derived defaults, and the rules between flags.

use std::time::Duration;

use super::*;

#[test]
fn defaults_are_etcds() {
    let (config, notices) = load_with("", &[]).unwrap();
    assert_eq!(notices, []);
    assert_eq!(config.storage.data_dir.to_str(), Some("default.etcd"));
    assert_eq!(config.storage.quota_bytes, 2 << 30);
    assert_eq!(config.client.advertise[0].as_str(), "http://localhost:2379");
    assert_eq!((config.raft.election_ticks(), config.raft.least_lease_ttl()), (10, 2));
    let ClusterSource::Static(cluster) = config.cluster.source else { panic!("not static") };
    assert_eq!(cluster, parse_initial_cluster("default=http://localhost:2380").unwrap());
}

#[test]
fn zero_means_the_default_where_it_does_in_etcd() {
    let zeroed = "--snapshot-count=0 --auth-token-ttl=0 --max-concurrent-streams=0 --name= \
                  --watch-progress-notify-interval=0 --auto-compaction-retention= --log-outputs=";
    assert_eq!(picture(load_with(zeroed, &[])), picture(load_with("", &[])));
}

#[test]
fn contradictions_are_refused() {
    for (line, expected) in [
        ("--listen-client-urls http://127.0.0.1:1", "--advertise-client-urls is required"),
        ("--listen-peer-urls http://db.example:1", "must have an IP address"),
        ("--listen-peer-urls=", "at least one URL"),
        ("--advertise-client-urls http://:1", "has no host"),
        ("--initial-cluster http://a:1", "not of the form name=URL"),
        ("--initial-cluster a=http://[::1]:1,b=http://[0::1]:1", "listed twice"),
        ("--initial-cluster a=http://a:1 --discovery-srv x", "two ways to find the cluster"),
        ("--discovery-token t", "both --discovery-token and --discovery-endpoints"),
        ("--discovery-srv-name n", "needs --discovery-srv"),
        ("--discovery token", "must be a URL"),
        (
            "--discovery-token t --discovery-endpoints d:1 --discovery-user u",
            "needs --discovery-password",
        ),
        ("--heartbeat-interval 0", "at least 1 millisecond"),
        ("--heartbeat-interval 201", "at least 5 times"),
        ("--election-timeout 50001", "at most 50s"),
        ("--auto-compaction-retention 1w", "not a whole number or a duration"),
        ("--compact-hash-check-time 0", "more than 0"),
        ("--tls-min-version TLS1.3 --tls-max-version TLS1.2", "newer than"),
        ("--tls-min-version TLS1.3 --cipher-suites TLS_AES_128_GCM_SHA256", "rules out"),
        ("--cipher-suites ROT13", "ROT13"),
        ("--feature-gates InitialCorruptChek=true", "did you mean InitialCorruptCheck?"),
        ("--feature-gates LeaseCheckpoint", "Name=true"),
        (
            "--feature-gates InitialCorruptCheck=false --experimental-initial-corrupt-check",
            "contradicts",
        ),
        ("--enable-log-rotation", "exactly one file"),
        (
            r#"--enable-log-rotation --log-outputs f --log-rotation-config-json {"maxsize":true}"#,
            "whole number",
        ),
        ("--experimental-enable-v2v3 /p", "is not supported"),
    ] {
        assert_refused(load_with(line, &[]), expected);
    }
}

#[test]
fn surprises_are_warned_of() {
    for (line, expected) in [
        ("--log-package-levels a", "--log-package-levels has no effect"),
        ("--client-cert-auth", "http://localhost:2379 is served without TLS"),
        ("--bcrypt-cost 3", "using the default"),
        ("--raft-read-timeout 1s", "raised to its least value, 5s"),
        (
            "--auto-compaction-mode revision --auto-compaction-retention 5m",
            "300000000000 revisions",
        ),
        ("--listen-peer-urls http://0.0.0.0:7", "advertising http://localhost:7"),
        ("--feature-gates LeaseCheckpoint=true", "restarts their full TTL"),
        ("--unsafe-no-fsync", "will lose"),
    ] {
        assert_warns(load_with(line, &[]), expected);
    }
    assert_eq!(load_with("--experimental-enable-lease-checkpoint=false", &[]).unwrap().1, []);
}

#[test]
fn older_flags_have_their_present_meaning() {
    for (older, present) in [
        ("--debug", "--log-level debug"),
        ("--log-output stdout --logger capnslog", "--log-outputs stdout"),
        ("--experimental-initial-corrupt-check", "--feature-gates InitialCorruptCheck=true"),
        (
            "--experimental-compact-hash-check-enabled",
            "--feature-gates AllAlpha=true --feature-gates InitialCorruptCheck=false",
        ),
    ] {
        assert_eq!(picture(load_with(older, &[])), picture(load_with(present, &[])), "{older}");
        assert_ne!(picture(load_with(older, &[])), picture(load_with("", &[])), "{older}");
    }
}

#[test]
fn retention_is_hours_a_duration_or_revisions() {
    let policy =
        |rest| config(&format!("--auto-compaction-retention {rest}")).storage.auto_compaction;
    assert_eq!(policy("2"), Some(AutoCompaction::Periodic(Duration::from_hours(2))));
    assert_eq!(policy("90s"), Some(AutoCompaction::Periodic(Duration::from_secs(90))));
    let many = policy("9000000 --auto-compaction-mode revision");
    assert_eq!(many, Some(AutoCompaction::Revisions(9_000_000)));
    assert_eq!(policy("0s"), None);
}

#[test]
fn a_member_on_all_interfaces_advertises_its_listed_urls() {
    let config =
        config("--name a --listen-peer-urls http://0.0.0.0:1 --initial-cluster a=http://a:1");
    assert_eq!(config.peer.advertise[0].as_str(), "http://a:1");
}

#[test]
fn a_proxy_needs_no_advertised_urls() {
    assert_eq!(config("--proxy on --listen-client-urls http://127.0.0.1:1").client.advertise, []);
}

#[test]
fn srv_peers_without_a_ca_must_prove_the_domain() {
    assert_eq!(config("--discovery-srv x.test").peer.tls.server_name.as_deref(), Some("x.test"));
    assert_eq!(
        config("--discovery-srv x.test --peer-trusted-ca-file ca").peer.tls.server_name,
        None
    );
}

#[test]
fn a_discovery_url_is_the_token_and_needs_no_port() {
    let cluster = config("--discovery https://d.test/abc/").cluster;
    let ClusterSource::V2 { service, path } = cluster.source else { panic!("not v2") };
    assert_eq!((service.as_str(), path.as_str()), ("https://d.test:443", "/abc"));
    assert_eq!(cluster.token, "https://d.test/abc/");
}

#[test]
fn a_password_stays_out_of_debug_output() {
    let line = "--discovery-token t --discovery-endpoints d:1 --discovery-user u:hunter2";
    assert!(!picture(load_with(line, &[])).contains("hunter2"));
}
