//! `quorate backup verify`.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{ARCHIVE, Session, Workshop, report, run_with_stack, spans};
use crate::backup::read::Verdict;
use crate::cli::no_operands;
use crate::config::{Arguments, Command, Environment};
use crate::logging::escape_controls;
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "backup verify",
    operands: "",
    summary: "Read every object of an archive, replay them, and compare the hashes that the members \
        recorded. It shows what can be restored, and exits with 1 if an object is damaged or missing.",
    examples: &[(
        "An encrypted archive",
        "quorate backup verify --backup-url s3://backups/prod --backup-identity backup.key",
    )],
    groups: &[ARCHIVE],
};

pub(in crate::cli) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    Session::read_url(&mut arguments.values, environment)?;
    let values = &arguments.values;
    let verdicts = run_with_stack(async || {
        let (session, mut verdicts) = (Session::open(values).await?, Vec::new());
        for timeline in &session.catalog.0 {
            verdicts.push(session.reader.verify(timeline, &Workshop::new()?.dir).await?);
        }
        Ok(verdicts)
    })?;
    let can_restore = verdicts.iter().any(|it| !it.sound.spans().is_empty());
    let faults: usize = verdicts.iter().map(|it| it.faults.len()).sum();
    let conclusion = match (can_restore, faults) {
        (false, _) => "Nothing can be restored from this archive.".into(),
        (true, 0) => "The archive is sound.".into(),
        (true, _) => {
            format!("Faults: {faults}. Restore still works for the spans shown as restorable.")
        }
    };
    let is_sound = can_restore && faults == 0;
    let json =
        json!({ "ok": is_sound, "timelines": verdicts.iter().map(to_json).collect::<Value>() });
    let texts: Vec<_> = verdicts.iter().map(to_text).chain([conclusion + "\n"]).collect();
    report(values, json, &texts.join("\n"))?;
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn to_json(verdict: &Verdict) -> Value {
    let mut json = spans::to_json(&verdict.sound);
    json["faults"] = verdict.faults.clone().into();
    json["hashesCompared"] = verdict.hashes_compared.into();
    json
}

fn to_text(Verdict { sound, faults, hashes_compared }: &Verdict) -> String {
    let faults = faults.iter().map(|fault| format!("FAULT: {}\n", escape_controls(fault)));
    format!(
        "{}Hashes compared: {hashes_compared}\n{}",
        spans::to_text(sound),
        faults.collect::<String>()
    )
}
