//! Health, versions, access rules, and which port serves what.

use quorate_harness::{Client, Cluster, Http, Node, Target, eventually, free_port};
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType};
use quorate_proto::healthpb::health_check_response::ServingStatus;
use quorate_proto::healthpb::health_client::HealthClient;
use quorate_proto::healthpb::{HealthCheckRequest, HealthListRequest};
use serde_json::json;

use crate::QUORATE;

async fn summary(http: &Http, path: &str) -> String {
    let reply = http.get(path).await;
    format!("{} {}", reply.status.as_u16(), reply.text().trim_end())
}

#[tokio::test]
async fn alarms_fail_the_checks_that_do_not_exclude_them() {
    let node = Node::single(QUORATE, &[]).await;
    let http = node.http();
    assert_eq!(summary(&http, "/health").await, r#"200 {"health":"true","reason":""}"#);
    assert_eq!(summary(&http, "/livez?verbose").await, "200 [+]serializable_read ok\nok");
    assert_eq!(summary(&http, "/readyz").await, "200 ok");
    assert_eq!(http.get("/readyz/other").await.status, 404);
    assert_eq!(http.post("/health", "").await.header("allow"), Some("GET"));

    let raise = async |alarm: AlarmType| {
        let (action, member_id) = (AlarmAction::Activate.into(), node.id().await);
        let request = AlarmRequest { action, member_id, alarm: alarm.into() };
        node.client().maintenance().alarm(request).await.unwrap();
    };
    raise(AlarmType::Nospace).await;
    assert_eq!(
        summary(&http, "/health").await,
        r#"503 {"health":"false","reason":"ALARM NOSPACE"}"#
    );
    assert_eq!(http.get("/health?exclude=NOSPACE").await.status, 200);
    assert_eq!(http.get("/readyz").await.status, 200);

    raise(AlarmType::Corrupt).await;
    assert_eq!(http.get("/health?exclude=NOSPACE").await.json()["reason"], "ALARM CORRUPT");
    assert!(summary(&http, "/readyz").await.starts_with("503 [-]data_corruption failed"));
    assert_eq!(http.get("/readyz?exclude=data_corruption").await.status, 200);
    assert_eq!(http.get("/readyz/non_learner").await.status, 200);
    assert_eq!(http.get("/livez").await.status, 200);
}

#[tokio::test]
async fn without_a_quorum_a_member_is_alive_but_not_healthy() {
    let mut cluster = Cluster::of(QUORATE).size(2).start().await;
    cluster[1].kill();
    let http = cluster[0].http();
    let strict = http.with_header("grpc-metadata-hasleader", "true");
    eventually("the loss of the leader", async || {
        let reply = strict.post("/v3/kv/range", r#"{"key":"YQ==","serializable":true}"#).await;
        reply.status == 503 && reply.json()["message"] == "etcdserver: no leader"
    })
    .await;
    assert_eq!(
        http.get("/health").await.json(),
        json!({"health": "false", "reason": "RAFT NO LEADER"})
    );
    assert_eq!(http.get("/health?serializable=true").await.status, 200);
    assert_eq!(http.get("/livez").await.status, 200);
}

#[tokio::test]
async fn grpc_health_knows_the_server_and_announces_its_end() {
    let mut node = Node::single(QUORATE, &[]).await;
    let mut health = HealthClient::new(node.client().connection());
    let of = |service: &str| HealthCheckRequest { service: service.into() };
    assert_eq!(health.check(of("")).await.unwrap().get_ref().status(), ServingStatus::Serving);
    assert_eq!(health.check(of("other")).await.unwrap_err().code(), tonic::Code::NotFound);
    let listed = health.list(HealthListRequest {}).await.unwrap().into_inner().statuses;
    assert_eq!((listed.len(), listed[""].status()), (1, ServingStatus::Serving));
    let mut changes = health.watch(of("")).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    assert!(node.stop().await.success());
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[tokio::test]
async fn only_listed_hosts_and_origins_are_allowed() {
    let flags = ["--host-whitelist=127.0.0.1,::1", "--cors=https://app.example"];
    let node = Node::single(QUORATE, &flags).await;
    let http = node.http();
    assert_eq!(http.with_header("host", "[::1]:1").get("/version").await.status, 200);
    for path in ["/version", "/v2/keys", "/v3/kv/range"] {
        let refusal = http.with_header("host", "rebound.example:1").get(path).await;
        assert_eq!(refusal.status, 421);
        assert!(
            refusal.text().contains("\"rebound.example\"")
                && refusal.text().contains("--host-whitelist")
        );
    }
    for (origin, allowed) in [("https://app.example", true), ("https://other.example", false)] {
        let preflight = http.with_header("origin", origin).send("OPTIONS", "/v3/kv/put", "").await;
        assert_eq!(preflight.status, 200);
        assert_eq!(preflight.header("access-control-allow-origin"), allowed.then_some(origin));
    }
}

#[tokio::test]
async fn extra_ports_split_the_routes() {
    let [for_http, for_metrics] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let flags = [
        &format!("--listen-client-http-urls={for_http}"),
        &format!("--listen-metrics-urls={for_metrics}"),
    ];
    let node = Node::single(QUORATE, &flags.map(String::as_str)).await;
    let [for_http, for_metrics] = [for_http, for_metrics].map(|url| Target::new(url, None));

    node.client().put("a", "1").await.unwrap();
    assert!(node.http().get("/version").await.text().contains("--listen-client-http-urls"));
    for target in [&for_http, &for_metrics] {
        assert_eq!(
            Client::new(target.clone()).put("a", "2").await.unwrap_err().code(),
            tonic::Code::Unimplemented
        );
    }
    let (for_http, for_metrics) = (Http::new(for_http), Http::new(for_metrics));
    for (path, on_metrics_port) in [
        ("/metrics", 200),
        ("/health", 200),
        ("/readyz", 200),
        ("/version", 404),
        ("/v2/keys", 404),
    ] {
        assert_eq!(for_http.get(path).await.status, 200, "{path}");
        assert_eq!(for_metrics.get(path).await.status, on_metrics_port, "{path}");
    }
    let version = for_http.get("/version").await;
    assert_eq!(version.header("access-control-allow-origin"), Some("*"));
    for field in ["etcdserver", "etcdcluster"] {
        let numbers =
            version.json()[field].as_str().unwrap().split('.').flat_map(str::parse::<u32>).count();
        assert_eq!(numbers, 3, "{version:?}");
    }
}

#[tokio::test]
async fn an_api_that_is_off_names_its_flag() {
    let node = Node::single(QUORATE, &["--enable-v2=false", "--enable-grpc-gateway=false"]).await;
    for (path, flag) in [("/v2/keys/a", "--enable-v2"), ("/v3/kv/range", "--enable-grpc-gateway")] {
        let reply = node.http().post(path, "").await;
        assert!(reply.status == 404 && reply.text().contains(flag), "{reply:?}");
    }
}

#[tokio::test]
async fn debug_vars_has_the_descriptor_limit() {
    let node = Node::single(QUORATE, &[]).await;
    let variables = node.http().get("/debug/vars").await.json();
    assert!(variables["file_descriptor_limit"].as_u64() > Some(0), "{variables}");
}

#[tokio::test]
async fn a_slow_request_is_logged_without_its_value() {
    let mut node = Node::single(QUORATE, &["--warning-unary-request-duration=1ns"]).await;
    node.client().put("some\nkey", "hush").await.unwrap();
    let line = node.wait_for_log("request stats").await;
    assert!(line.contains("/etcdserverpb.KV/Put") && line.contains(r"some\\nkey"), "{line}");
    assert!(!node.log().contains("hush"));
}
