//! Whether the advertised URLs resolve, and lead to the listeners.

use crate::bootstrap::comma_separated;
use crate::cli::report::Section;
use crate::config::{ClusterSource, Config};
use crate::net::{Resolver, Url};

pub(super) async fn check(config: &Config, resolver: &Resolver, mut section: Section<'_>) {
    let (peer, client) = (&config.peer, &config.client);
    let for_clients = [&client.listen[..], &client.listen_http].concat();
    for (is_peer, flag, advertised, listen) in [
        (true, "--initial-advertise-peer-urls", &peer.advertise, &peer.listen),
        (false, "--advertise-client-urls", &client.advertise, &for_clients),
    ] {
        for url in advertised.iter().filter(|url| !url.is_unix()) {
            check_listener(flag, url, listen, &mut section);
            if url.ip().is_some() {
                continue;
            }
            let fix = "publish it in DNS or /etc/hosts";
            match resolver.lookup_ip(url.host()).await {
                Ok(ips) => section.ok(format!("{} is {}", url.host(), comma_separated(ips))),
                Err(error) if is_peer => section.fault(format!("{flag}: {error}; {fix}")),
                Err(error) => section.warning(format!("{flag}: {error}; {fix}")),
            }
        }
    }
    if let ClusterSource::Static(cluster) = &config.cluster.source
        && cluster.values().flatten().any(|url| url.ip().is_some_and(|ip| !ip.is_loopback()))
        && let Some(url) = peer.listen.first().filter(|_| peer.listen.iter().all(is_loopback))
    {
        section.warning(format!(
            "other hosts cannot reach {url}; add this host's address to --listen-peer-urls"
        ));
    }
}

fn check_listener(flag: &str, url: &Url, listen: &[Url], section: &mut Section) {
    let on_port: Vec<_> = listen.iter().filter(|listener| listener.port() == url.port()).collect();
    if url.ip().is_some_and(|ip| ip.is_unspecified()) {
        section
            .warning(format!("{flag}: other hosts cannot dial {url}; advertise a name or address"));
    } else if on_port.is_empty() {
        section.warning(format!(
            "{flag}: nothing listens on the port of {url}; correct it, unless it is forwarded"
        ));
    } else if on_port.iter().all(|listener| listener.scheme() != url.scheme()) {
        section
            .fault(format!("{flag} has {url}, but {} listens there; use one scheme", on_port[0]));
    }
}

fn is_loopback(url: &Url) -> bool {
    url.host() == "localhost" || url.ip().is_some_and(|ip| ip.is_loopback())
}
