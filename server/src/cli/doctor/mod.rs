//! `quorate doctor`: tries out a configuration, and changes nothing.

mod audit;
mod backup;
mod certificates;
mod data_dir;
mod memory;
mod names;
mod peers;
mod ports;

use std::process::ExitCode;

use super::report::{Report, Section};
use crate::config::{
    self, Arguments, Command, Config, ConfigError, Environment, Notice, ProxyMode, SERVER,
};
use crate::member::check_token_options;
use crate::net::{BoxError, Resolver, Url};

pub(super) static COMMAND: Command = Command {
    name: "doctor",
    operands: "",
    summary: "Check a configuration against this host and its peers. It takes the server's flags, \
              variables or file, changes nothing, and exits with 1 if it finds a fault.",
    examples: &[("Before a start", "quorate doctor --config-file /etc/quorate/quorate.yml")],
    groups: SERVER.groups,
};

pub(super) fn run(arguments: Arguments, environment: &Environment) -> Result<ExitCode, BoxError> {
    let mut report = Report::default();
    let mut settings = report.section("settings");
    match config::load(arguments, environment) {
        Err(error @ ConfigError::Usage(_)) => return Err(error.into()),
        Err(error) => settings.fault(error),
        Ok((config, notices)) => {
            check_settings(&config, notices, settings);
            super::remote::block_on(examine(config, &mut report))?;
        }
    }
    super::print(&report.to_string())?;
    Ok(if report.has_faults() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_settings(config: &Config, notices: Vec<Notice>, mut section: Section) {
    for notice in notices {
        match notice {
            Notice::Info(text) => section.ok(text),
            Notice::Warning(text) => section.warning(text),
        }
    }
    match check_token_options(&config.auth) {
        Ok(_) => section.ok("they are valid"),
        Err(error) => section.fault(error),
    }
}

async fn examine(mut config: Config, report: &mut Report) -> Result<(), BoxError> {
    // Loading generates the certificates of auto-TLS, which must not land in the data directory.
    let mut scratch = Vec::new();
    for auto in
        [&mut config.client.tls.auto_tls, &mut config.peer.tls.auto_tls].into_iter().flatten()
    {
        auto.dir = scratch.push_mut(tempfile::tempdir()?).path().into();
    }
    let is_member = config.proxy.mode == ProxyMode::Off;
    if !is_member {
        config.peer.listen.clear();
        config.peer.advertise.clear();
    }
    let resolver = Resolver::system();
    names::check(&config, &resolver, report.section("names")).await;
    certificates::check(&config, &resolver, report.section("certificates"));
    let contents = data_dir::check(&config, report.section("data"));
    if is_member {
        memory::check(&config.storage, report.section("memory"));
    }
    if let Some(backup) = &config.backup {
        backup::check(backup, &config.storage.data_dir, report.section("backup")).await;
    }
    if let Some(audit) = &config.audit {
        audit::check(&audit.path, report.section("audit"));
    }
    ports::check(&config, contents.is_in_use, report.section("ports"));
    peers::check(&config, &resolver, &contents, report.section("peers")).await;
    Ok(())
}

/// The same place, for checks that are not about TLS.
fn without_tls(url: &Url) -> Url {
    let plain = url.is_tls().then(|| url.as_str().replacen("s:", ":", 1));
    plain.and_then(|text| text.parse().ok()).unwrap_or_else(|| url.clone())
}
