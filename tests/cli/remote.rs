//! The commands that call members, beside members that are frozen, cut off or speak TLS.

use std::time::Duration;

use quorate_harness::{Ca, Cluster, DnsServer, Manner, Node, command, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{Outcome, QUORATE, quorate, run};

const MIGRATE: [&str; 3] = ["check", "verify", "raise-version"];

fn urls<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    nodes.into_iter().map(|node| node.client_url.as_str()).collect::<Vec<_>>().join(",")
}

fn migrate(verb: &str, endpoints: &str, flags: &[&str]) -> Outcome {
    quorate(&[&["migrate", verb, "--dial-timeout=60s", "--endpoints", endpoints], flags].concat())
}

#[tokio::test]
async fn a_frozen_member_costs_one_dial_timeout() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let frozen = cluster.follower().await;
    cluster[frozen].pause();
    let endpoints = urls([&cluster[frozen], &cluster[(frozen + 1) % 3]]);
    let silence =
        format!("{} did not answer in 5s; see --dial-timeout", cluster[frozen].client_url);
    for verb in ["check", "verify"] {
        let outcome = migrate(verb, &endpoints, &["--dial-timeout=5s", "--command-timeout=0"]);
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert_eq!(outcome.stdout.matches("did not answer").count(), 1, "{outcome:?}");
        assert!(outcome.stdout.contains(&silence), "{outcome:?}");
    }
    let alone = migrate("verify", &cluster[frozen].client_url, &["--command-timeout=100ms"]);
    assert!(alone.stderr.contains("gave up after 100ms; see --command-timeout"), "{alone:?}");

    // Asked in turn, the second member would not be reached before the command's limit.
    let file = cluster[0].dir().join("backup.db");
    let limits = ["--dial-timeout=1h", "--command-timeout=60s"];
    let save = ["snapshot", "save", "--endpoints", &endpoints, file.to_str().unwrap()];
    let saved = quorate(&[&save[..], &limits].concat());
    assert_eq!(saved.code, Some(0), "{saved:?}");
}

#[tokio::test]
async fn of_several_endpoints_one_without_a_leader_gives_no_backup() {
    let mut cluster = Cluster::of(QUORATE).size(2).start().await;
    cluster[1].kill();
    let survivor = cluster.client(0);
    eventually("the leader to be lost", async || {
        survivor.status().await.is_ok_and(|status| status.leader == 0)
    })
    .await;
    let save = |endpoints: &str| {
        let args = ["snapshot", "save", "--dial-timeout=60s", "--endpoints", endpoints, "b.db"];
        run(command(QUORATE).current_dir(cluster[0].dir()).args(args))
    };
    let refused = save(&urls(&cluster.nodes));
    assert!(refused.code == Some(1) && refused.stderr.contains("no leader"), "{refused:?}");
    assert_eq!(save(&cluster[0].client_url).code, Some(0));
}

