//! The commands that take a cluster one step further towards quorate, or back to etcd.

use std::collections::BTreeSet;

use crate::bootstrap::comma_separated;
use crate::cli::survey::{Cluster, Member, Running};
use crate::config::Values;
use crate::net::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Quorate,
    Etcd,
}

pub(super) fn describe(cluster: &Cluster, values: &Values) -> String {
    let towards = |goal| Advisor { cluster, values, goal }.next_step();
    let (onward, back) = (towards(Goal::Quorate), towards(Goal::Etcd));
    match values.text("to").as_str() {
        "quorate" => onward,
        "etcd" => back,
        _ if onward == back || cluster.running().all(|(member, _)| member.is_etcd()) => onward,
        // A cluster looks the same on the way there and on the way back.
        _ => format!(
            "The next step depends on the direction; give --to to see only yours.\n\n\
             With --to quorate:\n{onward}\nWith --to etcd:\n{back}"
        ),
    }
}

struct Advisor<'a> {
    cluster: &'a Cluster,
    values: &'a Values,
    goal: Goal,
}

impl Advisor<'_> {
    fn next_step(&self) -> String {
        if let Some(learner) = self.cluster.members.iter().find(|it| it.listed.is_learner) {
            return self.advance(learner);
        }
        let is_leaving = |member: &&Member| member.is_etcd() == (self.goal == Goal::Quorate);
        let leaving: Vec<_> = self.voters().map(|(member, _)| member).filter(is_leaving).collect();
        let next_out = leaving.iter().min_by_key(|member| member.leads());
        // Each replacement passes through an even number of voters.
        let voters = self.voters().count();
        let is_midway = voters.is_multiple_of(2);
        match (next_out, self.values.bool("no-spare"), self.goal) {
            (_, true, Goal::Etcd) if is_midway => self.add(),
            (None, ..) => self.conclude(),
            (Some(member), true, Goal::Quorate) if voters == 2 => format!(
                "{}Or, if there is no machine for a third voter, {}",
                self.add(),
                self.swap(member)
            ),
            (Some(member), true, Goal::Quorate) => format!("Next, {}", self.swap(member)),
            (Some(_), true, Goal::Etcd) if voters == 1 => format!(
                "The only member cannot leave first. Run etcd beside it, on other ports and \
                 another directory, and leave out --no-spare from here on.\n{}",
                self.add()
            ),
            (Some(member), true, Goal::Etcd) => self.vacate(member),
            // Two voters are three with one removed, or one with its replacement added.
            (Some(member), ..) if voters == 2 && leaving.len() == 1 => format!(
                "{}Or, only if the cluster is meant to have a single member, {}",
                self.add(),
                self.remove(member)
            ),
            (Some(member), ..) if is_midway && leaving.len() < voters => format!(
                "Next, {}But if you have just removed one to reuse its machine, check with --no-spare.\n",
                self.remove(member)
            ),
            (Some(_), ..) => self.add(),
        }
    }

    fn add(&self) -> String {
        let (name, peer_url) = (self.values.text("new-name"), self.values.text("new-peer-url"));
        format!(
            "Next, add a learner, and start it:\n  {} member add {} --learner --peer-urls {}\n{}",
            self.to_all("etcdctl"),
            quoted(&name),
            quoted(&peer_url),
            self.start_command(&peer_url)
        )
    }

    fn swap(&self, member: &Member) -> String {
        let warning = match self.voters().count() {
            1 | 2 => {
                "WARNING: that stop loses the quorum, so clients fail until quorate is ready.\n"
            }
            _ => "",
        };
        format!(
            "stop etcd on {}, and start quorate there with the same flags.\n{warning}Then:\n  {}\n",
            member.label(),
            self.to_all("quorate migrate verify")
        )
    }

    fn advance(&self, learner: &Member) -> String {
        // It gets its name when it first runs.
        if learner.running.is_err() && !learner.listed.name.is_empty() {
            return format!(
                "Next, wait for the learner {} to catch up and answer, and check again. If it has \
                 stopped, restart it with its own flags and --data-dir.\n",
                learner.label()
            );
        }
        if learner.running.is_err() {
            return format!(
                "Next, start the learner, or wait for it if it is running already:\n{}",
                self.start_command(&learner.listed.peer_ur_ls.join(","))
            );
        }
        // An older etcd forwards a promotion without its token.
        let leader = self.voters().find(|(member, _)| member.leads());
        let leader = leader.map_or_else(|| self.endpoints(None), |(_, it)| it.url().to_string());
        format!(
            "Next, compare the learner's data, and promote it:\n  {}\n  {} member promote {:x}\n",
            self.to_all("quorate migrate verify"),
            addressed("etcdctl", &leader, self.values),
            learner.listed.id
        )
    }

    fn remove(&self, member: &Member) -> String {
        format!(
            "take {} out of the clients' endpoints, and remove it:\n  {} member remove {:x}\n",
            member.label(),
            addressed("etcdctl", &self.endpoints(Some(member)), self.values),
            member.listed.id
        )
    }

    /// The cluster forgets a removed member's name and URLs, so the next check is told them.
    fn vacate(&self, member: &Member) -> String {
        format!(
            "Next, {}When it has exited, move its data directory aside, and go on with:\n  \
             {} --to etcd --no-spare \\\n    --new-name {} --new-peer-url {} --new-client-url {}\n",
            self.remove(member),
            addressed("quorate migrate check", &self.endpoints(Some(member)), self.values),
            quoted(&member.listed.name),
            quoted(&member.listed.peer_ur_ls.join(",")),
            quoted(&member.listed.client_ur_ls.join(","))
        )
    }

    fn conclude(&self) -> String {
        let voters = self.voters().count();
        let size = match voters {
            1 => "The cluster has 1 voter, and stops if that fails.\n".into(),
            _ if voters.is_multiple_of(2) => format!(
                "WARNING: the cluster has {voters} voters. An even number survives no more failures \
                 than one fewer; if a replacement is half done, add the missing member.\n"
            ),
            _ => format!("The cluster has {voters} voters.\n"),
        };
        match self.goal {
            Goal::Etcd => format!("Every member is etcd.\n{size}"),
            Goal::Quorate => format!(
                "Every member is quorate.\n{size}To give up the way back to the old etcd release:\n  {}\n",
                self.to_all("quorate migrate raise-version")
            ),
        }
    }

    fn start_command(&self, peer_url: &str) -> String {
        let name = self.values.text("new-name");
        let client_url = self.values.text("new-client-url");
        let [peer_listener, client_listener] =
            [peer_url, &client_url].map(|it| quoted(&listeners(it)));
        let client_url = quoted(&client_url);
        let members = self.cluster.members.iter().map(|member| &member.listed);
        let others = members.filter(|member| !member.name.is_empty()).flat_map(|member| {
            member.peer_ur_ls.iter().map(|url| format!("{}={url}", member.name))
        });
        let own = peer_url.split(',').map(|url| format!("{name}={url}"));
        let (name, peer_url, listed) =
            (quoted(&name), quoted(peer_url), quoted(&comma_separated(others.chain(own))));
        let (program, release) = match (self.goal, self.cluster.oldest_version()) {
            (Goal::Quorate, _) => ("quorate", String::new()),
            (Goal::Etcd, None) => ("etcd", String::new()),
            (Goal::Etcd, Some(it)) => ("etcd", format!(" Use etcd {}.{}.", it.major, it.minor)),
        };
        let caution = match [&peer_listener, &client_listener]
            .iter()
            .any(|it| it.contains("//0.0.0.0:"))
        {
            true => {
                "0.0.0.0 is every interface: on a machine with a public one, use its private address.\n"
            }
            false => "",
        };
        format!(
            "  {program} --name {name} --initial-cluster-state existing --initial-cluster {listed} \\\n    \
             --listen-peer-urls {peer_listener} --initial-advertise-peer-urls {peer_url} \\\n    \
             --listen-client-urls {client_listener} --advertise-client-urls {client_url}\n\
             Give it an empty --data-dir, the other members' TLS flags and the flags above.{release}\n\
             If it takes an old member's place, keep that member's other listeners too.\n{caution}"
        )
    }

    fn voters(&self) -> impl Iterator<Item = (&Member, &Running)> {
        self.cluster.running().filter(|(member, _)| !member.listed.is_learner)
    }

    fn endpoints(&self, except: Option<&Member>) -> String {
        let stays = |member: &Member| except.is_none_or(|gone| gone.listed.id != member.listed.id);
        comma_separated(self.voters().filter(|(member, _)| stays(member)).map(|(_, it)| it.url()))
    }

    fn to_all(&self, program: &str) -> String {
        addressed(program, &self.endpoints(None), self.values)
    }
}

