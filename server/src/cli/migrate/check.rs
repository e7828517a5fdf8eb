//! `quorate migrate check`.

use std::process::ExitCode;

use futures_util::future::join_all;
use semver::Version;

use super::{CONNECTION, catch_up, memory, next_step, with_cluster};
use crate::cli::program::Program;
use crate::cli::report::{Report, Section};
use crate::cli::survey::Cluster;
use crate::cli::{print, remote};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind};
use crate::etcd_version::{minor_of, release_for};
use crate::net::BoxError;

#[rustfmt::skip]
pub(in crate::cli) static COMMAND: Command = Command {
    name: "migrate check",
    operands: "",
    summary: "Read a live cluster, and print what would block a migration, the flags that must \
        match and the next step. It changes nothing, and exits with 1 if something blocks. \
        ETCDCTL_* variables work as they do for etcdctl.",
    examples: &[
        ("Before each step", "quorate migrate check --to quorate --endpoints http://m1:2379"),
        ("Back to etcd, on the same machines", "quorate migrate check --to etcd --no-spare"),
    ],
    groups: &[
        Group {
            title: "The way",
            flags: &[
                Flag::new("to", Kind::Choice(&["", "quorate", "etcd"]), "", "What all members should run in the end. Without it, both next steps are printed."),
                Flag::new("no-spare", Kind::Bool, "", "Replace each member on its own machine."),
            ],
        },
        CONNECTION,
        remote::SECURITY,
        Group {
            title: "The member to add",
            flags: &[
                Flag::new("new-name", Kind::Text, "NAME", "Its name, for the printed commands."),
                Flag::new("new-peer-url", Kind::Text, "PEER_URL", "Its peer URL."),
                Flag::new("new-client-url", Kind::Text, "CLIENT_URL", "Its client URL."),
                Flag::new("memory-bytes", Kind::BYTES, "", "Its memory. The default is this machine's, or the limit of this cgroup."),
                Flag::new("cache-bytes", Kind::Size(1 << 20), "256MiB", "Its --cache-bytes."),
            ],
        },
    ],
};

const MATCHING_FLAGS: &str = "
These flags must be the same on all members, etcd and quorate alike:
  --heartbeat-interval, --election-timeout   they set the least lease TTL
  --max-learners                             etcd before 3.6 always has 1
  --auth-token                               so that members accept each other's tokens
These should be, so that every member takes the same requests:
  --quota-backend-bytes, --max-request-bytes, --max-txn-ops
";

/// The first patch of each minor from which an entry of some kind is applied as quorate does.
struct Fix {
    since: &'static [Version],
    of: &'static str,
    needs_auth: bool,
}

/// At cluster version 3.4, quorate applies permissions as releases up to this one do.
const LAST_KNOWN_3_4: Version = Version::new(3, 4, 24);

const FIXES: [Fix; 3] = [
    Fix {
        since: &[Version::new(3, 5, 16)],
        of: "a deletion at exactly the compacted revision",
        needs_auth: false,
    },
    Fix {
        since: &[Version::new(3, 5, 30), Version::new(3, 6, 11)],
        of: "the permissions of nested txns, and of a txn's leases and prev_kv",
        needs_auth: true,
    },
    Fix {
        since: &[Version::new(3, 5, 33), Version::new(3, 6, 14)],
        of: "a put in a nested txn while NOSPACE is raised",
        needs_auth: false,
    },
];

pub(in crate::cli) fn run(
    arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    with_cluster(arguments, environment, async |mut cluster, values| {
        let committed = catch_up::wait(&mut cluster, values, |it| !it.listed.is_learner).await;
        let mut report = Report::default();
        check_members(&cluster, committed, &mut report.section("members"));
        let etcds = || cluster.running().filter(|(member, _)| member.is_etcd());
        let has_auth = etcds().any(|(_, running)| depends_on_auth(&running.status.version))
            && cluster.has_auth(values).await;
        for (member, running) in etcds() {
            let (label, version) = (member.label(), &running.status.version);
            check_version(&label, version, has_auth, &mut report.section("version"));
        }
        check_v2(&cluster, &mut report.section("v2 data")).await;
        if values.text("to") != "etcd" {
            memory::check(&cluster, values, report.section("memory")).await;
        }
        let next = if report.has_faults() {
            "Mend the faults, then check again.\n".into()
        } else {
            next_step::describe(&cluster, values)
        };
        print(&format!("{report}{MATCHING_FLAGS}\n{next}"))?;
        Ok(ExitCode::from(u8::from(report.has_faults())))
    })
}

