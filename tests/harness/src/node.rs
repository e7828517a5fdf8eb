//! One member or proxy: its addresses, flags and data, which outlast any one process.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Client, Http, Process, Target, TlsFiles, command, free_port};

/// What a server logs once it serves.
pub const READY: &str = "ready to serve client requests";

/// The public fields may change between runs.
pub struct Node {
    pub program: PathBuf,
    pub name: String,
    pub client_url: String,
    pub peer_url: String,
    pub data_dir: PathBuf,
    /// They override the flags made from the fields above.
    pub flags: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The files that `client` and `http` connect with.
    pub client_tls: Option<TlsFiles>,
    runs: Vec<Process>,
    dir: TempDir,
}

impl Node {
    /// A node that is not running yet. As it is, it starts a cluster of its own.
    pub fn new(program: impl Into<PathBuf>, name: &str) -> Self {
        let dir = TempDir::with_prefix("quorate-test-").unwrap();
        Self {
            program: program.into(),
            name: name.into(),
            client_url: format!("http://127.0.0.1:{}", free_port()),
            peer_url: format!("http://127.0.0.1:{}", free_port()),
            data_dir: dir.path().join("data"),
            flags: Vec::new(),
            env: Vec::new(),
            client_tls: None,
            runs: Vec::new(),
            dir,
        }
    }

    /// A running cluster of one.
    pub async fn single(program: impl Into<PathBuf>, flags: &[&str]) -> Self {
        let mut node = Self::new(program, "solo");
        node.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        node.start().await;
        node
    }

    /// Sets `--name=value`, in place of any earlier value.
    pub fn set_flag(&mut self, name: &str, value: impl ToString) {
        let prefix = format!("{name}=");
        self.flags.retain(|flag| !flag.starts_with(&prefix));
        self.flags.push(prefix + &value.to_string());
    }

    /// Serves clients over mutual TLS; `client` and `http` then present `client`.
    pub fn secure_clients(&mut self, server: &TlsFiles, client: &TlsFiles) {
        self.client_url = self.client_url.replace("http:", "https:");
        self.flags.extend(server.server_flags(""));
        self.client_tls = Some(client.clone());
    }

    pub fn secure_peers(&mut self, files: &TlsFiles) {
        self.peer_url = self.peer_url.replace("http:", "https:");
        self.flags.extend(files.server_flags("peer-"));
    }

    /// The process's working directory: a place for a test's files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn command(&self) -> Command {
        let mut command = command(&self.program);
        command.current_dir(self.dir()).envs(self.env.iter().cloned());
        let basics = [
            format!("--name={}", self.name),
            format!("--data-dir={}", self.data_dir.display()),
            format!("--listen-client-urls={}", self.client_url),
            format!("--advertise-client-urls={}", self.client_url),
            format!("--listen-peer-urls={}", self.peer_url),
            format!("--initial-advertise-peer-urls={}", self.peer_url),
        ];
        // A repeated list would add to the earlier one.
        let is_overridden = |basic: &String| {
            self.flags.iter().any(|flag| flag.split('=').next() == basic.split('=').next())
        };
        command.args(basics.iter().filter(|basic| !is_overridden(basic)));
        let names_a_cluster = |flag: &String| {
            flag.starts_with("--initial-cluster=") || flag.starts_with("--discovery")
        };
        if !self.flags.iter().any(names_a_cluster) {
            command.arg(format!("--initial-cluster={}={}", self.name, self.peer_url));
        }
        command.args(&self.flags);
        command
    }

    /// Starts a process without waiting for it, as members that need each other must.
    pub fn spawn(&mut self) -> &mut Process {
        assert!(!self.is_running(), "{} is already running", self.name);
        self.runs.push(Process::spawn(&mut self.command()));
        self.process()
    }

    pub async fn wait_until_ready(&mut self) {
        self.wait_for_log(READY).await;
    }

    /// Starts or restarts it, and waits until it serves. That takes a quorum.
    pub async fn start(&mut self) {
        self.spawn();
        self.wait_until_ready().await;
    }

    /// The latest run.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the node was never started")
    }

    pub fn pid(&self) -> u32 {
        self.runs.last().expect("the node was never started").pid()
    }

    pub fn is_running(&mut self) -> bool {
        self.runs.last_mut().is_some_and(|run| run.exit_status().is_none())
    }

    /// kill -9.
    pub fn kill(&mut self) {
        self.process().kill();
    }

    /// Kills it, and deletes its data directory.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(&self.data_dir).unwrap();
    }

    /// SIGTERM, and waits for the exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.process().signal(Signal::TERM);
        self.wait_for_exit().await
    }

    /// SIGSTOP.
    pub fn pause(&mut self) {
        self.process().signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.process().signal(Signal::CONT);
    }

    /// kill -9, then `start`.
    pub async fn restart(&mut self) {
        self.kill();
        self.start().await;
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        self.process().wait_for_exit().await
    }

    /// The output of the latest run.
    pub fn log(&self) -> String {
        self.runs.last().map(Process::log).unwrap_or_default()
    }

    pub async fn wait_for_log(&mut self, text: &str) -> String {
        self.process().wait_for_log(text).await
    }

    pub fn target(&self) -> Target {
        Target::new(&self.client_url, self.client_tls.clone())
    }

    /// A client on a new connection.
    pub fn client(&self) -> Client {
        Client::new(self.target())
    }

    pub fn http(&self) -> Http {
        Http::new(self.target())
    }

    /// The running member's ID.
    pub async fn id(&self) -> u64 {
        self.client().member_id().await
    }
}
