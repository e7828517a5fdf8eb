use std::fs;
use std::time::Duration;

use quorate_harness::{Ca, CertSpec, Cluster, LOOPBACK, Node, command, eventually};
use quorate_proto::etcdserverpb as pb;

use super::{AS_ROOT, AUDIT_LOG, ask, named, root_and_alice};
use crate::QUORATE;

#[tokio::test]
async fn one_member_or_a_proxy_shows_them_all() {
    let cluster = Cluster::of(QUORATE).calm().start().await;
    let mut proxy = cluster.proxy(QUORATE);
    proxy.start().await;
    let leader = &cluster[cluster.leader().await].name;
    for endpoint in [&cluster[0], &proxy] {
        let members = &ask(endpoint, &["status", "-w", "json"]).await.json()["members"];
        assert_eq!(named(members, "role", "leader")["name"], **leader);
        for index in 0..3 {
            let member = named(members, "name", &cluster[index].name);
            assert_eq!(
                [&member["server"], &member["version"]],
                ["quorate", env!("CARGO_PKG_VERSION")]
            );
            assert_eq!(member["quotaBytes"], 2_u64 << 30);
        }
    }
    let is_well = async || {
        cluster.client(0).put("k", "v").await.unwrap();
        let outcome = ask(&cluster[0], &["status", "-w", "json"]).await;
        outcome.is_success && outcome.json()["members"][0]["fsyncP99Seconds"].is_f64()
    };
    eventually("the cluster to be well", is_well).await;
}

#[tokio::test]
async fn frozen_members_are_named_though_only_the_command_timeout_ends_the_wait() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let arguments = ["status", "--dial-timeout=1h", "--command-timeout=10s"];
    cluster.move_leader_to(1).await;
    cluster[1].pause();
    let outcome = ask(&cluster[0], &arguments).await;
    outcome.assert_says(false, &format!("FAULT: {} does not answer", cluster[1].name));
    outcome.assert_says(false, "If one more voter fails, the cluster stops.");

    cluster[2].pause();
    cluster[0].wait_for_log("this member has no leader").await;
    let outcome = ask(&cluster[0], &arguments).await;
    outcome.assert_says(false, "no leader, so it takes no writes. 1 of 3 voters answer.");
}

#[tokio::test]
async fn a_long_call_is_given_up_when_its_member_freezes() {
    let mut cluster = Cluster::of(QUORATE).flag(AUDIT_LOG).calm().start().await;
    let (url, late) = (cluster[0].client_url.clone(), cluster[2].name.clone());
    // The survey waits for this one, so the other freezes after it has answered that.
    cluster[1].pause();
    let mut audit = command(QUORATE);
    audit.args(["audit", "k", "--endpoints", &url, "--dial-timeout=1h", "--command-timeout=10s"]);
    let freeze = async {
        tokio::time::sleep(Duration::from_secs(4)).await;
        cluster[2].pause();
    };
    let (output, ()) = tokio::join!(tokio::process::Command::from(audit).output(), freeze);
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(text.contains(&late) && !text.contains("120s"), "{text}");
}

#[tokio::test]
async fn a_lost_quorum_is_named_even_though_it_keeps_everyone_from_logging_in() {
    let mut cluster = Cluster::of(QUORATE).size(2).flag("--bcrypt-cost=4").start().await;
    root_and_alice(&cluster[0]).await;
    ask(&cluster[0], &["status"]).await.assert_says(false, "Auth is on. Give --user");
    let outcome = ask(&cluster[0], &["status", "--user=alice:alice-s3cret"]).await;
    assert!(outcome.text.contains("That takes the root role."), "{outcome:?}");
    assert!(outcome.text.contains("leader"), "{outcome:?}");

    cluster[1].kill();
    let has_no_leader = async || crate::metric(&cluster[0], "etcd_server_has_leader").await == 0;
    eventually("the leader to be missed", has_no_leader).await;
    let outcome = ask(&cluster[0], &["status", AS_ROOT, "--command-timeout=10s"]).await;
    outcome.assert_says(false, "The cluster has no leader, so nobody can log in.");
    assert!(!outcome.text.contains("--force-new-cluster"), "{outcome:?}");
}

#[tokio::test]
async fn a_login_that_waits_for_a_frozen_leader_is_not_blamed_on_the_member_that_was_asked() {
    let mut cluster = Cluster::of(QUORATE).size(2).calm().flag("--bcrypt-cost=4").start().await;
    cluster.move_leader_to(0).await;
    root_and_alice(&cluster[0]).await;
    cluster[0].pause();
    let outcome = ask(&cluster[1], &["status", AS_ROOT, "--command-timeout=8s"]).await;
    outcome.assert_says(false, &format!("These endpoints run: {}.", cluster[1].client_url));
}

#[tokio::test]
async fn an_alarm_is_shown_on_its_member_with_its_fix() {
    let node = Node::single(QUORATE, &[]).await;
    let action = pb::alarm_request::AlarmAction::Activate.into();
    let alarm = pb::AlarmRequest {
        action,
        member_id: node.id().await,
        alarm: pb::AlarmType::Nospace.into(),
    };
    node.client().maintenance().alarm(alarm).await.unwrap();
    let outcome = ask(&node, &["status", "-w", "json"]).await;
    outcome.assert_says(false, "The NOSPACE alarm is raised for solo");
    let status = outcome.json();
    assert_eq!(status["members"][0]["alarms"], serde_json::json!(["NOSPACE"]));
    assert!(status["problems"][0]["fix"].as_str().unwrap().contains("--quota-backend-bytes"));
}

#[tokio::test]
async fn certificates_are_followed_without_a_handshake() {
    let (ca, mut node) = (Ca::new("ca"), Node::new(QUORATE, "solo"));
    let own = ca.issue("peer");
    node.secure_peers(&own);
    node.start().await;
    let (cert, key) = own.identity.unwrap();
    let says = async |words: &str| ask(&node, &["status"]).await.text.contains(words);
    let metrics = async || node.http().get("/metrics").await.text();
    eventually("the expiry to be known", async || says("4096-01-01").await).await;

    fs::write(&cert, "half a renewal").unwrap();
    eventually("the fault to show", async || says("WARNING: solo cannot reload a TLS file").await)
        .await;
    assert!(metrics().await.contains("quorate_tls_file_ok{flag=\"--peer-cert-file\"} 0"));
    assert!(
        !metrics().await.contains("quorate_tls_reload_failures_total{flag=\"--peer-cert-file\"} 0")
    );

    let (old_cert, old_key) = ca.sign(&CertSpec::new("peer", LOOPBACK).expired()).identity.unwrap();
    fs::copy(old_key, key).and_then(|_| fs::copy(old_cert, cert)).unwrap();
    let expired = "FAULT: The certificate in solo's --peer-cert-file has expired";
    eventually("the expiry to show", async || says(expired).await).await;
    let gauge = "quorate_certificate_expiry_timestamp_seconds{flag=\"--peer-cert-file\"} 978307200";
    assert!(metrics().await.contains(gauge));
}
