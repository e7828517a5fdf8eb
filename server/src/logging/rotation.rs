//! A log file that is set aside when full, under the names that etcd gives its old logs.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use flate2::write::GzEncoder;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::settings::LogRotation;
use crate::log_limiter::LogLimiter;

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

pub(crate) struct LogFile {
    path: PathBuf,
    file: File,
    bytes: u64,
    rotation: Option<LogRotation>,
    last_rotated: Timestamp,
    /// Compresses and deletes old files while logging goes on.
    tidying: Option<JoinHandle<()>>,
    /// Half a line ends the file, as after a crash.
    is_torn: bool,
    warnings: LogLimiter,
}

impl LogFile {
    pub(crate) fn open(path: &Path, rotation: Option<LogRotation>) -> io::Result<Self> {
        if rotation.is_some() {
            fs::create_dir_all(directory(path))?;
        }
        Self::around(open_to_append(path)?, path, rotation)
    }

    /// For a path that may name a pipe without a reader, or a standard output that is a socket.
    pub(crate) fn open_at_once(path: &Path, rotation: LogRotation) -> io::Result<Self> {
        let file = match path.to_str() {
            Some("/dev/stdout") => io::stdout().as_fd().try_clone_to_owned()?.into(),
            Some("/dev/stderr") => io::stderr().as_fd().try_clone_to_owned()?.into(),
            // Opened only for writing, it would wait for a reader.
            _ if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) => {
                OpenOptions::new().read(true).append(true).open(path)?
            }
            _ => return Self::open(path, Some(rotation)),
        };
        Self::around(file, path, None)
    }

    fn around(file: File, path: &Path, rotation: Option<LogRotation>) -> io::Result<Self> {
        let bytes = file.metadata()?.len();
        // A device or a pipe, such as /dev/stderr, must never be renamed.
        let rotation =
            rotation.filter(|_| path.symlink_metadata().is_ok_and(|meta| meta.is_file()));
        let last_rotated = Timestamp::UNIX_EPOCH;
        let is_torn = bytes > 0 && last_byte(path, bytes).is_ok_and(|byte| byte != b'\n');
        let (path, tidying, warnings) = (path.into(), None, LogLimiter::default());
        Ok(Self { path, file, bytes, rotation, last_rotated, tidying, is_torn, warnings })
    }

    /// How much it and its old files hold before lines are deleted. `None` if size deletes none.
    pub(crate) fn capacity_bytes(&self) -> Option<f64> {
        let rotation = self.rotation.as_ref()?;
        Some(rotation.max_bytes as f64 * (rotation.max_backups? as f64 + 1.0))
    }

    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let rotated = self.make_room(line.len());
        self.file.write_all(line)?;
        self.bytes += line.len() as u64;
        rotated
    }

    /// For a log whose lines are counted: after an error, none of `lines` is in the file. They
    /// also go to the file that has the path now, though another program moved or deleted ours.
    pub(crate) fn append_whole(&mut self, lines: &[u8]) -> io::Result<()> {
        let own = self.file.metadata()?;
        let is_ours = |named: fs::Metadata| (named.dev(), named.ino()) == (own.dev(), own.ino());
        self.bytes = own.len();
        if own.is_file() && !self.path.metadata().is_ok_and(is_ours) {
            self.finish_tidying();
            *self = Self::open(&self.path, self.rotation.clone())?;
        }
        // A file that is too large is better than lines that are lost.
        if let Err(error) = self.make_room(lines.len())
            && self.warnings.admit(()).is_some()
        {
            tracing::warn!(path = %self.path.display(), %error, "cannot set a full log file aside");
        }
        let new_line: &[u8] = if self.is_torn && self.bytes > 0 { b"\n" } else { b"" };
        let written = self.file.write_all(new_line).and_then(|()| self.file.write_all(lines));
        match &written {
            Ok(()) => self.is_torn = false,
            Err(_) => self.is_torn |= self.file.set_len(self.bytes).is_err(),
        }
        written
    }

    fn make_room(&mut self, len: usize) -> io::Result<()> {
        let would_overflow = |rotation: &&LogRotation| {
            self.bytes > 0 && self.bytes + len as u64 > rotation.max_bytes
        };
        let full = self.rotation.as_ref().filter(would_overflow).cloned();
        full.map_or(Ok(()), |rotation| self.rotate(rotation))
    }

    fn rotate(&mut self, rotation: LogRotation) -> io::Result<()> {
        self.finish_tidying();
        // Names have a resolution of a millisecond, and must differ.
        let now = Timestamp::now().max(self.last_rotated + SignedDuration::from_millis(1));
        self.last_rotated = now;
        let (prefix, suffix) = backup_name_parts(&self.path);
        let backup = self.path.with_file_name(format!("{prefix}{}{suffix}", now.strftime(STAMP)));
        match fs::rename(&self.path, backup) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        self.file = open_to_append(&self.path)?;
        self.bytes = 0;
        let path = self.path.clone();
        let tidy = move || {
            if let Err(error) = tidy(&path, &rotation, now) {
                tracing::warn!(path = %path.display(), %error, "cannot tidy old log files");
            }
        };
        self.tidying = Some(std::thread::Builder::new().name("log-tidy".into()).spawn(tidy)?);
        Ok(())
    }

    pub(super) fn finish_tidying(&mut self) {
        if let Some(thread) = self.tidying.take() {
            let _ = thread.join();
        }
    }
}

