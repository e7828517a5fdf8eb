//! What is logged, how, and where.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct LogConfig {
    pub level: tracing::level_filters::LevelFilter,
    /// `None`: text on a terminal, JSON anywhere else.
    pub format: Option<LogFormat>,
    pub outputs: Vec<LogOutput>,
    /// Applies to the one file among the outputs.
    pub rotation: Option<LogRotation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Json,
    Console,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LogOutput {
    Stderr,
    Stdout,
    Journal,
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogRotation {
    pub max_bytes: u64,
    pub max_age: Option<Duration>,
    pub max_backups: Option<usize>,
    pub compress: bool,
}

impl std::fmt::Display for LogOutput {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Stderr => out.write_str("stderr"),
            Self::Stdout => out.write_str("stdout"),
            Self::Journal => out.write_str("systemd/journal"),
            Self::File(path) => path.display().fmt(out),
        }
    }
}