/// Where to listen for these advertised URLs. etcd binds no name but `localhost`.
fn listeners(advertised: &str) -> String {
    let parse = |text: &str| text.parse::<Url>().ok().filter(|url| !url.is_unix());
    let named = advertised.split(',').filter_map(parse);
    let named = named.filter(|url| url.ip().is_none() && url.host() != "localhost");
    let wildcard_ports: Vec<_> = named.map(|url| url.port()).collect();
    let listener = |text: &str| match parse(text) {
        // A port that is bound on every address cannot be bound on one as well.
        Some(url) if wildcard_ports.contains(&url.port()) => {
            format!("{}://0.0.0.0:{}", url.scheme().as_str(), url.port())
        }
        _ => text.to_owned(),
    };
    comma_separated(advertised.split(',').map(listener).collect::<BTreeSet<_>>())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_listened_for_on_every_address() {
        for (advertised, expected) in [
            ("https://m1.example:2379", "https://0.0.0.0:2379"),
            ("http://a:1,http://b:1,http://10.0.0.1:1", "http://0.0.0.0:1"),
            ("http://[::1]:1,http://localhost:2", "http://[::1]:1,http://localhost:2"),
            ("unix://m1:1", "unix://m1:1"),
            ("PEER_URL", "PEER_URL"),
        ] {
            assert_eq!(listeners(advertised), expected);
        }
    }
}