fn open_to_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o640).open(path)
}

fn last_byte(path: &Path, len: u64) -> io::Result<u8> {
    let mut byte = [0];
    File::open(path)?.read_exact_at(&mut byte, len - 1).map(|()| byte[0])
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What stands before and after the time: `etcd.log` is set aside as `etcd-<time>.log`.
fn backup_name_parts(path: &Path) -> (String, String) {
    let stem = path.file_stem().unwrap_or_default().display();
    let extension = path.extension().map(|extension| format!(".{}", extension.display()));
    (format!("{stem}-"), extension.unwrap_or_default())
}

/// The files that the log at `path` has been set aside as, oldest first.
pub(crate) fn old_files(path: &Path) -> io::Result<Vec<(Timestamp, PathBuf)>> {
    let (prefix, suffix) = backup_name_parts(path);
    let rotated_at = |name: &str| {
        let stamp = name.strip_prefix(&prefix)?;
        let stamp = stamp.strip_suffix(".gz").unwrap_or(stamp).strip_suffix(&suffix)?;
        Offset::UTC.to_timestamp(DateTime::strptime(STAMP, stamp).ok()?).ok()
    };
    let mut backups = Vec::new();
    for entry in fs::read_dir(directory(path))? {
        let entry = entry?;
        if let Some(time) = entry.file_name().to_str().and_then(rotated_at) {
            backups.push((time, entry.path()));
        }
    }
    backups.sort();
    Ok(backups)
}

fn tidy(path: &Path, rotation: &LogRotation, now: Timestamp) -> io::Result<()> {
    for (newer, (time, backup)) in old_files(path)?.iter().rev().enumerate() {
        let age = Duration::try_from(now.duration_since(*time)).unwrap_or_default();
        if rotation.max_backups.is_some_and(|most| newer >= most)
            || rotation.max_age.is_some_and(|most| most < age)
        {
            fs::remove_file(backup)?;
        } else if rotation.compress && backup.extension().is_none_or(|extension| extension != "gz")
        {
            compress(backup)?;
        }
    }
    Ok(())
}

fn compress(path: &Path) -> io::Result<()> {
    let target = open_to_append(&path.with_added_extension("gz"))?;
    target.set_len(0)?;
    let mut encoder = GzEncoder::new(target, flate2::Compression::default());
    io::copy(&mut File::open(path)?, &mut encoder)?;
    encoder.finish()?.sync_all()?;
    fs::remove_file(path)
}
