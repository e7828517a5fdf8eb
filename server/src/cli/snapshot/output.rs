//! Where `snapshot save` and `backup export` write.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;

use tokio::io::AsyncWriteExt;

use crate::disk::files::PendingFile;
use crate::disk::{OnPath, os};
use crate::net::BoxError;

pub(in crate::cli) enum Output<'a> {
    File(PendingFile, &'a Path),
    /// Written on another thread, so that a reader who stalls holds up no timeout or signal.
    Stdout(tokio::io::BufWriter<tokio::fs::File>),
}

impl<'a> Output<'a> {
    pub(in crate::cli) fn open(path: &'a Path) -> Result<Self, BoxError> {
        if is_stdout(path) {
            if io::stdout().is_terminal() {
                return Err("standard output is a terminal; redirect it, or name a file".into());
            }
            let stdout = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
            return Ok(Self::Stdout(tokio::io::BufWriter::with_capacity(256 << 10, stdout.into())));
        }
        if path.is_dir() {
            return Err(format!("{} is a directory; name the file to write", path.display()).into());
        }
        // The rename would replace it. Through `/proc`, as `/dev/stdout` leads, it may seem a file.
        let is_descriptor = path.read_link().is_ok_and(|target| target.starts_with("/proc"));
        if is_descriptor || (path.exists() && !path.is_file()) {
            let path = path.display();
            return Err(format!(
                "{path} is not a regular file; give - to write to standard output"
            )
            .into());
        }
        let partial = path.with_added_extension(format!("{}.part", std::process::id()));
        Ok(Self::File(PendingFile::create(&os::volume(), partial)?, path))
    }

    pub(in crate::cli) async fn write(&mut self, bytes: &[u8]) -> Result<(), BoxError> {
        match self {
            Self::File(file, _) => Ok(file.write_all(bytes).on("write", file.path())?),
            Self::Stdout(stdout) => stdout.write_all(bytes).await.map_err(cannot_write),
        }
    }

    pub(in crate::cli) fn partial_file(&self) -> Option<&Path> {
        if let Self::File(file, _) = self { Some(file.path()) } else { None }
    }

    /// In place of `write` and `finish`, for a caller that may block.
    pub(in crate::cli) fn write_all_with(
        self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), BoxError> {
        let Self::File(mut file, path) = self else {
            let mut stdout = io::BufWriter::with_capacity(256 << 10, io::stdout().lock());
            return write(&mut stdout).and_then(|()| stdout.flush()).map_err(cannot_write);
        };
        write(&mut file).on("write", file.path())?;
        Ok(file.finish(path)?)
    }

    pub(in crate::cli) async fn finish(self) -> Result<(), BoxError> {
        match self {
            Self::File(file, path) => Ok(file.finish(path)?),
            Self::Stdout(mut stdout) => stdout.flush().await.map_err(cannot_write),
        }
    }
}

pub(in crate::cli) fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn cannot_write(error: io::Error) -> BoxError {
    format!("cannot write to standard output: {error}").into()
}
