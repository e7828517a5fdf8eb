//! `quorate migrate raise-version`.

use std::process::ExitCode;

use quorate_proto::etcdserverpb::DowngradeRequest;

use super::{CONNECTION, with_cluster};
use crate::cli::program::Program;
use crate::cli::{print, remote};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind};
use crate::etcd_version::{NEWEST, RAISE_ACTION};
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "migrate raise-version",
    operands: "",
    summary: "Raise the etcd version that the cluster announces and follows. Older etcd releases \
        can then no longer join it. ETCDCTL_* variables work as they do for etcdctl.",
    examples: &[(
        "Once etcd is gone for good",
        "quorate migrate raise-version --endpoints http://m1:2379",
    )],
    groups: &[
        Group {
            title: "Version",
            flags: &[Flag::new("to", Kind::Text, "", "Like 3.6. The default is the newest.")],
        },
        CONNECTION,
        remote::SECURITY,
    ],
};

pub(in crate::cli) fn run(
    arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    with_cluster(arguments, environment, async |cluster, values| {
        let no_quorate = match cluster.running().all(|(member, _)| member.is_etcd()) {
            true => "no voting member is quorate; etcd raises the version by itself",
            false => "no voting member is known to be quorate; see `quorate migrate check`",
        };
        let mut voters = cluster.running().filter(|(member, _)| !member.listed.is_learner);
        let (_, through) =
            voters.find(|(_, running)| running.program == Program::Quorate).ok_or(no_quorate)?;
        let version = values.optional_text("to").unwrap_or(NEWEST.to_string());
        let request = DowngradeRequest { action: RAISE_ACTION, version };
        let raised = through.endpoint.downgrade(request).await?;
        print(&format!("The cluster's version is {}.\n", raised.version.escape_debug()))
    })
}
