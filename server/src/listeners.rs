//! The sockets that the configuration asks for. All are bound before anything else is done, so that
//! a port in use or a bad certificate ends the start at once.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::api::{Api, Routes};
use crate::config::{Config, PeerConfig};
use crate::net::{
    BoxError, ClientTls, Dialer, Listener, PEER_FLAG, Resolver, ServerTls, SocketOptions, Url,
    Workers, distinct_sockets,
};

pub(crate) struct Network {
    pub resolver: Resolver,
    /// Calls out with the peer certificate.
    pub dialer: Dialer,
    options: SocketOptions,
}

impl Network {
    pub(crate) fn load(config: &Config) -> Result<Self, BoxError> {
        let resolver = Resolver::system();
        let dialer = Dialer::new(resolver.clone(), ClientTls::load(&config.peer.tls)?)
            .with_local_ip(config.peer.local_address);
        Ok(Self { resolver, dialer, options: config.sockets })
    }

    pub(crate) fn peer_tls(&self, peer: &PeerConfig) -> Result<Option<ServerTls>, BoxError> {
        Ok(ServerTls::load(&peer.tls, &peer.advertise, &self.resolver)?)
    }

    pub(crate) fn bind_peers(
        &self,
        peer: &PeerConfig,
        tls: Option<ServerTls>,
    ) -> Result<Vec<Listener>, BoxError> {
        let bind = |url| Listener::bind(url, PEER_FLAG, tls.clone(), self.options);
        Ok(peer.listen.iter().map(bind).collect::<Result<_, _>>()?)
    }

    pub(crate) fn bind_clients(
        &self,
        Config { client, .. }: &Config,
    ) -> Result<ClientListeners, BoxError> {
        let tls = ServerTls::load(&client.tls, &client.advertise, &self.resolver)?;
        let main = if client.listen_http.is_empty() { Routes::All } else { Routes::GrpcOnly };
        let lists = [
            ("--listen-client-urls", &client.listen, main),
            ("--listen-client-http-urls", &client.listen_http, Routes::HttpOnly),
            ("--listen-metrics-urls", &client.listen_metrics, Routes::MetricsOnly),
        ];
        let lists = lists.map(|(flag, urls, routes)| (flag, &urls[..], routes));
        ClientListeners::bind(&lists, tls, self.options)
    }
}

/// Connections wait in the backlog until the listeners are served.
pub(crate) struct ClientListeners(Vec<(Listener, Url, Routes)>);

impl ClientListeners {
    /// Takes each flag with its URLs, and what they serve.
    pub(crate) fn bind(
        lists: &[(&str, &[Url], Routes)],
        tls: Option<ServerTls>,
        options: SocketOptions,
    ) -> Result<Self, BoxError> {
        let mut bound = Vec::new();
        for &(flag, urls, routes) in lists {
            for (url, also_plain) in distinct_sockets(urls) {
                let listener = Listener::bind(url, flag, tls.clone(), options)?;
                bound.push((listener.with_plain(also_plain), url.clone(), routes));
            }
        }
        Ok(Self(bound))
    }

    pub(crate) fn attach(self, api: Arc<Api>) -> std::io::Result<Serving> {
        tokio::spawn(crate::net::watch_tls_files());
        let workers = Workers::start(std::thread::available_parallelism()?.get())?;
        Ok(Serving {
            idle: self,
            api,
            workers,
            stop: CancellationToken::new(),
            tasks: JoinSet::new(),
        })
    }
}

pub(crate) struct Serving {
    idle: ClientListeners,
    api: Arc<Api>,
    workers: Workers,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Serving {
    /// Probes are answered while the member still waits for its cluster.
    pub(crate) fn serve_metrics(&mut self) {
        self.serve(|routes| routes == Routes::MetricsOnly);
    }

    pub(crate) fn serve_clients(&mut self) {
        self.serve(|_| true);
        info!("ready to serve client requests");
        crate::systemd::notify("READY=1");
    }

    fn serve(&mut self, is_wanted: impl Fn(Routes) -> bool) {
        for (listener, url, routes) in
            self.idle.0.extract_if(.., |(_, _, routes)| is_wanted(*routes))
        {
            info!(%url, routes = routes.in_words(), "listening for clients");
            let (api, workers, stop) = (self.api.clone(), self.workers.clone(), self.stop.clone());
            let (listener, draining) = (listener.with_shares(api.shares().clone()), stop.clone());
            let handle = move |stream, info| {
                api.clone().serve_connection(stream, info, routes, draining.child_token())
            };
            self.tasks.spawn(async move { listener.serve(&workers, stop, handle).await });
        }
    }

    /// Stops taking calls at once; the future ends when those under way have.
    pub(crate) fn drain(self) -> impl Future<Output = ()> {
        self.stop.cancel();
        async move { drop(self.tasks.join_all().await) }
    }
}
