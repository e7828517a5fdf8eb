//! The commands that take a cluster one step further towards quorate.

use super::survey::{Cluster, Member};
use crate::bootstrap::comma_separated;
use crate::config::Values;

pub(super) fn describe(cluster: &Cluster, values: &Values) -> String {
    let voters = || cluster.running().filter(|(member, _)| !member.listed.is_learner);
    let endpoints = |except: Option<&Member>| {
        let rest = voters()
            .filter(|(member, _)| except.is_none_or(|gone| gone.listed.id != member.listed.id));
        comma_separated(rest.map(|(_, running)| &running.endpoint.url))
    };
    let to_all = |program| addressed(program, &endpoints(None), values);
    let etcd_voters = || voters().map(|(member, _)| member).filter(|member| member.is_etcd());

    if let Some(learner) = cluster.members.iter().find(|member| member.listed.is_learner) {
        let id = learner.listed.id;
        // An older etcd forwards a promotion without its token.
        let leader = voters().find(|(member, _)| member.leads());
        let leader = leader.map_or_else(|| endpoints(None), |(_, it)| it.endpoint.url.to_string());
        return match &learner.running {
            Ok(_) => format!(
                "Next, compare the learner's data, and promote it:\n  {}\n  {} member promote {id:x}\n",
                to_all("quorate migrate verify"),
                addressed("etcdctl", &leader, values)
            ),
            Err(_) => {
                let peer_url = learner.listed.peer_ur_ls.join(",");
                format!("Next, start the learner:\n{}", start_command(cluster, &peer_url, values))
            }
        };
    }
    let Some(next_out) = etcd_voters().min_by_key(|member| member.leads()) else {
        return format!(
            "Every member is quorate. To give up the way back to the old etcd release:\n  {}\n",
            to_all("quorate migrate raise-version")
        );
    };
    // Each replacement passes through an even number of voters.
    if voters().count().is_multiple_of(2) && etcd_voters().count() < voters().count() {
        let (label, id) = (next_out.label(), next_out.listed.id);
        let etcdctl = addressed("etcdctl", &endpoints(Some(next_out)), values);
        return format!(
            "Next, take {label} out of the clients' endpoints, and remove it:\n  {etcdctl} member remove {id:x}\n"
        );
    }
    let (name, peer_url) = (values.text("new-name"), values.text("new-peer-url"));
    format!(
        "Next, add a learner, and start it:\n  {} member add {} --learner --peer-urls {}\n{}",
        to_all("etcdctl"),
        quoted(&name),
        quoted(&peer_url),
        start_command(cluster, &peer_url, values)
    )
}

fn start_command(cluster: &Cluster, peer_url: &str, values: &Values) -> String {
    let (name, client_url) = (values.text("new-name"), quoted(&values.text("new-client-url")));
    let started =
        cluster.members.iter().map(|member| &member.listed).filter(|m| !m.name.is_empty());
    let others = started.flat_map(|m| m.peer_ur_ls.iter().map(|url| format!("{}={url}", m.name)));
    let own = peer_url.split(',').map(|url| format!("{name}={url}"));
    let (name, peer_url, listed) =
        (quoted(&name), quoted(peer_url), quoted(&comma_separated(others.chain(own))));
    format!(
        "  quorate --name {name} --initial-cluster-state existing --initial-cluster {listed} \\\n    \
         --listen-peer-urls {peer_url} --initial-advertise-peer-urls {peer_url} \\\n    \
         --listen-client-urls {client_url} --advertise-client-urls {client_url}\n\
         Give it a --data-dir, and the other members' TLS flags and the flags above.\n"
    )
}

/// `program`, with what this command was given as flags, but no secret. Variables reach it by
/// themselves, and etcdctl refuses a flag whose variable is set.
fn addressed(program: &str, endpoints: &str, values: &Values) -> String {
    let is_flag = |name: &&str| values.is_given(name) && values.origin(name).starts_with("--");
    let files = ["cacert", "cert", "key"].into_iter().filter(is_flag);
    let files = files.filter_map(|name| Some((name, values.path(name)?.display().to_string())));
    let user = is_flag(&"user").then(|| ("user", "USER:PASSWORD".to_owned()));
    let flags = files.chain(user).map(|(name, value)| format!(" --{name} {}", quoted(&value)));
    let (flags, endpoints) = (flags.collect::<String>(), quoted(endpoints));
    if values.is_given("endpoints") && !is_flag(&"endpoints") {
        return format!("ETCDCTL_ENDPOINTS={endpoints} {program}{flags}");
    }
    format!("{program} --endpoints {endpoints}{flags}")
}

/// For a shell. Names and URLs come from the cluster, and must not become commands.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,=".contains(c);
    if text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", crate::logging::escape_controls(text).replace('\'', r"'\''"))
}