#[tokio::test]
async fn migrate_and_save_make_no_call_that_fails() {
    let mut cluster = Cluster::of(QUORATE).size(1).flag("--bcrypt-cost=4").start().await;
    let (_, learner) = cluster.add_member(QUORATE, true).await;
    cluster[learner].start().await;
    let failures = async || {
        let mut counted = Vec::new();
        for node in &cluster.nodes {
            let page = node.http().get("/metrics").await.text();
            let calls = page.lines().filter(|it| it.starts_with("grpc_server_handled_total"));
            let calls: Vec<_> = calls.filter(|it| !it.ends_with(" 0")).map(String::from).collect();
            counted.extend(calls.into_iter().filter(|it| !it.contains(r#"grpc_code="OK""#)));
        }
        counted
    };
    let endpoints = urls([&cluster[learner], &cluster[0]]);
    for login in [&[][..], &["--user=root:secret"]] {
        if !login.is_empty() {
            cluster.client(0).enable_auth("secret").await.unwrap();
        }
        let before = failures().await;
        for verb in MIGRATE {
            let outcome = migrate(verb, &endpoints, login);
            assert_eq!(outcome.code, Some(0), "{outcome:?}");
        }
        let file = cluster[0].dir().join("b.db");
        let save = ["snapshot", "save", "--endpoints", &endpoints, file.to_str().unwrap()];
        let saved = quorate(&[&save, login, &["--dial-timeout=60s"]].concat());
        assert_eq!(saved.code, Some(0), "{saved:?}");
        let refused = migrate("check", &cluster[learner].client_url, login);
        assert!(refused.stderr.contains("it is a learner"), "{refused:?}");
        assert_eq!(failures().await, before);
    }
}

#[tokio::test]
async fn every_command_names_a_tls_port() {
    let (mut node, ca) = (Node::new(QUORATE, "secure"), Ca::new("ca"));
    node.secure_clients(&ca.issue("server"), &ca.issue("client"));
    node.secure_peers(&ca.issue("peer"));
    node.start().await;
    let [client, peer] = [&node.client_url, &node.peer_url].map(|it| it.replace("https", "http"));
    let advice = |url| format!("{url} is a TLS port: use https://");
    for verb in MIGRATE {
        let outcome = migrate(verb, &client, &[]);
        assert!(outcome.stderr.contains(&advice(&client)), "{outcome:?}");
    }
    let trusted = format!("--cacert={}", ca.file().display());
    let anonymous = migrate("check", &node.client_url, &[&trusted]);
    assert!(anonymous.stderr.contains("it demands a certificate"), "{anonymous:?}");

    let other = Node::new(QUORATE, "other");
    let listed = format!("--initial-cluster=other={},secure={peer}", other.peer_url);
    let doctor = run(command(QUORATE).arg("doctor").args(other.command().get_args()).arg(listed));
    assert!(doctor.stdout.contains(&advice(&peer)), "{doctor:?}");

    for flags in [
        format!("--discovery={client}/v2/keys/t"),
        format!("--discovery-token=t --discovery-endpoints={client}"),
    ] {
        let mut founder = Node::new(QUORATE, "founder");
        founder.flags.extend(flags.split(' ').map(String::from));
        founder.spawn().wait_for_log(&advice(&client)).await;
    }
}

#[tokio::test]
async fn a_silent_name_server_does_not_use_up_the_dial_timeout() {
    let node = Node::single(QUORATE, &[]).await;
    let (dead, dns) = (DnsServer::that(Manner::Silent), DnsServer::start());
    dns.add_address("db.test", "127.0.0.1");
    dead.configure(&format!("{}\noptions timeout:5", dns.line()));
    let endpoint = node.client_url.replace("127.0.0.1", "db.test");
    let args = ["snapshot", "save", "--dial-timeout=4s", "--endpoints", &endpoint, "b.db"];
    let outcome = run(command(QUORATE).current_dir(node.dir()).envs([dead.env()]).args(args));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_is_not_behind_a_learner_that_was_asked_after_a_later_write() {
    let mut cluster = Cluster::of(QUORATE).size(1).start().await;
    let (_, learner) = cluster.add_member(QUORATE, true).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertised = format!("http://{}", relay.local_addr().unwrap());
    cluster[learner].set_flag("--advertise-client-urls", &advertised);
    cluster[learner].start().await;
    let (leader, behind_relay) = (cluster.client(0), cluster.client(learner));
    let is_listed = async || leader.members().await.unwrap().iter().all(|it| !it.name.is_empty());
    eventually("the learner to publish its URL", is_listed).await;

    let address = cluster[learner].client_url.replace("http://", "");
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = relay.accept().await {
            // Time for the leader to answer first.
            tokio::time::sleep(Duration::from_millis(300)).await;
            let revision = leader.put("later", "write").await.unwrap();
            while behind_relay.status().await.unwrap().header.unwrap().revision < revision {}
            let mut member = TcpStream::connect(&address).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut caller, &mut member).await },
            );
        }
    });
    let outcome = migrate("verify", &cluster[0].client_url, &[]);
    let behind = outcome.stdout.split_whitespace().skip_while(|word| *word != "leader").nth(1);
    assert_eq!((outcome.code, behind), (Some(0), Some("0")), "{outcome:?}");
}

const CUT_AFTER_BYTES: usize = 600_000;

