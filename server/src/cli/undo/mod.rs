//! `quorate undo`: makes keys what they were, by new writes to the live cluster.

mod cluster;
mod past;
mod plan;
mod report;
mod writes;

use std::process::ExitCode;

use bytes::Bytes;

use super::backup::{self, Session, run_with_stack, target};
use super::{no_operands, remote};
use crate::backup::read::Target;
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind, Values};
use crate::net::BoxError;
use crate::state::prefix_end;
use cluster::Cluster;
use plan::{Rules, Status};

#[rustfmt::skip]
const KEYS: Group = Group {
    title: "Keys",
    flags: &[
        Flag::new("prefix", Kind::Text, "", "Undo every key that begins with this."),
        Flag::new("key", Kind::Text, "", "Undo this one key. Beside --prefix or --all-keys, it is --cert's key, as for etcdctl."),
        Flag::new("all-keys", Kind::Bool, "", "Undo every key."),
        Flag::new("only-deleted", Kind::Bool, "", "Bring back keys that are gone, and touch no other."),
        Flag::new("without-gone-leases", Kind::Bool, "", "Write a key whose lease has gone without a lease, instead of leaving it out."),
        Flag::new("planned-at", Kind::Number(1, i64::MAX), "", "The revision at which a plan was shown. Keys that have changed since are left alone."),
        Flag::new("yes", Kind::Bool, "", "Make the writes. Without it, they are only shown."),
    ],
};

#[rustfmt::skip]
const CONNECTION: Group = Group {
    title: "Connection",
    flags: &[
        Flag::new("endpoints", Kind::List, "127.0.0.1:2379", "Members or proxies, of quorate or etcd."),
        Flag::new("dial-timeout", Kind::Duration, "2s", "How long each step of connecting may take."),
        Flag::new("command-timeout", Kind::Duration, "30s", "How long one call may take. Zero is no limit."),
        Flag::new("cert-key", Kind::Path, "", "The key of --cert."),
    ],
};

pub(super) static COMMAND: Command = Command {
    name: "undo",
    operands: "",
    summary: "Make a prefix or a key what it was at a revision or a time, by new writes to a live \
        quorate or etcd cluster. It shows its plan, and writes only with --yes. It exits with 1 if \
        a key changed meanwhile or was refused. ETCDCTL_* variables work for the connection.",
    examples: &[
        ("From the live history", "quorate undo --prefix /config/ --to-revision 4711"),
        (
            "Bring back what was deleted, though the history is compacted",
            "quorate undo --prefix /registry/configmaps/shop/ --only-deleted --to-time \"10m ago\" \\\n  \
             --backup-url s3://backups/prod --yes",
        ),
    ],
    groups: &[KEYS, target::FLAGS, backup::ARCHIVE, CONNECTION, remote::SECURITY_BUT_KEY],
};

/// A request's `key` and `range_end`.
#[derive(Clone)]
struct Scope {
    key: Bytes,
    end: Bytes,
}

impl Scope {
    /// It also settles which of its two meanings `--key` has.
    fn read(values: &mut Values) -> Result<Self, ConfigError> {
        let usage = |reason: &str| Err(ConfigError::Usage(reason.into()));
        let (prefix, is_all) = (values.is_given("prefix"), values.bool("all-keys"));
        let has_cert = values.is_given("cert");
        if (prefix || is_all)
            && has_cert
            && !(values.is_given("cert-key") && values.origin("cert-key").starts_with("--"))
        {
            values.move_value("key", "cert-key");
        }
        if has_cert && !values.is_given("cert-key") {
            return usage("--cert needs its key in --cert-key");
        }
        if values.is_repeated("prefix") || values.is_repeated("key") {
            return usage("undo takes one --prefix or --key; run it once for each");
        }
        match (prefix, values.is_given("key"), is_all) {
            (true, false, false) => match values.optional_text("prefix") {
                Some(prefix) => {
                    Ok(Self { end: prefix_end(prefix.as_bytes()).into(), key: prefix.into() })
                }
                None => usage("--prefix is empty; to undo every key, pass --all-keys"),
            },
            (false, true, false) => match values.optional_text("key") {
                Some(key) => Ok(Self { key: key.into(), end: Bytes::new() }),
                None => usage("--key is empty"),
            },
            (false, false, true) => Ok(Self { key: vec![0].into(), end: vec![0].into() }),
            _ => usage(
                "give one of --prefix, --key and --all-keys; a certificate's key goes in --cert-key",
            ),
        }
    }
}

pub(super) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    let values = &mut arguments.values;
    read_connection_variables(values, environment)?;
    let scope = Scope::read(values)?;
    Session::read_url(values, environment)?;
    let values = &*values;
    let target = target::read(values)?;
    if matches!(target, Target::Newest) {
        return Err(ConfigError::Usage("give --to-revision or --to-time".into()).into());
    }
    let rules = Rules {
        only_deleted: values.bool("only-deleted"),
        without_gone_leases: values.bool("without-gone-leases"),
        planned_at: values.is_given("planned-at").then(|| values.number("planned-at")),
    };
    let (plan, failure) = run_with_stack(async || {
        let mut cluster = Cluster::connect(values).await?;
        let past = past::find(&mut cluster, &scope, target, values).await?;
        let mut plan = plan::make(&mut cluster, &scope, past, &rules).await?;
        let mut failure = None;
        if values.bool("yes") && plan.steps.iter().any(|it| it.item.status == Status::Planned) {
            super::say(&format!("If this is interrupted, {}", plan.origin.how_to_repeat()));
            failure = writes::carry_out(&mut cluster, &mut plan, &rules).await.err();
        }
        Ok((plan.into_summary(), failure))
    })?;
    let outcome = report::print(values, &plan, failure.is_some())?;
    failure.map_or(Ok(outcome), |error| {
        Err(format!("{error}. Once that is put right, {}", plan.origin.how_to_repeat()).into())
    })
}

/// No variable may say which keys to write, or `--yes`.
fn read_connection_variables(
    values: &mut Values,
    environment: &Environment,
) -> Result<(), ConfigError> {
    for flag in CONNECTION.flags.iter().chain(remote::SECURITY_BUT_KEY.flags) {
        let name = if flag.name == "cert-key" { "key" } else { flag.name };
        let variable = format!("ETCDCTL_{}", name.to_uppercase().replace('-', "_"));
        values.default_to_variable(flag.name, &variable, environment)?;
    }
    Ok(())
}
