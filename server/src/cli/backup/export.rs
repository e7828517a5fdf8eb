//! `quorate backup export`.

use std::process::ExitCode;

use super::{ARCHIVE, Session, Workshop, report, run_with_stack, spans, target};
use crate::backup::read::Checks;
use crate::cli::snapshot::output::{Output, is_stdout};
use crate::cli::sole_path;
use crate::cli::temporary::Temporary;
use crate::config::{Arguments, Command, Environment};
use crate::disk::snapshot;
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "backup export",
    operands: "<file or ->",
    summary: "Write the state at one point of an archive as a snapshot, which etcd and quorate can \
        restore. Without a point, it is the newest state.",
    examples: &[(
        "As it was an hour ago",
        "quorate backup export --backup-url s3://backups/prod --to-time \"1h ago\" then.db",
    )],
    groups: &[ARCHIVE, target::FLAGS],
};

pub(in crate::cli) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    Session::read_url(&mut arguments.values, environment)?;
    let (path, values) = (sole_path(&arguments, &COMMAND)?, &arguments.values);
    let target = target::read(values)?;
    let (timeline, place, keys) = run_with_stack(async || {
        let output = Output::open(path)?;
        let _partial = output.partial_file().map(|it| Temporary::new(it.into())).transpose()?;
        let (session, workshop) = (Session::open(values).await?, Workshop::new()?);
        let point = session.locate(|_| true, target).await?;
        let rebuilt = session.rebuild(point, &workshop.dir, Checks::Last).await?;
        let (view, bar) = (rebuilt.state.view(), &session.bar);
        bar.set_length(snapshot::size(view));
        bar.reset();
        bar.set_message("writing");
        output.write_all_with(|out| snapshot::write_backup(view, bar.wrap_write(out)))?;
        Ok((point.0.id, rebuilt.place, view.key_count()))
    })?;
    if is_stdout(path) {
        return Ok(ExitCode::SUCCESS);
    }
    let mut json = spans::place_json(place);
    json["timeline"] = timeline.to_string().into();
    json["keys"] = keys.into();
    json["file"] = path.display().to_string().into();
    let (revision, time, path) = (place.revision, place.time, path.display());
    report(
        values,
        json,
        &format!("Exported revision {revision}, written at {time}, with {keys} keys to {path}\n"),
    )
}
