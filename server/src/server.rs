//! One run of the server: bind, find the cluster, serve until told to stop.

use std::sync::Arc;

use tracing::{info, warn};

use crate::api::{Api, V2Route};
use crate::bootstrap::auto;
use crate::bootstrap::barred::Bar;
use crate::config::{Config, ProxyMode};
use crate::listeners::{ClientListeners, Network};
use crate::member::{Halt, RunningMember};
use crate::net::{BoxError, ServerTls, Url, Workers};
use crate::peer;
use crate::process::{self, StopSignals};
use crate::proxy::{self, Proxy};
use crate::startup::{Found, find_member, replaces_itself};
use crate::v2::V2View;

pub(crate) enum Ending {
    Stopped,
    /// The member is to start afresh, which sets its files aside and joins under a new ID.
    Rejoin,
}

pub(crate) fn run(config: Config) -> Result<Ending, BoxError> {
    process::run(|| serve(Arc::new(config)))
}

async fn serve(config: Arc<Config>) -> Result<Ending, BoxError> {
    let mut signals = StopSignals::new()?;
    let network = Network::load(&config)?;
    let clients = network.bind_clients(&config)?;
    let fell_back = config.cluster.fall_back_to_proxy && proxy::has_run_before(&config);
    if config.proxy.mode != ProxyMode::Off || fell_back {
        return serve_as_proxy(&config, &network, clients, None, signals).await;
    }
    // Only a trial: until they are served, peers are better refused than left waiting.
    let peer_tls = network.peer_tls(&config.peer)?;
    let peer_hosts = peer_tls.as_ref().map(ServerTls::peer_hosts).unwrap_or_default();
    let bind_peers = || network.bind_peers(&config.peer, peer_tls.clone());
    drop(bind_peers()?);
    let (stored, known) = tokio::select! {
        () = signals.received() => return Ok(Ending::Stopped),
        found = find_member(&config, &network, &peer_hosts, bind_peers) => match found? {
            Found::Member { stored, known } => (*stored, known),
            Found::NoPlace { peer_urls } => {
                return serve_as_proxy(&config, &network, clients, Some(peer_urls), signals).await;
            }
        },
    };

    let dir = stored.dir.clone();
    let running =
        RunningMember::start(config.clone(), stored, &known, network.dialer.clone(), peer_hosts)?;
    for listener in bind_peers()? {
        let (transport, member) = (running.transport.clone(), running.member.clone());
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
    let mut serving = clients.attach(Api::new(member.clone(), settings, v2_route))?;
    serving.serve_metrics();

    let in_service = async {
        running.become_ready().await?;
        serving.serve_clients();
        if let Some(v2) = &v2 {
            v2.expire_directories().await;
        }
        std::future::pending::<Result<(), BoxError>>().await
    };
    let outcome = tokio::select! {
        failure = in_service => failure,
        halt = running.halted() => match halt {
            Halt::Removed => {
                warn!(
                    "this member has been removed from its cluster, and is stopping. To use the \
                     machine again, add it as a new member and give it an empty --data-dir"
                );
                Ok(())
            }
            Halt::Dropped { witness } => {
                warn!("{}", Bar::Dropped.record(&dir, &crate::logging::describe_member(witness)));
                Ok(())
            }
            // Nothing more may be acknowledged, so there is nothing to wait for.
            Halt::Failed(cause) => return Err(cause.to_string().into()),
            Halt::LostEntries(evidence) => {
                let loss = Bar::LostEntries.record(&dir, &evidence);
                if !replaces_itself(&config) {
                    return Err(loss.into());
                }
                auto::note_peers(&dir, &running.member.other_members())?;
                return Ok(Ending::Rejoin);
            }
        },
        () = signals.received() => {
            running.resign().await;
            Ok(())
        }
    };
    let stop = async {
        let drained = serving.drain();
        running.end_streams();
        drained.await;
        running.stop().await;
    };
    tokio::select! {
        () = stop => info!("stopped"),
        () = signals.received() => {}
    }
    outcome.map(|()| Ending::Stopped)
}

async fn serve_as_proxy(
    config: &Arc<Config>,
    network: &Network,
    clients: ClientListeners,
    peer_urls: Option<Vec<Url>>,
    mut signals: StopSignals,
) -> Result<Ending, BoxError> {
    let proxy = Proxy::start(config.clone(), &network.resolver, &network.dialer, peer_urls).await?;
    let v2 = if config.client.enable_v2 { V2Route::To(proxy.clone()) } else { V2Route::Off };
    let mut serving = clients.attach(Api::new(proxy.clone(), (&**config).into(), v2))?;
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
