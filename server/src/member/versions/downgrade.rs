//! The Downgrade RPC, which also raises the version. quorate members follow without a restart.

use quorate_proto::etcdserverpb::downgrade_request::DowngradeAction;
use quorate_proto::etcdserverpb::{DowngradeRequest, DowngradeResponse};
use quorate_proto::{Code, RpcError, error};
use semver::Version;

use super::Versions;
use crate::etcd_version::{RAISE_ACTION, minor_of};
use crate::replica::versions::short;
use crate::service::{Reply, RpcResult};

impl Versions {
    /// For a caller who is known to be root.
    pub(in crate::member) async fn downgrade(&self, request: DowngradeRequest) -> RpcResult<Reply> {
        if request.action == RAISE_ACTION {
            return self.raise(&parse_minor(&request.version)?).await;
        }
        let action = DowngradeAction::try_from(request.action)
            .map_err(|_| RpcError::new(Code::Unknown, "etcdserver: unknown method"))?;
        let target = (action != DowngradeAction::Cancel).then(|| parse_minor(&request.version));
        let target = target.transpose()?;
        self.log.linearize().await?;
        let membership = self.board.membership();
        let current = self.choice.lock().current(&membership);
        if let Some(target) = &target {
            self.choice.lock().check_downgrade(&membership, target)?;
        }
        if action == DowngradeAction::Enable || membership.downgrade().is_some() {
            self.set_downgrade(None, target.as_ref()).await?;
        }
        Ok(self.reply(&current).await)
    }

    async fn raise(&self, target: &Version) -> RpcResult<Reply> {
        self.log.linearize().await?;
        let membership = self.board.membership();
        self.choice.lock().check_raise(&membership, target)?;
        let checked = self.check_all_can_run(target).await;
        checked.map_err(|obstacle| RpcError::new(Code::FailedPrecondition, obstacle))?;
        self.set_cluster_version(None, target).await?;
        Ok(self.reply(target).await)
    }

    async fn reply(&self, version: &Version) -> Reply {
        let header = Some(self.board.current_header().await);
        Reply::encode(&DowngradeResponse { header, version: short(version) })
    }
}

/// Takes `3.5` or `3.5.1`.
fn parse_minor(text: &str) -> RpcResult<Version> {
    let version = text.parse().or_else(|_| format!("{text}.0").parse());
    version.map(|version| minor_of(&version)).map_err(|_| error::WRONG_DOWNGRADE_VERSION_FORMAT)
}
