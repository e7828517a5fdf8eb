//! What `migrate check` makes of small or unusual clusters.

use quorate_harness::{Cluster, Node, eventually, free_port};

use crate::{QUORATE, quorate};

fn check(node: &Node, flags: &[&str]) -> String {
    let args = ["migrate", "check", "--dial-timeout=60s", "--endpoints", &node.client_url];
    let outcome = quorate(&[&args, flags].concat());
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout
}

#[tokio::test]
async fn a_member_that_refuses_its_version_page_is_still_quorate() {
    let split = format!("--listen-client-http-urls=http://127.0.0.1:{}", free_port());
    for flag in [&split, "--host-whitelist=other.test"] {
        let node = Node::single(QUORATE, &[flag]).await;
        let report = check(&node, &["--to=quorate"]);
        assert!(report.contains("Every member is quorate.\nThe cluster has 1 voter"), "{report}");
    }
}

#[tokio::test]
async fn a_learner_that_has_run_is_not_started_afresh() {
    let mut cluster = Cluster::of(QUORATE).size(1).start().await;
    let (_, learner) = cluster.add_member(QUORATE, true).await;
    let report = check(&cluster[0], &["--to=etcd", "--new-client-url=https://m1.test:2379"]);
    let urls =
        "--listen-client-urls https://0.0.0.0:2379 --advertise-client-urls https://m1.test:2379";
    assert!(report.contains("Next, start the learner") && report.contains(urls), "{report}");

    cluster[learner].start().await;
    let leader = cluster.client(0);
    let is_listed = async || leader.members().await.unwrap().iter().all(|it| !it.name.is_empty());
    eventually("the learner to publish its name", is_listed).await;
    cluster[learner].kill();
    let report = check(&cluster[0], &[]);
    assert!(report.contains("wait for the learner m1") && !report.contains("empty"), "{report}");
}

#[tokio::test]
async fn an_even_number_of_voters_is_not_a_finished_migration() {
    let cluster = Cluster::of(QUORATE).size(2).start().await;
    let report = check(&cluster[0], &["--to=quorate"]);
    assert!(report.contains("WARNING: the cluster has 2 voters"), "{report}");
}
