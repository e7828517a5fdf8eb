//! `quorate migrate`: moving a live cluster between etcd and quorate.

mod catch_up;
pub(super) mod check;
mod memory;
mod next_step;
pub(super) mod raise;
pub(super) mod verify;

use std::process::ExitCode;

use super::remote;
use super::survey::Cluster;
use crate::config::{Arguments, ConfigError, Environment, Flag, Group, Kind, Values};
use crate::net::BoxError;

#[rustfmt::skip]
const CONNECTION: Group = Group {
    title: "Connection",
    flags: &[
        Flag::new("endpoints", Kind::List, "127.0.0.1:2379", "Some members. The rest are found from them."),
        Flag::new("dial-timeout", Kind::Duration, "2s", "How long each step of connecting may take: TCP, TLS and the first answer."),
        Flag::new("command-timeout", Kind::Duration, "60s", "How long each call may take, and a member to catch up."),
    ],
};

fn with_cluster(
    mut arguments: Arguments,
    environment: &Environment,
    act: impl AsyncFnOnce(Cluster, &Values) -> Result<ExitCode, BoxError>,
) -> Result<ExitCode, BoxError> {
    if let Some(operand) = arguments.operands.first() {
        return Err(ConfigError::Usage(format!("{operand:?} is not a flag")).into());
    }
    arguments.values.read_environment("ETCDCTL", environment)?;
    let values = &arguments.values;
    remote::block_on(async { act(Cluster::survey(values).await?, values).await })
}
