//! `--initial-cluster-state=new`.

use std::time::Duration;

use futures_util::future::join_all;
use tracing::warn;

use super::lobby::{Doors, Lobby};
use super::{BootstrapError, FirstStart, has_run_among, urls_of_others};
use crate::config::{Config, InitialCluster};
use crate::peer::PeerClient;
use crate::replica::ids;
use crate::runtime::Runtime;

/// Founders start together, and one that is asking too cannot answer yet.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// Running members dial an absent one every 100 ms, etcd's too. The wait is in steps, so that a
/// stall of this process does not use it up.
const DIAL_WAIT: [Duration; 6] = [Duration::from_millis(50); 6];

/// A lone founder has nobody to ask, and would serve at once beside the cluster that grew from it.
pub(crate) async fn check_nobody_awaits(
    member_id: u64,
    cluster_id: u64,
    doors: Box<dyn Doors>,
    runtime: &Runtime,
) -> Result<(), BootstrapError> {
    let lobby = Lobby::new(None);
    let closing = doors.open(lobby.clone());
    for step in DIAL_WAIT {
        runtime.sleep(step).await;
    }
    let is_awaited = lobby.take_dialers().contains(&cluster_id);
    closing.await;
    if is_awaited { Err(BootstrapError::AlreadyBootstrapped { id: member_id }) } else { Ok(()) }
}

pub(super) async fn plan(
    config: &Config,
    cluster: &InitialCluster,
    peers: &PeerClient,
) -> Result<FirstStart, BootstrapError> {
    let members = ids::founders(cluster, &config.cluster.token);
    let member_id = ids::member_id(&cluster[&config.member.name], &config.cluster.token);
    let cluster_id = ids::cluster_id(members.iter().map(|member| member.id));

    let urls = urls_of_others(config, cluster);
    let lists =
        join_all(urls.iter().map(|url| peers.within(PEER_TIMEOUT, url, peers.members(url)))).await;
    for (url, list) in urls.iter().zip(lists) {
        let Ok(Ok((their_cluster_id, running))) = list else { continue };
        // To start it afresh would let it vote and acknowledge as if it had promised nothing.
        if has_run_among(&running, member_id) {
            return Err(BootstrapError::AlreadyBootstrapped { id: member_id });
        }
        if their_cluster_id != cluster_id {
            warn!(
                peer = %url,
                local_cluster_id = %format_args!("{cluster_id:x}"),
                remote_cluster_id = %format_args!("{their_cluster_id:x}"),
                "cluster ID mismatch: founders need the same --initial-cluster and \
                 --initial-cluster-token, and a later member needs --initial-cluster-state=existing"
            );
        }
    }
    Ok(FirstStart::Found { member_id, cluster_id, members })
}
