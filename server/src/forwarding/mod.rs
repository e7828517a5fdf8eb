//! One run of `grpc-proxy start` or `gateway start`: bind, find the members, serve until told to
//! stop.

mod addresses;
mod rotation;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::info;

use self::rotation::Rotation;
use crate::api::{Api, ApiSettings, Routes, TrustedProxies, V2Route};
use crate::bootstrap::comma_separated;
use crate::config::{GatewayConfig, GrpcProxyConfig};
use crate::listeners::ClientListeners;
use crate::net::{
    BoxError, ClientTls, Dialer, Listener, Resolver, ServerTls, SocketOptions, TlsSettings, Workers,
};
use crate::process::StopSignals;
use crate::proxy::GrpcProxy;
use crate::{sharing, systemd};

const SLOW_REQUEST: Duration = Duration::from_millis(300);
const LISTEN_FLAG: &str = "--listen-addr";

pub(crate) async fn grpc_proxy(config: GrpcProxyConfig) -> Result<(), BoxError> {
    let (mut signals, resolver) = (StopSignals::new()?, Resolver::system());
    let tls = ServerTls::load(&config.listen_tls, &[], &resolver)?;
    let endpoint_tls = ClientTls::load(&config.endpoint_tls)?;
    // Members are asked to ignore the CN. With strangers as clients, that is not relied on.
    if let Some(name) = endpoint_tls.common_name().filter(|_| !config.listen_tls.verifies_clients())
    {
        return Err(format!(
            "--cert has non empty Common Name {name:?}, which may be a user's; use a certificate \
             without one, or demand clients' certificates with --trusted-ca-file"
        )
        .into());
    }
    let dialer = Dialer::new(resolver.clone(), endpoint_tls);
    let listen = addresses::bindable(&config.listen, &resolver).await?;
    let mut for_metrics = Vec::new();
    if let Some(url) = &config.listen_metrics {
        for_metrics.push(addresses::bindable(url, &resolver).await?);
    }
    let lists = [
        (LISTEN_FLAG, std::slice::from_ref(&listen), Routes::All),
        ("--metrics-addr", &for_metrics, Routes::MetricsOnly),
    ];
    let listeners = ClientListeners::bind(&lists, tls, SocketOptions::default())?;
    let members = addresses::members(&config.endpoints, &listen, &resolver).await?;
    let seeds = members.into_iter().map(|member| member.url).collect();

    let proxy =
        GrpcProxy::start(&config, sharing::start(&config.sharing), dialer, seeds, listen.clone());
    let settings = ApiSettings {
        max_request_bytes: config.clients.max_request_bytes,
        max_concurrent_streams: config.clients.max_concurrent_streams,
        keepalive: config.clients.keepalive,
        slow_request: SLOW_REQUEST,
        gateway: config.clients.gateway,
        pprof: config.enable_pprof,
        cors: Vec::new(),
        host_whitelist: Vec::new(),
    };
    let proxies = TrustedProxies::new(config.sharing.trusted_proxies.clone(), None);
    let mut serving =
        listeners.attach(Api::new(proxy.clone(), settings, V2Route::Absent, proxies, None))?;
    serving.serve_clients();
    info!(address = listen.authority(), "started gRPC proxy");

    signals.received().await;
    let drained = serving.drain();
    tokio::select! {
        _ = async { tokio::join!(proxy.stop(), drained) } => info!("stopped"),
        () = signals.received() => {}
    }
    Ok(())
}

pub(crate) async fn gateway(config: GatewayConfig) -> Result<(), BoxError> {
    let (mut signals, resolver) = (StopSignals::new()?, Resolver::system());
    let tls = config.discovery_tls.as_ref();
    let dialer =
        Dialer::new(resolver.clone(), ClientTls::load(tls.unwrap_or(&TlsSettings::default()))?);
    let listen = addresses::bindable(&config.listen, &resolver).await?;
    let listener = Listener::bind(&listen, LISTEN_FLAG, None, SocketOptions::default())?;
    let members = addresses::members(&config.endpoints, &listen, &resolver).await?;
    let endpoints = comma_separated(members.iter().map(|member| &member.url));
    let rotation = Arc::new(Rotation::new(members, dialer, config.retry_delay, tls.is_some()));

    let workers = Workers::start(std::thread::available_parallelism()?.get())?;
    let forward = move |mut client, _| {
        let rotation = rotation.clone();
        async move {
            if let Some(mut member) = rotation.connect().await {
                let _either_hung_up = tokio::io::copy_bidirectional(&mut client, &mut member).await;
            }
        }
    };
    info!(address = listen.authority(), endpoints, "ready to proxy client requests");
    systemd::notify("READY=1");
    // It cannot tell where a call ends, so there is nothing to drain.
    tokio::select! {
        () = listener.serve(&workers, CancellationToken::new(), forward) => {}
        () = signals.received() => info!("stopped"),
    }
    Ok(())
}
