//! Starts the `Shares` of a member or a proxy, and keeps them in step with the operator's file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use crate::config::{SharingConfig, limits_file};
use crate::runtime::Runtime;
use crate::service::Shares;
use crate::service::shares::LimitTable;
use crate::{metrics, net};

const READ_INTERVAL: Duration = Duration::from_millis(500);

/// Their upkeep runs on the calling runtime.
pub(crate) fn start(config: &SharingConfig) -> Arc<Shares> {
    let shares = Shares::new(Runtime::current(), net::most_client_connections());
    tokio::spawn(shares.clone().keep_up());
    metrics::LIMITS_FILE_IS_GOOD.set(1);
    if let Some((path, limits)) = config.limits_file.clone() {
        set_limits(&shares, limits.clone());
        tokio::spawn(follow(shares.clone(), path, limits));
    }
    shares
}

fn set_limits(shares: &Shares, limits: LimitTable) {
    let named_clients = limits.named.len();
    shares.set_limits(limits);
    info!(named_clients, "loaded --client-limits-file");
}

async fn follow(shares: Arc<Shares>, path: PathBuf, first: LimitTable) {
    let (mut handled, mut last_read) = (Ok(first.clone()), Ok(first));
    loop {
        tokio::time::sleep(READ_INTERVAL).await;
        let path = path.clone();
        let read = move || limits_file::read(&path).map_err(|error| error.to_string());
        let Ok(found) = tokio::task::spawn_blocking(read).await else { return };
        // It must read the same twice, since an editor may be halfway through saving it.
        if std::mem::replace(&mut last_read, found) != last_read || last_read == handled {
            continue;
        }
        handled = last_read.clone();
        metrics::LIMITS_FILE_IS_GOOD.set(handled.is_ok().into());
        match &handled {
            Ok(limits) => set_limits(&shares, limits.clone()),
            Err(error) => {
                warn!(error, "cannot reload --client-limits-file; keeping the last good one")
            }
        }
    }
}
