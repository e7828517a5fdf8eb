//! The start, `doctor` and `migrate check`, with too little memory and with enough.

use quorate_harness::{Node, command};

use crate::{QUORATE, quorate, run};

const HUGE_CACHE: &str = "--cache-bytes=1PB";
const FIX: &str = "lower --cache-bytes";

#[tokio::test]
async fn a_start_warns_and_serves() {
    let mut node = Node::single(QUORATE, &["--cache-bytes=1MiB"]).await;
    assert!(!node.log().contains(FIX), "{}", node.log());
    for value in ["1", "2", "3"] {
        node.client().put("key", value).await.unwrap();
    }
    assert!(node.stop().await.success());

    node.flags = vec![HUGE_CACHE.into()];
    node.start().await;
    let warning = node.wait_for_log(FIX).await;
    assert!(warning.contains("a cache of 1.00 PB and 3 revisions"), "{warning}");
    assert_eq!(node.client().value("key").await.unwrap().unwrap(), "3");
}

#[test]
fn doctor_warns_of_a_cache_that_does_not_fit() {
    let node = Node::new(QUORATE, "a");
    for (cache, verdict, text) in
        [("--cache-bytes=1MiB", "ok", "enough for the cache"), (HUGE_CACHE, "WARNING", FIX)]
    {
        let outcome =
            run(command(QUORATE).arg("doctor").args(node.command().get_args()).arg(cache));
        let is_it = |line: &str| line.starts_with(verdict) && line.contains(text);
        assert!(outcome.stdout.lines().any(is_it), "{outcome:?}");
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }
}

#[tokio::test]
async fn migrate_check_counts_the_cache_and_the_revisions() {
    let node = Node::single(QUORATE, &[]).await;
    for _ in 0..20 {
        node.client().put("key", "value").await.unwrap();
    }
    let check = |flags: &[&str]| {
        quorate(&[&["migrate", "check", "--endpoints", &node.client_url], flags].concat())
    };
    assert_eq!(check(&["--memory-bytes=385MiB"]).code, Some(0));
    assert_eq!(check(&["--memory-bytes=130MiB", "--cache-bytes=1MiB"]).code, Some(0));
    // The first is enough for a member without data.
    for flag in ["--memory-bytes=384MiB", HUGE_CACHE] {
        let outcome = check(&[flag]);
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert!(outcome.stdout.contains("lower --cache-bytes, compact the history"), "{outcome:?}");
    }
}
