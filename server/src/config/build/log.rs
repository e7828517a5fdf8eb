//! The level, format, outputs and rotation of the log.

use std::time::Duration;

use serde_json::{Map, Value};
use tracing::level_filters::LevelFilter;

use crate::config::error::{ConfigError, refuse};
use crate::config::groups::{LogConfig, LogFormat, LogOutput, LogRotation};
use crate::config::values::Values;

pub(super) fn log(values: &mut Values) -> Result<LogConfig, ConfigError> {
    let mut outputs: Vec<_> = values.list("log-outputs").iter().map(|name| output(name)).collect();
    outputs.dedup();
    let files = outputs.iter().filter(|output| matches!(output, LogOutput::File(_))).count();
    let rotation = values.bool("enable-log-rotation").then(|| rotation(values)).transpose()?;
    if rotation.is_some() && files != 1 {
        refuse!("{} needs exactly one file in --log-outputs", values.origin("enable-log-rotation"));
    }
    Ok(LogConfig {
        level: match values.text("log-level").as_str() {
            _ if values.bool("debug") => LevelFilter::DEBUG,
            // The levels above error leave only the reason for an exit, which is always logged.
            level => level.parse().unwrap_or(LevelFilter::OFF),
        },
        format: match values.text("log-format").as_str() {
            "json" => Some(LogFormat::Json),
            "console" => Some(LogFormat::Console),
            _ => None,
        },
        outputs,
        rotation,
    })
}

fn output(name: &str) -> LogOutput {
    match name {
        "default" | "stderr" => LogOutput::Stderr,
        "stdout" => LogOutput::Stdout,
        "systemd/journal" => LogOutput::Journal,
        path => LogOutput::File(path.strip_prefix("file://").unwrap_or(path).into()),
    }
}

fn rotation(values: &mut Values) -> Result<LogRotation, ConfigError> {
    let origin = values.origin("log-rotation-config-json");
    let json = values.optional_text("log-rotation-config-json").unwrap_or("{}".into());
    let fields: Map<String, Value> = match serde_json::from_str(&json) {
        Ok(fields) => fields,
        Err(error) => refuse!("{origin} is not a JSON object: {error}"),
    };
    let mut rotation =
        LogRotation { max_bytes: 100 << 20, max_age: None, max_backups: None, compress: false };
    for (key, value) in fields {
        let number = value.as_u64().and_then(|number| u32::try_from(number).ok()).map(u64::from);
        match (key.to_lowercase().as_str(), number, value.as_bool()) {
            ("maxsize" | "maxage" | "maxbackups", Some(0), _) | ("localtime", _, Some(false)) => {}
            ("maxsize", Some(mebibytes), _) => rotation.max_bytes = mebibytes << 20,
            ("maxage", Some(days), _) => rotation.max_age = Some(Duration::from_hours(24 * days)),
            ("maxbackups", Some(count), _) => rotation.max_backups = Some(count as usize),
            ("compress", _, Some(compress)) => rotation.compress = compress,
            ("localtime", _, Some(true)) => {
                values.warn(format!("{origin}: old logs are named in UTC"))
            }
            ("maxsize" | "maxage" | "maxbackups", ..) => {
                refuse!("{origin}: {key} must be a whole number")
            }
            ("compress" | "localtime", ..) => refuse!("{origin}: {key} must be true or false"),
            _ => values.warn(format!("{origin}: ignoring the unknown key {key:?}")),
        }
    }
    Ok(rotation)
}
