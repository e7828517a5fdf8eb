//! Every API passes through, and a read-only proxy lets no change pass.

use bytes::Bytes;
use http_body_util::BodyExt;
use quorate_harness::request::{self, Op};
use quorate_harness::{Cluster, eventually, in_time};
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType, SnapshotRequest, TxnRequest};
use quorate_proto::v3lockpb::LockRequest;
use quorate_proto::{Code, Method};

use crate::{QUORATE, forms, start_proxy};

#[tokio::test]
async fn grpc_the_gateway_v2_and_health_pass_through() {
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let proxy = start_proxy(&cluster, &[]).await;
    let (client, http) = (proxy.client(), forms(&proxy));
    let large = "x".repeat(1 << 20);
    client.put("large", &large).await.unwrap();
    assert_eq!(client.value("large").await.unwrap(), Some(large));
    let refusal = client.put("", "").await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    assert_eq!(refusal.message(), "etcdserver: key is not provided");

    let mut backup = client.maintenance().snapshot(SnapshotRequest {}).await.unwrap().into_inner();
    let mut backup_bytes = 0;
    while let Some(piece) = backup.message().await.unwrap() {
        backup_bytes += piece.blob.len();
    }
    assert!(backup_bytes > 1 << 20 && backup_bytes % 512 == 32, "{backup_bytes}");

    assert_eq!(http.post("/v3/kv/put", r#"{"key":"YQ==","value":"Yg=="}"#).await.status, 200);
    let swollen = http.with_header("authorization", &"~".repeat(300_000));
    let refusal = swollen.post("/v3/kv/range", r#"{"key":"YQ=="}"#).await.json();
    assert_eq!(refusal["message"], "etcdserver: invalid auth token");
    assert_eq!(cluster[0].client().value("a").await.unwrap().as_deref(), Some("b"));

    let created = http.send("PUT", "/v2/keys/a%20b?prevExist=false", "value=c").await;
    assert_eq!((created.status.as_u16(), &created.json()["node"]["key"]), (201, &"/a b".into()));
    assert!(created.header("x-etcd-index").is_some());
    assert_eq!(http.get("/v2/keys/missing").await.json()["errorCode"], 100);

    for path in ["/version", "/health", "/livez", "/readyz", "/v2/members"] {
        let (direct, forwarded) = (cluster[0].http().get(path).await, http.get(path).await);
        assert_eq!((forwarded.status.as_u16(), forwarded.body), (200, direct.body), "{path}");
    }
    let (member_id, alarm) = (cluster[0].id().await, AlarmType::Nospace.into());
    client.maintenance().alarm(AlarmRequest { action: 1, member_id, alarm }).await.unwrap();
    assert_eq!(http.get("/health").await.json()["reason"], "ALARM NOSPACE");
    assert_eq!(http.get("/health?exclude=NOSPACE").await.status, 200);
}

#[tokio::test]
async fn idle_watches_get_their_headers_at_once_and_no_wait_holds_up_a_stop() {
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let mut proxy = start_proxy(&cluster, &[]).await;
    let (client, http) = (proxy.client(), forms(&proxy));
    let silent = futures_util::stream::pending();
    let _unused = in_time("headers", client.watch().watch(silent)).await.unwrap();
    let v2 = http.open("GET", "/v2/keys/k?wait=true&stream=true", "");
    let mut v2 = in_time("headers", v2).await.unwrap().into_body();
    let v3 = http.open("POST", "/v3/watch", r#"{"create_request":{"key":"aw=="}}"#);
    let mut v3 = in_time("headers", v3).await.unwrap().into_body();
    let next = async |body: &mut hyper::body::Incoming| {
        let chunk = in_time("a chunk", body.frame()).await.unwrap().unwrap().into_data().unwrap();
        serde_json::from_slice::<serde_json::Value>(&chunk).unwrap()
    };
    assert_eq!(next(&mut v3).await["result"]["created"], true);
    for value in ["1", "2"] {
        http.send("PUT", "/v2/keys/k", format!("value={value}")).await;
        assert_eq!(next(&mut v2).await["node"]["value"], value);
        let revision = client.put("k", value).await.unwrap().to_string();
        assert_eq!(next(&mut v3).await["result"]["events"][0]["kv"]["mod_revision"], revision);
    }

    let lock = async || {
        let request = LockRequest { name: "door".into(), lease: client.grant(600).await.unwrap() };
        client.lock().lock(request).await
    };
    lock().await.unwrap();
    let direct = cluster[0].client();
    let stop = async {
        let queue = async || direct.range(request::get_prefix("door")).await.unwrap().count;
        eventually("a second locker", async || queue().await == 2).await;
        proxy.stop().await
    };
    let (second, exit) = tokio::join!(lock(), stop);
    assert_eq!(
        (second.unwrap_err().message(), exit.success()),
        ("etcdserver: server stopped", true)
    );
}

#[tokio::test]
async fn a_read_only_proxy_refuses_every_change() {
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let revision = cluster[0].client().put("k", "v").await.unwrap();
    let proxy = start_proxy(&cluster, &["--proxy=readonly"]).await;
    let client = proxy.client();

    let reads = "Range RangeStream Txn Watch LeaseTimeToLive LeaseLeases MemberList Alarm Status \
        Hash HashKV Snapshot AuthStatus Authenticate UserGet UserList RoleGet RoleList Leader Observe";
    for method in Method::ALL {
        let mut grpc = tonic::client::Grpc::new(client.connection());
        grpc.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let call =
            grpc.server_streaming(tonic::Request::new(()), method.path().parse().unwrap(), codec);
        let is_refused = call.await.is_err_and(|status| status.message().contains("readonly"));
        assert_eq!(is_refused, !reads.split(' ').any(|read| read == method.name()), "{method:?}");
    }

    let nested = TxnRequest { failure: vec![request::delete("k").op()], ..Default::default() };
    let refusal = client.txn(request::txn([nested.op()])).await.unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
    let raise = AlarmRequest { action: 1, member_id: 1, alarm: AlarmType::Nospace.into() };
    assert_eq!(client.maintenance().alarm(raise).await.unwrap_err().code(), Code::PermissionDenied);
    let reading = request::txn([request::get("k").op()]);
    for txn in [request::txn([reading.clone().op()]), reading] {
        assert_eq!(client.txn(txn).await.unwrap().responses.len(), 1);
    }

    assert_eq!(proxy.http().post("/v3/kv/put", r#"{"key":"YQ=="}"#).await.status, 403);
    for verb in ["PUT", "POST", "DELETE"] {
        assert_eq!(
            forms(&proxy).send(verb, "/v2/keys/k", Bytes::from("value=v")).await.status,
            501
        );
    }
    assert_eq!(proxy.http().get("/v2/keys/").await.status, 200);
    assert_eq!(client.status().await.unwrap().header.unwrap().revision, revision);
}