fn check_members(cluster: &Cluster, committed: u64, section: &mut Section<'_>) {
    for member in &cluster.members {
        let (label, role) = (member.label(), member.role());
        match &member.running {
            Ok(running) => {
                section.ok(format!("{label} is {}, and the {role}", running.release()));
                if running.program == Program::Unknown {
                    section.fault(format!(
                        "{}/version does not show whether {label} is etcd or quorate; if a proxy \
                         is in between, add the member's own client URL to --endpoints",
                        running.url()
                    ));
                }
                if !member.listed.is_learner && member.is_behind(committed) {
                    section.fault(format!(
                        "{label} is {} entries behind, so writes may stop if another voter \
                         leaves; wait for it to catch up, or see its log",
                        member.lag(committed).unwrap_or(0)
                    ));
                }
                for error in &running.status.errors {
                    section.fault(format!(
                        "{}; see `etcdctl alarm list` and the members' logs",
                        error.trim()
                    ));
                }
            }
            Err(cause) if member.listed.is_learner => {
                section.warning(format!("learner {label}: {cause}"))
            }
            Err(cause) => {
                section.fault(format!("{label} does not answer ({cause}); start it or remove it"))
            }
        }
    }
}

fn depends_on_auth(version: &str) -> bool {
    let blocks = |has_auth| {
        let mut report = Report::default();
        check_version("", version, has_auth, &mut report.section(""));
        report.has_faults()
    };
    blocks(true) != blocks(false)
}

fn check_version(label: &str, version: &str, has_auth: bool, section: &mut Section<'_>) {
    let Some(version) = Version::parse(version).ok().filter(|found| release_for(found).is_some())
    else {
        return section.fault(format!("{label} runs etcd {version}; quorate joins 3.4 to 3.7"));
    };
    section.ok(format!("quorate can stand beside etcd {version}"));
    if has_auth && version.minor == 4 && version > LAST_KNOWN_3_4 {
        section.fault(format!(
            "with auth on, etcd {version} checks permissions that earlier 3.4 releases and quorate \
             do not when they apply an entry; upgrade {label} to 3.5"
        ));
    }
    for Fix { since, of, needs_auth } in FIXES {
        let fixed = since.iter().find(|fixed| minor_of(fixed) == minor_of(&version));
        let Some(fixed) = fixed.filter(|fixed| version < **fixed) else { continue };
        let text =
            format!("etcd {version} differs from later ones on {of}; upgrade {label} to {fixed}");
        if needs_auth && has_auth { section.fault(text) } else { section.warning(text) }
    }
}

async fn check_v2(cluster: &Cluster, section: &mut Section<'_>) {
    let mut has_asked = false;
    let etcds = cluster.running().filter(|(member, _)| member.is_etcd());
    let pages = etcds.map(async |(member, it)| (member, it.endpoint.get("/v2/keys/").await));
    for (member, page) in join_all(pages).await {
        let Ok(page) = page else { continue };
        let Ok(listing) = serde_json::from_slice::<serde_json::Value>(page.body()) else {
            continue;
        };
        if let Some(key) = listing["node"]["nodes"][0]["key"].as_str() {
            return section.fault(format!(
                "{} holds v2 keys, such as {key}, which quorate cannot take over; copy them to v3 \
                 and delete them",
                member.label()
            ));
        }
        has_asked |= listing["node"].is_object();
    }
    let may_hold_keys = |version: &str| version.starts_with("3.4.") || version.starts_with("3.5.");
    if has_asked {
        section.warning(
            "none are listed, but v2 is served; stop its clients, or set --enable-v2=false",
        );
    } else if cluster
        .running()
        .any(|(member, run)| member.is_etcd() && may_hold_keys(&run.status.version))
    {
        section.ok("v2 is off; if keys remain from earlier, the learner stops and says so");
    } else {
        section.ok("no member can hold etcd's v2 keys");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(version: &str, has_auth: bool) -> (bool, usize) {
        let mut report = Report::default();
        check_version("m1", version, has_auth, &mut report.section("version"));
        (report.has_faults(), report.to_string().matches("upgrade m1").count())
    }

    #[test]
    fn old_patch_levels_block_only_where_permissions_would_differ() {
        assert_eq!(findings("3.3.27", false), (true, 0));
        assert_eq!(findings("3.4.23", true), (false, 0));
        assert_eq!(findings("3.4.37", true), (true, 1));
        assert_eq!(findings("3.5.9", false), (false, 3));
        assert_eq!(findings("3.6.10", true), (true, 2));
        assert_eq!(findings("3.6.14", true), (false, 0));
    }

    #[test]
    fn auth_is_asked_about_only_where_it_matters() {
        let versions = ["3.4.23", "3.4.37", "3.5.29", "3.5.30", "3.7.1"];
        assert_eq!(versions.map(depends_on_auth), [false, true, true, false, false]);
    }
}
