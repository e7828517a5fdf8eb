//! Plays the transcripts. A line is a command, and `=> text` under it is how its answer begins.
//! The seed still orders everything that the transcript leaves open.

mod calls;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_wal::Fault;
use tokio::sync::oneshot;

use self::calls::Holdings;
use super::clients::gather_crowd;
use super::host::{Host, default_config};
use super::scheduler::Lane;
use super::volume::SimulatedVolume;
use super::world::World;
use super::{archive, operator, storm};
use crate::config::{InitialState, parse_duration};
use crate::ending::Ending;

/// For a member to serve or to exit.
const PATIENCE: Duration = Duration::from_secs(30);
const FOR_GOOD: Duration = Duration::from_secs(3600);

pub(super) struct Transcript {
    pub name: String,
    text: String,
}

pub(super) fn transcripts() -> &'static [Transcript] {
    static ALL: LazyLock<Vec<Transcript>> = LazyLock::new(|| {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/simulation/transcripts");
        let read = |entry: std::fs::DirEntry| Transcript {
            name: entry.file_name().into_string().unwrap(),
            text: std::fs::read_to_string(entry.path()).unwrap(),
        };
        let mut all: Vec<_> = std::fs::read_dir(dir).unwrap().flatten().map(read).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    });
    &ALL
}

pub(super) async fn play(world: Rc<World>, transcript: &'static Transcript) {
    let (copies, held, begun) = Default::default();
    let stage = Rc::new(Stage { world, copies, held, begun });
    let mut lines =
        transcript.text.lines().filter(|it| !it.is_empty() && !it.starts_with('#')).peekable();
    stage.world.mend();
    while let Some(line) = lines.next() {
        stage.world.note(line);
        let answer = stage.clone().perform(line.split_whitespace().collect()).await;
        let expected = lines.next_if(|it| it.starts_with("=> ")).map_or("ok", |it| &it[3..]);
        assert!(
            expected.split(" | ").any(|it| answer.starts_with(it)),
            "`{line}` gave `{answer}`, not `{expected}`"
        );
    }
}

struct Stage {
    world: Rc<World>,
    copies: RefCell<BTreeMap<&'static str, SimulatedVolume>>,
    held: Holdings,
    /// Commands that were given with `&`.
    begun: RefCell<Vec<oneshot::Receiver<String>>>,
}

fn duration(text: &str) -> Duration {
    parse_duration(text).unwrap()
}

impl Stage {
    fn host(&self, name: &str) -> Rc<Host> {
        self.world.host(name[1..].parse().unwrap())
    }

    async fn perform(self: Rc<Self>, words: Vec<&'static str>) -> String {
        let world = &self.world;
        match words[..] {
            ["&", ..] => {
                let ((answer, answered), command) =
                    (oneshot::channel(), self.clone().perform(words[1..].into()));
                world.spawn(command.map(|it| drop(answer.send(it))).boxed_local());
                self.begun.borrow_mut().push(answered);
            }
            ["wait"] => {
                let mut answers: Vec<_> =
                    join_all(self.begun.take()).await.into_iter().flatten().collect();
                answers.sort();
                answers.dedup();
                return answers.join(", ");
            }
            ["within", limit, ..] => {
                let command = self.clone().perform(words[2..].into()).boxed_local();
                return world
                    .clock
                    .within(duration(limit), command)
                    .await
                    .unwrap_or("no answer".into());
            }
            ["sleep", time] => world.clock.sleep(duration(time)).await,
            ["await-removal"] => {
                let mut removals = world.ledger().unwrap().lock().removals.subscribe();
                removals.changed().await.unwrap();
            }
            ["hosts", count, ..] => self.add_hosts(count.parse().unwrap(), &words[2..]),
            ["crowd"] => gather_crowd(world, 200),
            ["check-archive"] => archive::check(world).await,
            ["recover"] => world.recover().await,
            ["heal"] => world.mend(),
            ["heal-network"] => world.mend_network(),
            ["watched"] => return self.held.next_watched().await.into(),
            ["voters"] => {
                return world.members().iter().filter(|it| !it.is_learner).count().to_string();
            }
            ["clusters"] => return world.foundings().to_string(),
            ["snapshots", name] => {
                return self.host(name).endpoint().unwrap().seen.snapshots().to_string();
            }
            ["cut", from, to] => world.cut(self.host(from).address, self.host(to).address),
            ["elect", name] => self.elect(&self.host(name)).await,
            ["status", name] => return self.status(&self.host(name)).await,
            [verb, name, ..] if self.handle_host(verb, name, &words[2..]) => {}
            [verb, name, ..] => {
                let Some(endpoint) = self.host(name).ready_within(world, PATIENCE).await else {
                    return "does not serve".into();
                };
                return self.call(&endpoint, verb, &words[2..]).await;
            }
            _ => panic!("{words:?} is no command"),
        }
        "ok".into()
    }

