//! An archive that a command has opened and listed.

use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;

use crate::backup::read::{Catalog, Checks, Progress, Reader, Rebuilt, Stop, Target, Timeline};
use crate::backup::store::Purpose;
use crate::backup::{Archive, ArchiveError, Identities, TimelineId};
use crate::cli::temporary::Temporary;
use crate::cli::{display, remote, say};
use crate::config::{ConfigError, Environment, Values};
use crate::disk::{DataDir, DirSettings, DiskError};
use crate::net::{BoxError, Workers};
use crate::runtime::Runtime;

const URL_VARIABLE: &str = "ETCD_BACKUP_URL";

pub(in crate::cli) struct Session {
    pub url: String,
    pub reader: Reader,
    /// Only the timelines that `--timeline` allows.
    pub catalog: Catalog,
    /// Of all timelines.
    pub highest_revision: i64,
    pub bar: ProgressBar,
    _downloads: Workers,
}

impl Progress for ProgressBar {
    fn expect(&self, bytes: u64) {
        self.set_length(bytes);
        self.reset();
    }

    fn advance(&self, bytes: u64) {
        self.inc(bytes);
    }
}

impl Session {
    /// So that a member's environment serves its commands too.
    pub(in crate::cli) fn read_url(
        values: &mut Values,
        environment: &Environment,
    ) -> Result<(), ConfigError> {
        values.default_to_variable("backup-url", URL_VARIABLE, environment)
    }

    pub(in crate::cli) async fn open(values: &Values) -> Result<Self, BoxError> {
        let usage = || ConfigError::Usage("--backup-url must name the archive".into());
        let location = values.backup_location()?.ok_or_else(usage)?;
        let (identities, downloads) = (identities(values)?, Workers::start_one("downloads")?);
        let (archive, bar) =
            (Archive(location.open(Purpose::Read)?), display::progress("listing", 0));
        let runtime = Runtime::on(downloads.next().clone());
        let listed = archive.clone();
        let mut catalog =
            downloads.next().spawn(async move { Catalog::read(&listed).await }).await??;
        if catalog.0.is_empty() {
            return Err(format!(
                "{location} holds no archive; give the very URL that the members have in --backup-url"
            )
            .into());
        }
        let highest_revision = catalog.highest_revision();
        if let Some(wanted) = values.optional_text("timeline") {
            let all: Vec<_> = catalog.0.iter().map(|it| it.id.to_string()).collect();
            catalog.0.retain(|it| is_named(it.id, wanted.trim()));
            if catalog.0.is_empty() {
                return Err(format!(
                    "--timeline: the archive has no {wanted:?}, only {}",
                    all.join(", ")
                )
                .into());
            }
        }
        bar.set_message("reading");
        let (identities, progress) = (identities.into(), Arc::new(bar.clone()));
        let reader = Reader { runtime, archive, identities, progress };
        Ok(Self {
            url: location.to_string(),
            reader,
            catalog,
            highest_revision,
            bar,
            _downloads: downloads,
        })
    }

    pub(in crate::cli) async fn locate(
        &self,
        is_meant: impl Fn(&Timeline) -> bool,
        target: Target,
    ) -> Result<(&Timeline, Stop), ArchiveError> {
        let timeline = self.catalog.choose(is_meant, target)?;
        Ok((timeline, self.reader.locate(timeline, target).await?))
    }

    pub(in crate::cli) async fn rebuild(
        &self,
        (timeline, stop): (&Timeline, Stop),
        dir: &DataDir,
        checks: Checks,
    ) -> Result<Rebuilt, ArchiveError> {
        let rebuilt = self.reader.rebuild(timeline, stop, dir, checks).await?;
        for damage in &rebuilt.avoided {
            self.bar
                .suspend(|| say(&format!("Warning: {damage}; other objects were used instead")));
        }
        Ok(rebuilt)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn is_named(id: TimelineId, name: &str) -> bool {
    TimelineId::parse(name) == Some(id) || u64::from_str_radix(name, 16) == Ok(id.cluster)
}

fn identities(values: &Values) -> Result<Identities, String> {
    let mut identities = Identities::default();
    for path in values.list("backup-identity") {
        if path.to_ascii_uppercase().contains("AGE-SECRET-KEY") {
            return Err("--backup-identity takes the name of a file, not the key itself".into());
        }
        identities.add_file(Path::new(&path)).map_err(|cause| {
            format!("--backup-identity: cannot use {path}: {cause}. Give the file with the private key, just as age-keygen wrote it")
        })?;
    }
    Ok(identities)
}

/// A place under `TMPDIR` for the values of a state that becomes no member.
pub(in crate::cli) struct Workshop {
    pub dir: Arc<DataDir>,
    _temporary: Temporary,
}

impl Workshop {
    pub(in crate::cli) fn new() -> Result<Self, DiskError> {
        let temporary = Temporary::directory()?;
        let dir = DataDir::open(&DirSettings {
            data_dir: temporary.path().into(),
            ..Default::default()
        })?;
        Ok(Self { dir, _temporary: temporary })
    }
}

/// A replay needs a member's stack, for deeply nested txns.
pub(in crate::cli) fn run_with_stack<T: Send>(
    command: impl AsyncFnOnce() -> Result<T, BoxError> + Send,
) -> Result<T, BoxError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(quorate_proto::THREAD_STACK_BYTES);
        let running = thread.spawn_scoped(scope, || remote::block_on(command()))?;
        running.join().map_err(|_| "the command panicked")?
    })
}
