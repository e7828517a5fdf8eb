//! One run of the server: bind, find the cluster, serve until told to stop.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tracing::{info, warn};

use crate::api::{Api, TrustedProxies, V2Route};
use crate::backup::Archive;
use crate::backup::store::{Purpose, Store};
use crate::config::{Config, ProxyMode};
use crate::disk::DirSettings;
use crate::ending::{self, Ending};
use crate::insight::audit::{Audit, AuditSettings};
use crate::insight::{Admin, Backups, Insight};
use crate::listeners::{ClientListeners, Network};
use crate::member::{BackupSite, RunningMember, Surroundings};
use crate::memory::{Available, Need};
use crate::metrics;
use crate::net::{BoxError, ServerTls, Url, Workers};
use crate::peer::{self, PeerClient, Transport, TransportSettings};
use crate::process::{self, StopSignals};
use crate::proxy::{self, Proxy};
use crate::runtime::Runtime;
use crate::sharing;
use crate::startup::{Found, Site, find_member};
use crate::state::View;
use crate::telemetry::traces;
use crate::v2::{self, V2View};

/// Each holds what one read from a peer brought, which may be a whole append.
const PEER_EVENT_SLOTS: usize = 16;

pub(crate) fn run(config: Config) -> Result<Ending, BoxError> {
    process::run(|| serve(Arc::new(config)))
}

async fn serve(config: Arc<Config>) -> Result<Ending, BoxError> {
    let signals = StopSignals::new()?;
    config.tracing.iter().try_for_each(traces::start)?;
    let network = Network::load(&config)?;
    let clients = network.bind_clients(&config)?;
    let fell_back = config.cluster.fall_back_to_proxy && proxy::has_run_before(&config);
    if config.proxy.mode != ProxyMode::Off || fell_back {
        return serve_as_proxy(&config, &network, clients, None, signals).await;
    }
    let store = config.backup.as_ref().map(|it| it.location.open(Purpose::Write)).transpose()?;
    let audit = config.audit.clone().map(with_v2_prefixes);
    let audit = audit.map(|it| Audit::open(it, &config.member.name)).transpose()?;
    let insight = Arc::new(Insight::new(audit));
    let ending = serve_as_member(config, network, clients, store, insight.clone(), signals).await;
    insight.audit.iter().for_each(|audit| audit.close());
    ending
}

async fn serve_as_member(
    config: Arc<Config>,
    network: Network,
    clients: ClientListeners,
    store: Option<Arc<dyn Store>>,
    insight: Arc<Insight>,
    mut signals: StopSignals,
) -> Result<Ending, BoxError> {
    // Only a trial: until they are served, peers are better refused than left waiting.
    let peer_tls = network.peer_tls(&config.peer)?;
    let peer_hosts = peer_tls.as_ref().map(ServerTls::peer_hosts).unwrap_or_default();
    let bind_peers = || network.bind_peers(&config.peer, peer_tls.clone());
    drop(bind_peers()?);
    let site = Site {
        dir: (&config.storage).into(),
        resolver: &network.resolver,
        peers: PeerClient::new(network.dialer.clone()),
        peer_hosts: &peer_hosts,
        bind_peers: &|| Ok(Box::new(bind_peers()?)),
    };
    let (stored, known) = tokio::select! {
        () = signals.received() => return Ok(Ending::Stopped),
        found = find_member(&config, site) => match found? {
            Found::Member { stored, known } => (*stored, known),
            Found::NoPlace { peer_urls } => {
                return serve_as_proxy(&config, &network, clients, Some(peer_urls), signals).await;
            }
        },
    };
    warn_if_short_of_memory(&config, stored.state.view());
    tokio::spawn(count_set_aside_directories((&config.storage).into()));

    // Consensus gets a thread of its own; dials and chores run on this one.
    let raft_thread = Workers::start_for_raft()?;
    let (reports, events) = mpsc::channel(PEER_EVENT_SLOTS);
    let settings = TransportSettings {
        member_id: stored.member_id,
        cluster_id: stored.cluster_id,
        peer_urls: config.peer.advertise.clone(),
        read_timeout: config.peer.read_timeout,
        write_timeout: config.peer.write_timeout,
        raft_runtime: raft_thread.next().clone(),
    };
    let raft_runtime = Runtime::on(raft_thread.next().clone());
    let transport = Transport::start(settings, network.dialer.clone(), reports);
    let links = Arc::new(transport.clone());
    let backup_thread = store.as_ref().map(|_| Workers::start_one("backup")).transpose()?;
    let backup = store.zip(backup_thread.as_ref()).map(|(store, thread)| BackupSite {
        runtime: Runtime::on(thread.next().clone()),
        archive: Archive(store),
    });
    let around = Surroundings {
        shares: sharing::start(&config.sharing),
        insight: insight.clone(),
        runtime: Runtime::current(),
        raft_runtime,
        links,
        events,
        peer_hosts,
        backup,
        witness: None,
    };
    let backups = (config.backup.as_ref())
        .map(|it| Backups::new(it.location.clone(), it.writer.interval, stored.cluster_id));
    let running = RunningMember::start(config.clone(), stored, &known, around)?;
    for listener in bind_peers()? {
        let (transport, member) = (transport.clone(), running.member.clone());
        let handle = move |stream, info| {
            peer::serve_connection(stream, info, transport.clone(), member.clone())
        };
        tokio::spawn(async {
            listener.serve(&Workers::current(), Default::default(), handle).await
        });
    }
    let (member, settings) = (&running.member, (&*config).into());
    let v2 = config
        .client
        .enable_v2
        .then(|| Arc::new(V2View::new(member.clone(), member.clone(), &settings)));
    let v2_route = v2.clone().map_or(V2Route::Off, |view| V2Route::To(view));
    let proxies = TrustedProxies::new(config.sharing.trusted_proxies.clone(), peer_tls);
    tokio::spawn(insight.clone().keep_up());
    let admin = Some(Admin { member: member.clone(), insight, backups }.into());
    let mut serving =
        clients.attach(Api::new(member.clone(), settings, v2_route, proxies, admin))?;
    serving.serve_metrics();

    let serve = async {
        serving.serve_clients();
        if let Some(v2) = &v2 {
            v2.expire_directories().await;
        }
    };
    let cause = ending::serve_until_cause(&running, serve, signals.received()).await;
    ending::stop(running, cause, &config, || serving.drain(), signals.received()).await
}

