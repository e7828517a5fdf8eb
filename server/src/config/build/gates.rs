//! `--feature-gates`, and the `--experimental-*` flags that came before them.

use std::collections::BTreeMap;

use crate::config::error::{ConfigError, refuse};
use crate::config::flag::{did_you_mean, nearest};
use crate::config::scalar::parse_bool;
use crate::config::table::NO_LEASE_CHECKPOINTS;
use crate::config::values::Values;

const OF_CONSEQUENCE: [&str; 5] = [
    "AllAlpha",
    "CompactHashCheck",
    "InitialCorruptCheck",
    "LeaseCheckpoint",
    "SetMemberLocalAddr",
];

const TUNING: [&str; 6] = [
    "AllBeta",
    "FastLeaseKeepAlive",
    "LeaseCheckpointPersist",
    "PriorityRequest",
    "StopGRPCServiceOnDefrag",
    "TxnModeWriteWithSharedBuffer",
];

pub(super) struct Gates {
    pub initial_corrupt_check: bool,
    pub compact_hash_check: bool,
    pub set_member_local_addr: bool,
}

impl Gates {
    pub(super) fn read(values: &mut Values) -> Result<Self, ConfigError> {
        let given = parse(values)?;
        let all_alpha = given.get("AllAlpha").copied().unwrap_or(false);
        if given.get("LeaseCheckpoint").copied().unwrap_or(all_alpha) {
            values.warn(format!(
                "the feature gate LeaseCheckpoint has no effect. {NO_LEASE_CHECKPOINTS}"
            ));
        }
        let gate = |name: &str, older_flag: &str| {
            let older = values.is_given(older_flag).then(|| values.bool(older_flag));
            match (given.get(name).copied(), older) {
                (Some(gate), Some(flag)) if gate != flag => refuse!(
                    "{} contradicts the feature gate {name}; remove it",
                    values.origin(older_flag)
                ),
                (gate, flag) => Ok(gate.or(flag).unwrap_or(all_alpha)),
            }
        };
        Ok(Self {
            initial_corrupt_check: gate(
                "InitialCorruptCheck",
                "experimental-initial-corrupt-check",
            )?,
            compact_hash_check: gate(
                "CompactHashCheck",
                "experimental-compact-hash-check-enabled",
            )?,
            set_member_local_addr: given.get("SetMemberLocalAddr").copied().unwrap_or(all_alpha),
        })
    }
}

fn parse(values: &mut Values) -> Result<BTreeMap<&'static str, bool>, ConfigError> {
    let origin = values.origin("feature-gates");
    let known = || OF_CONSEQUENCE.into_iter().chain(TUNING);
    let mut gates = BTreeMap::new();
    for pair in values.list("feature-gates") {
        let parts = pair.split_once('=');
        let parts = parts.and_then(|(name, on)| Some((name.trim(), parse_bool(on.trim())?)));
        let Some((typed, on)) = parts else {
            refuse!("{origin}: {pair:?} is not of the form Name=true or Name=false")
        };
        let Some(name) = known().find(|name| *name == typed) else {
            refuse!("{origin}: unknown gate {typed:?}{}", did_you_mean(nearest(typed, known())))
        };
        if TUNING.contains(&name) {
            values.note_tuning(&format!("the feature gate {name}"));
        }
        gates.insert(name, on);
    }
    Ok(gates)
}
