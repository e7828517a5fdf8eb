//! Whether the other members answer, trust us, and are in the cluster that we expect.

use std::time::Duration;

use futures_util::future::join_all;
use quorate_proto::MemberInfo;
use tokio::time::timeout;

use super::data_dir::Contents;
use super::without_tls;
use crate::bootstrap::{self, FirstStart};
use crate::cli::report::Section;
use crate::config::Config;
use crate::net::{self, Alpn, ClientTls, Dialer, Resolver, Url};
use crate::peer::PeerClient;

const TIMEOUT: Duration = Duration::from_secs(5);

enum Answer {
    Cluster(u64, Vec<MemberInfo>),
    /// As a member that has not started yet is.
    Absent(String),
    /// Something listens, and we cannot talk to it.
    Refused(String),
}

pub(super) async fn check(
    config: &Config,
    resolver: &Resolver,
    contents: &Contents,
    mut section: Section<'_>,
) {
    let Ok(tls) = ClientTls::load(&config.peer.tls) else {
        return section.warning("not called; correct the peer certificates first");
    };
    let dialer = Dialer::new(resolver.clone(), tls).with_local_ip(config.peer.local_address);
    let client = PeerClient::new(dialer.clone());

    let is_wanted = |url: &Url| contents.is_in_use || !config.peer.advertise.contains(url);
    let rehearsal = async {
        if contents.is_empty {
            bootstrap::rehearse(config, resolver, &client).await
        } else {
            Ok(None)
        }
    };
    let asking = async {
        let found = timeout(TIMEOUT, bootstrap::find_peer_urls(config, resolver)).await;
        let mut urls = match found {
            Ok(Ok(urls)) => urls,
            Ok(Err(error)) => return Err(Some(error)),
            Err(_) => return Err(None),
        };
        urls.retain(is_wanted);
        let answers = join_all(urls.iter().map(|url| ask(url, &client, &dialer))).await;
        Ok((urls, answers))
    };
    let (rehearsal, asked) = tokio::join!(rehearsal, asking);

    let mut expected = contents.identity.map(|it| (it.cluster_id, "the data directory".to_owned()));
    match rehearsal {
        Ok(Some(FirstStart::Found { member_id, cluster_id, .. })) => {
            section.ok(format!("a start founds cluster {cluster_id:x} as member {member_id:x}"));
            expected = Some((cluster_id, "--initial-cluster with its token".into()));
        }
        Ok(Some(FirstStart::Join { member_id, cluster_id, .. })) => {
            section.ok(format!("a start joins cluster {cluster_id:x} as member {member_id:x}"));
        }
        Ok(_) => {}
        Err(error) => section.fault(error),
    }

    let (mut urls, mut answers) = match asked {
        Ok(asked) => asked,
        Err(Some(error)) if contents.identity.is_none() => return section.fault(error),
        Err(Some(error)) => return section.warning(format!("{error}; a restart does not need it")),
        Err(None) => {
            return section.warning(
                "the discovery service does not answer, or not all members have signed in; \
                 run this again once they have",
            );
        }
    };

    // The flags list the members of long ago; the cluster knows those of today.
    let listed = urls.len();
    for answer in &answers {
        let Answer::Cluster(cluster_id, members) = answer else { continue };
        if expected.as_ref().is_none_or(|(id, _)| id == cluster_id) {
            for url in
                members.iter().flat_map(|member| &member.peer_urls).flat_map(|url| url.parse())
            {
                if is_wanted(&url) && !urls.contains(&url) {
                    urls.push(url);
                }
            }
        }
    }
    answers.extend(join_all(urls[listed..].iter().map(|url| ask(url, &client, &dialer))).await);

    for (url, answer) in urls.iter().zip(answers) {
        match answer {
            Answer::Absent(why) => {
                section.warning(format!("{why}; start that member, or check its URL and the firewall"));
            }
            Answer::Refused(why) => section.fault(format!(
                "{why}; check the URL's scheme and port, the --peer-* TLS flags and that member's log"
            )),
            Answer::Cluster(found, members) => {
                let (id, source) = expected.get_or_insert_with(|| (found, url.to_string()));
                let own = contents.identity.map(|identity| identity.member_id);
                if found != *id {
                    section.fault(format!(
                        "{url} is in cluster {found:x}, but {source} says {id:x}; founders need the \
                         same list and token, and a later member needs an empty --data-dir and \
                         --initial-cluster-state=existing"
                    ));
                } else if let Some(own) = own.filter(|own| members.iter().all(|it| it.id != *own)) {
                    section.fault(format!(
                        "{url} does not list member {own:x}, so it was removed; add it again and \
                         give it an empty --data-dir"
                    ));
                } else {
                    section.ok(format!("{url} is in cluster {found:x}"));
                }
            }
        }
    }
}

async fn ask(url: &Url, client: &PeerClient, dialer: &Dialer) -> Answer {
    let plain = without_tls(url);
    let (members, connection) = tokio::join!(
        timeout(TIMEOUT, client.members(url)),
        timeout(TIMEOUT, dialer.dial(&plain, Alpn::None))
    );
    match (members, connection) {
        (Ok(Ok((cluster_id, members))), _) => Answer::Cluster(cluster_id, members),
        (Ok(Err(error)), Ok(Ok(_))) => {
            Answer::Refused(net::name_tls_port(dialer, url).await.unwrap_or(error.to_string()))
        }
        (Ok(Err(error)), _) => Answer::Absent(error.to_string()),
        (Err(_), _) => Answer::Absent(format!("{url} did not answer in {TIMEOUT:?}")),
    }
}