/// The audit log sees a v2 call as the txn that it is made of.
fn with_v2_prefixes(mut audit: AuditSettings) -> AuditSettings {
    let stored: Vec<_> = audit.prefixes.iter().map(|prefix| v2::stored_prefix(prefix)).collect();
    audit.prefixes.extend(stored);
    audit
}

/// It keeps looking, since the alert is to end when the operator deletes them.
async fn count_set_aside_directories(settings: DirSettings) {
    const INTERVAL: Duration = Duration::from_secs(5);
    let report = move || metrics::SET_ASIDE_DIRECTORIES.set(settings.count_set_aside() as i64);
    while tokio::task::spawn_blocking(report.clone()).await.is_ok() {
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Only a warning: the estimate is an upper bound, and compacting takes a running member.
fn warn_if_short_of_memory(config: &Config, view: &View) {
    const SAMPLE: usize = 10_000;
    let revisions = view.record_count();
    let sampled: usize = view.events_from(0).take(SAMPLE).map(|record| record.key().len()).sum();
    let need = Need {
        cache_bytes: config.storage.cache_bytes,
        revisions: revisions as u64,
        key_bytes: (sampled / revisions.clamp(1, SAMPLE)) as u64,
    };
    if let Some(shortage) = Available::here().and_then(|available| need.shortage(&available)) {
        warn!("{shortage}");
    }
}

async fn serve_as_proxy(
    config: &Arc<Config>,
    network: &Network,
    clients: ClientListeners,
    peer_urls: Option<Vec<Url>>,
    mut signals: StopSignals,
) -> Result<Ending, BoxError> {
    let shares = sharing::start(&config.sharing);
    let proxy =
        Proxy::start(config.clone(), shares, &network.resolver, &network.dialer, peer_urls).await?;
    let v2 = if config.client.enable_v2 { V2Route::To(proxy.clone()) } else { V2Route::Off };
    let proxies = TrustedProxies::new(config.sharing.trusted_proxies.clone(), None);
    let mut serving =
        clients.attach(Api::new(proxy.clone(), (&**config).into(), v2, proxies, None))?;
    serving.serve_clients();
    signals.received().await;
    let drained = serving.drain();
    proxy.end_streams();
    tokio::select! {
        () = drained => info!("stopped"),
        () = signals.received() => {}
    }
    Ok(Ending::Stopped)
}
