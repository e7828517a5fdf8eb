//! The places that log lines go to.

use std::io::{self, IsTerminal, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use super::line::Severity;
use super::rotation::LogFile;
use super::settings::{LogOutput, LogRotation};

const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";

pub(super) enum Output {
    Stderr,
    Stdout,
    Journal(UnixDatagram),
    File(Box<LogFile>),
}

impl Output {
    pub(super) fn open(output: &LogOutput, rotation: Option<&LogRotation>) -> io::Result<Self> {
        match output {
            LogOutput::Stderr => Ok(Self::Stderr),
            LogOutput::Stdout => Ok(Self::Stdout),
            LogOutput::Journal => Self::journal(Path::new(JOURNAL_SOCKET)),
            LogOutput::File(path) => Ok(Self::File(LogFile::open(path, rotation.cloned())?.into())),
        }
    }

    pub(super) fn journal(socket: &Path) -> io::Result<Self> {
        let sender = UnixDatagram::unbound()?;
        sender.connect(socket)?;
        Ok(Self::Journal(sender))
    }

    pub(super) fn is_terminal(&self) -> bool {
        match self {
            Self::Stderr => io::stderr().is_terminal(),
            Self::Stdout => io::stdout().is_terminal(),
            Self::Journal(_) | Self::File(_) => false,
        }
    }

    /// A closed or full output loses the line: serving matters more than logging.
    pub(super) fn write(&mut self, severity: Severity, line: &str) {
        let _ = match self {
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
            Self::Stdout => io::stdout().write_all(line.as_bytes()),
            Self::File(file) => file.append(line.as_bytes()),
            Self::Journal(socket) => {
                let priority = syslog_priority(severity);
                let entry =
                    format!("PRIORITY={priority}\nSYSLOG_IDENTIFIER=quorate\nMESSAGE={line}");
                socket.send(entry.as_bytes()).map(drop).or_else(|_| {
                    // The journal restarted or is gone; under systemd, stderr leads to it too.
                    io::stderr().write_all(line.as_bytes())
                })
            }
        };
    }
}

fn syslog_priority(severity: Severity) -> u8 {
    match severity {
        Severity::Fatal => 2,
        Severity::Error => 3,
        Severity::Warn => 4,
        Severity::Info => 6,
        Severity::Debug => 7,
    }
}
