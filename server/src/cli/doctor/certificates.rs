//! Whether the TLS files load, and whether clients and peers will accept them.

use crate::cli::report::Section;
use crate::config::Config;
use crate::logging;
use crate::net::{BoxError, ClientTls, Finding, Resolver, ServerTls, TlsSettings, Url};

pub(super) fn check(config: &Config, resolver: &Resolver, mut section: Section<'_>) {
    let (client, peer) = (&config.client, &config.peer);
    let for_clients = [&client.listen[..], &client.listen_http, &client.listen_metrics].concat();
    for (tls, listen, advertised) in
        [(&client.tls, &for_clients, &client.advertise), (&peer.tls, &peer.listen, &peer.advertise)]
    {
        if let Some(url) = listen.iter().find(|url| url.is_tls() && !tls.can_serve()) {
            let [cert, key, auto] =
                ["cert-file", "key-file", "auto-tls"].map(|it| tls.side.flag(it));
            section.fault(format!("{url} has no certificate; set {cert} and {key}, or {auto}"));
        }
        if let Err(error) = check_side(tls, advertised, resolver, &mut section) {
            section.fault(error);
        }
    }
}

fn check_side(
    tls: &TlsSettings,
    advertised: &[Url],
    resolver: &Resolver,
    section: &mut Section<'_>,
) -> Result<(), BoxError> {
    let (loaded, warnings) = logging::warnings_of(|| {
        ServerTls::load(tls, &[], resolver).and_then(|_| ClientTls::load(tls))
    });
    // Those about the certificate itself are covered below, where some count as faults.
    let about_flags = warnings.into_iter().filter(|text| !text.starts_with("the certificate"));
    about_flags.for_each(|text| section.warning(text));
    loaded?;
    for sentence in tls.near_expiries() {
        section.warning(format!("{sentence}; renew it, which needs no restart"));
    }
    for finding in tls.rehearse(advertised)? {
        match finding {
            Finding::Good(text) => section.ok(text),
            Finding::Doubtful(text) | Finding::OtherAuthority(text) => section.warning(text),
            Finding::Refused(text) | Finding::Uncovered(text) => section.fault(text),
        }
    }
    Ok(())
}
