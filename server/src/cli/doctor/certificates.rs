//! Whether the TLS files load, and whether clients and peers will accept them.

use crate::cli::report::Section;
use crate::config::Config;
use crate::logging;
use crate::net::{BoxError, ClientTls, Resolver, ServerTls, TlsSettings, TlsSide, Url};

pub(super) async fn check(config: &Config, resolver: &Resolver, mut section: Section<'_>) {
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
        if let Err(error) = check_side(tls, advertised, resolver, &mut section).await {
            section.fault(error);
        }
    }
}

async fn check_side(
    tls: &TlsSettings,
    advertised: &[Url],
    resolver: &Resolver,
    section: &mut Section<'_>,
) -> Result<(), BoxError> {
    let (loaded, warnings) = logging::warnings_of(|| ServerTls::load(tls, &[], resolver));
    // Those about the certificate itself are covered below, where some count as faults.
    let about_flags = warnings.into_iter().filter(|text| !text.starts_with("the certificate"));
    about_flags.for_each(|text| section.warning(text));
    loaded?;
    ClientTls::load(tls)?;
    for sentence in tls.near_expiries() {
        section.warning(format!("{sentence}; renew it, which needs no restart"));
    }
    let is_peer = tls.side == TlsSide::Peer;
    if tls.cert_file.is_some() {
        for url in advertised.iter().filter(|url| url.is_tls() && !url.is_unix()) {
            let host = tls.server_name.as_deref().unwrap_or(url.host());
            rehearse(tls, Some(host), section).await?;
        }
    }
    let calls_with_a_file = tls.client_cert_file.is_some() || tls.cert_file.is_some();
    if is_peer && calls_with_a_file && tls.verifies_clients() {
        rehearse(tls, None, section).await?;
    }
    Ok(())
}

/// A handshake as the server for `host`, or without one as the caller.
async fn rehearse(
    tls: &TlsSettings,
    host: Option<&str>,
    section: &mut Section<'_>,
) -> Result<(), BoxError> {
    let (flag, file) = match (host, &tls.client_cert_file) {
        (None, Some(_)) => (tls.side.flag("client-cert-file"), &tls.client_cert_file),
        _ => (tls.side.flag("cert-file"), &tls.cert_file),
    };
    let trusting = |file: &Option<_>| TlsSettings {
        side: tls.side,
        trusted_ca_file: file.clone(),
        ..TlsSettings::default()
    };
    let refused = |why: String| format!("{flag}: the {}", why.trim_start_matches("its "));

    // Trusting the certificate itself leaves what every party checks: dates, usages and hosts.
    if let Some(why) = tls.refusal_by(&trusting(file), host).await? {
        section.fault(format!("{}; issue a new one", refused(why)));
    } else if tls.side == TlsSide::Peer {
        match (tls.refusal_by(tls, host).await?, host) {
            (Some(why), _) => {
                section.fault(format!("{}; peers set up alike refuse it", refused(why)))
            }
            (None, Some(host)) => section.ok(format!("{flag} is good for serving {host}")),
            (None, None) => section.ok(format!("{flag} is good for calling peers")),
        }
    } else if tls.trusted_ca_file.is_some()
        && tls.refusal_by(&trusting(&tls.trusted_ca_file), host).await?.is_some()
    {
        section.warning(format!(
            "{flag} does not lead to a valid authority in --trusted-ca-file; make sure that \
             clients trust its own, and that the file holds any intermediates"
        ));
    } else if let Some(host) = host {
        section.ok(format!("{flag} is good for serving {host}"));
    }
    Ok(())
}
