//! The Downgrade RPC, which also raises the version. quorate members follow without a restart.

use quorate_proto::etcdserverpb::downgrade_request::DowngradeAction;
use quorate_proto::etcdserverpb::{DowngradeRequest, DowngradeResponse};
use quorate_proto::{Code, Method, RpcError, error};
use semver::Version;

use super::{Member, decided_version, short};
use crate::etcd_version::{NEWEST, RAISE_ACTION, minor_of};
use crate::service::{Caller, Reply, RpcResult};

/// etcd 3.4 cannot read the entries that a downgrade leaves in the log.
const LOWEST_TARGET: Version = Version::new(3, 5, 0);

impl Member {
    pub(in crate::member) async fn downgrade(
        &self,
        caller: &Caller,
        request: DowngradeRequest,
    ) -> RpcResult<Reply> {
        self.require_root(caller, Method::Downgrade).await?;
        if request.action == RAISE_ACTION {
            return self.raise_version(&parse_minor(&request.version)?).await;
        }
        let action = DowngradeAction::try_from(request.action)
            .map_err(|_| RpcError::new(Code::Unknown, "etcdserver: unknown method"))?;
        let target = (action != DowngradeAction::Cancel).then(|| parse_minor(&request.version));
        let target = target.transpose()?;
        self.linearize().await?;
        let membership = self.membership();
        let current = decided_version(&membership).unwrap_or_else(|| self.versions.announced());
        match (&target, membership.downgrade()) {
            (Some(_), Some(_)) => return Err(error::DOWNGRADE_IN_PROCESS),
            (Some(target), None) => {
                let next_lower = Version::new(current.major, current.minor - 1, 0);
                if *target != next_lower || *target < LOWEST_TARGET {
                    return Err(error::INVALID_DOWNGRADE_TARGET_VERSION);
                }
                if action == DowngradeAction::Enable {
                    self.set_downgrade(None, Some(target)).await?;
                }
            }
            (None, Some(_)) => self.set_downgrade(None, None).await?,
            (None, None) => {}
        }
        let header = Some(self.current_header().await);
        Ok(Reply::encode(&DowngradeResponse { header, version: short(&current) }))
    }

    async fn raise_version(&self, target: &Version) -> RpcResult<Reply> {
        let refuse = |reason: String| Err(RpcError::new(Code::FailedPrecondition, reason));
        self.linearize().await?;
        let membership = self.membership();
        let current = decided_version(&membership).unwrap_or_else(|| self.versions.announced());
        if membership.downgrade().is_some() {
            return Err(error::DOWNGRADE_IN_PROCESS);
        }
        if !(minor_of(&current)..=minor_of(&NEWEST)).contains(target) {
            let (current, newest) = (short(&current), short(&NEWEST));
            return refuse(format!(
                "the version must be between the present {current} and {newest}"
            ));
        }
        if let Err(obstacle) = self.check_all_can_run(target).await {
            return refuse(obstacle);
        }
        self.set_cluster_version(None, target).await?;
        let header = Some(self.current_header().await);
        Ok(Reply::encode(&DowngradeResponse { header, version: short(target) }))
    }
}

/// Takes `3.5` or `3.5.1`.
fn parse_minor(text: &str) -> RpcResult<Version> {
    let version = text.parse().or_else(|_| format!("{text}.0").parse());
    version.map(|version| minor_of(&version)).map_err(|_| error::WRONG_DOWNGRADE_VERSION_FORMAT)
}