/// Two endpoints for `node`. The first breaks off, and only then does the second answer.
async fn one_that_breaks_and_one_that_waits(node: &Node) -> String {
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (first, second) = (bind().await, bind().await);
    let endpoints = format!("{},{}", first.local_addr().unwrap(), second.local_addr().unwrap());
    let address = node.client_url.replace("http://", "");
    tokio::spawn(async move {
        let (mut caller, _) = first.accept().await.unwrap();
        let mut member = TcpStream::connect(&address).await.unwrap();
        let ((mut requests, mut to_caller), (replies, mut to_member)) =
            (caller.split(), member.split());
        let mut replies = replies.take(CUT_AFTER_BYTES as u64);
        tokio::select! {
            _ = tokio::io::copy(&mut requests, &mut to_member) => {}
            _ = tokio::io::copy(&mut replies, &mut to_caller) => {}
        }
        drop((caller, member));
        while let Ok((mut caller, _)) = second.accept().await {
            let mut member = TcpStream::connect(&address).await.unwrap();
            _ = tokio::io::copy_bidirectional(&mut caller, &mut member).await;
        }
    });
    endpoints
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_transfer_starts_over_in_a_file_and_fails_on_standard_output() {
    let node = Node::single(QUORATE, &[]).await;
    node.client().put("large", vec![7; 2 * CUT_AFTER_BYTES]).await.unwrap();
    let save = |endpoints: &str, file| {
        let args = ["snapshot", "save", "--dial-timeout=60s", "--endpoints", endpoints, file];
        command(QUORATE).current_dir(node.dir()).args(args).output().unwrap()
    };
    let whole = save(&node.client_url, "-");
    assert!(whole.status.success() && whole.stdout.len() > 2 * CUT_AFTER_BYTES);
    assert!(!node.dir().join("-").exists());

    assert!(save(&one_that_breaks_and_one_that_waits(&node).await, "b.db").status.success());
    assert!(std::fs::read(node.dir().join("b.db")).unwrap() == whole.stdout);

    let broken = save(&one_that_breaks_and_one_that_waits(&node).await, "-");
    assert_eq!(broken.status.code(), Some(1));
    assert!(broken.stdout.len() < CUT_AFTER_BYTES && whole.stdout.starts_with(&broken.stdout));

    for reader_stays in [false, true] {
        let (reader, writer) = std::io::pipe().unwrap();
        let _reader = reader_stays.then_some(reader);
        let args = ["snapshot", "save", "--endpoints", &node.client_url, "--dial-timeout=60s", "-"];
        let (limit, complaint) = match reader_stays {
            true => ("--command-timeout=1s", "gave up after 1s"),
            false => ("--command-timeout=0", "cannot write to standard output"),
        };
        let outcome = run(command(QUORATE).args(args).arg(limit).stdout(writer));
        assert!(outcome.code == Some(1) && outcome.stderr.contains(complaint), "{outcome:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dial_timeout_is_for_each_step_of_connecting() {
    let mut node = Node::new(QUORATE, "distant");
    node.client_url = node.client_url.replace("http:", "https:");
    node.set_flag("--auto-tls", true);
    node.start().await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("--endpoints=https://{}", relay.local_addr().unwrap());
    let address = node.client_url.replace("https://", "");
    tokio::spawn(async move {
        let (mut caller, _) = relay.accept().await.unwrap();
        let mut member = TcpStream::connect(&address).await.unwrap();
        // Holds up the TLS hello, and then what follows the answer to it.
        let (pause, mut hello) = (Duration::from_secs(3), vec![0; 1 << 16]);
        let length = caller.read(&mut hello).await.unwrap();
        tokio::time::sleep(pause).await;
        member.write_all(&hello[..length]).await.unwrap();
        let length = member.read(&mut hello).await.unwrap();
        caller.write_all(&hello[..length]).await.unwrap();
        tokio::time::sleep(pause).await;
        _ = tokio::io::copy_bidirectional(&mut caller, &mut member).await;
    });
    let args = ["snapshot", "save", "--dial-timeout=5.9s", "--insecure-skip-tls-verify", &endpoint];
    let outcome = run(command(QUORATE).current_dir(node.dir()).args(args).arg("b.db"));
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
}

#[tokio::test]
async fn a_backup_replaces_only_a_regular_file() {
    let node = Node::new(QUORATE, "unused");
    let (socket, link) = (node.dir().join("socket"), node.dir().join("stdout"));
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::os::unix::fs::symlink("/proc/self/fd/1", &link).unwrap();
    for target in [socket, link] {
        let stdout = std::fs::File::create(node.dir().join("redirected")).unwrap();
        let args = ["snapshot", "save", "--endpoints", &node.client_url];
        let outcome = run(command(QUORATE).args(args).arg(target).stdout(stdout));
        assert!(outcome.stderr.contains("is not a regular file; give -"), "{outcome:?}");
    }
}
