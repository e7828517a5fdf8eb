//! A child process whose output is captured and which cannot outlive the test.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use crate::{eventually, eventually_ok};

const LINES_SHOWN_ON_FAILURE: usize = 60;

/// A command that inherits none of the `ETCD_*` variables, which a server would take for flags.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // No name server is asked but a test's own.
    command.env(crate::RESOLV_CONF, "/dev/null");
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD"))
    {
        command.env_remove(name);
    }
    command
}

/// A running or finished child. Dropping it kills it; dropping it in a panic prints its log.
pub struct Process {
    description: String,
    child: Child,
    /// Kills the child once its standard input closes, as it does however this process dies.
    reaper: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::with_prefix("quorate-log-").unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let description = format!("{command:?}");
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {description}: {error}"));
        let reaper = Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; kill -9 {}", child.id())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { description, child, reaper, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for a log line that contains `text`, and returns it. Fails at once on an exit.
    pub async fn wait_for_log(&mut self, text: &str) -> String {
        eventually_ok(&format!("the log line {text:?}"), async || {
            let exit = self.exit_status();
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            if let (None, Some(exit)) = (&line, exit) {
                panic!("the process ended ({exit}) without logging {text:?}");
            }
            line.ok_or("not logged")
        })
        .await
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        self.dismiss_reaper();
        Some(status)
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the process to exit", async || self.exit_status().is_some()).await;
        self.exit_status().unwrap()
    }

    /// kill -9, and waits until it is gone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.dismiss_reaper();
        self.child.wait().unwrap();
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "the process has already ended");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        // On a busy machine its other threads run on for a while, until one has taken the signal.
        if signal == Signal::STOP {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap();
        }
    }

    /// The child's ID may be reused from now on.
    fn dismiss_reaper(&mut self) {
        self.reaper.kill().unwrap();
        self.reaper.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let exit = self.exit_status();
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..].join("\n");
            let state = exit.map_or("still running".into(), |status| status.to_string());
            eprintln!("--- {} ({state})\n{tail}", self.description);
        }
    }
}