    /// They list each other, unless an option says otherwise.
    fn add_hosts(&self, count: usize, options: &[&str]) {
        let hosts: Vec<_> = (0..count).map(|_| self.world.add_host(default_config())).collect();
        for host in &hosts {
            host.list(InitialState::New, hosts.iter().map(|it| it.address));
            self.configure(host, options);
        }
    }

    fn configure(&self, host: &Host, options: &[&str]) {
        for option in options {
            let state = host.config.borrow().cluster.state;
            match option.split_once('=').unwrap_or((option, "")) {
                ("auto", _) => host.config.borrow_mut().cluster.state = InitialState::Auto,
                ("existing", _) => host.list(InitialState::Existing, []),
                ("list", names) => {
                    host.list(state, names.split(',').map(|it| self.host(it).address))
                }
                ("name", name) => host.take_name_of(&self.host(name)),
                ("token", token) => host.config.borrow_mut().cluster.token = token.into(),
                ("twins", _) => storm::make_twins(&self.world),
                ("stranger", _) => host.is_stranger.set(true),
                ("force-new", on) => host.config.borrow_mut().cluster.force_new = on != "false",
                ("pre-vote", on) => host.config.borrow_mut().raft.pre_vote = on != "false",
                ("strict", on) => {
                    host.config.borrow_mut().cluster.strict_reconfig_check = on != "false"
                }
                ("check", every) => {
                    host.config.borrow_mut().checks.compact_hash = Some(duration(every))
                }
                ("catch-up", entries) => {
                    host.config.borrow_mut().raft.snapshot_catchup_entries =
                        entries.parse().unwrap()
                }
                ("memory", bytes) => {
                    host.config.borrow_mut().raft.applied_entry_bytes = bytes.parse().unwrap()
                }
                ("quota", bytes) => {
                    host.config.borrow_mut().storage.quota_bytes = bytes.parse().unwrap()
                }
                _ => panic!("{option} is no option"),
            }
        }
    }

    /// False if `verb` is a call.
    fn handle_host(&self, verb: &str, name: &'static str, rest: &[&str]) -> bool {
        let world = &self.world;
        let hosts = if name == "all" { world.hosts() } else { vec![self.host(name)] };
        for host in hosts {
            match (verb, rest) {
                ("start", options) => {
                    self.configure(&host, options);
                    host.may_fail.set(true);
                    if host.is_stranger.get() { host.start(world) } else { world.revive(&host) }
                }
                ("stop", []) => host.send_stop_signal(),
                ("kill", []) => host.kill(world),
                ("cut-power", []) => host.cut_power(world),
                ("fill-disk", []) => host.set_disk_fault(Some(Fault::DiskFull)),
                ("back-up", []) => archive::make_eager_writer(&host),
                ("damage-value", []) => storm::damage_value(world, &host),
                ("wipe", []) => {
                    host.allow_loss(world);
                    world.wipe(&host);
                }
                ("copy", []) => {
                    _ = self.copies.borrow_mut().insert(name, host.volume.borrow().copy())
                }
                ("roll-back", []) => {
                    host.allow_loss(world);
                    host.volume.replace(self.copies.borrow()[name].copy());
                }
                ("isolate", []) => world.isolate(host.address),
                ("pause", []) => world.hinder(&host, &Lane::ALL, FOR_GOOD),
                ("stall", [lane]) => {
                    let lane = Lane::ALL
                        .into_iter()
                        .find(|it| format!("{it:?}").eq_ignore_ascii_case(lane));
                    world.hinder(&host, &[lane.unwrap()], FOR_GOOD);
                }
                ("wake", []) => world.hinder(&host, &Lane::ALL, Duration::ZERO),
                _ => return false,
            }
        }
        true
    }

    async fn elect(&self, host: &Host) {
        let target = host.ready_within(&self.world, PATIENCE).await.expect("it does not serve");
        let leads = || self.world.leader().is_some_and(|it| it.address == host.address);
        for _ in 0..20 {
            if let Some(leader) = self.world.leader().and_then(|it| it.endpoint()) {
                let _repeated = operator::move_leader(&leader, target.seen.id).await;
            }
            // The others hear of it meanwhile.
            self.world.clock.sleep(Duration::from_millis(300)).await;
            if leads() {
                return;
            }
        }
        panic!("m{} was never elected", host.address);
    }

    async fn status(&self, host: &Host) -> String {
        let status = || match &*host.last_exit.borrow() {
            Some(Ok(Ending::Stopped)) => Some("stopped".into()),
            Some(Err(cause)) => Some(format!("failed: {cause}")),
            _ => host.ready_endpoint().map(|_| "serves".into()),
        };
        self.world.until(PATIENCE, status).await.unwrap_or("waits".into())
    }
}
