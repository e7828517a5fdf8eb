//! The flags of continuous backup.

use std::time::Duration;

use crate::backup::store::Location;
use crate::backup::{Recipient, WriterSettings};
use crate::config::error::refuse;
use crate::config::{BackupConfig, ConfigError, ProxyMode, Values};

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(3600);

impl Values {
    /// `None` without `--backup-url`.
    pub(crate) fn backup_location(&self) -> Result<Option<Location>, ConfigError> {
        match self.optional_text("backup-url").map(|url| url.parse()).transpose() {
            Ok(location) => Ok(location),
            Err(reason) => refuse!("{}: {reason}", self.origin("backup-url")),
        }
    }
}

pub(super) fn backup(
    values: &mut Values,
    proxy: ProxyMode,
) -> Result<Option<BackupConfig>, ConfigError> {
    let (interval, retention) =
        (values.duration("backup-interval"), values.duration("backup-retention"));
    if !INTERVALS.contains(&interval) {
        refuse!("{} must be from 10ms to 1h", values.origin("backup-interval"));
    }
    if retention < Duration::from_secs(1) {
        let origin = values.origin("backup-retention");
        refuse!(
            "{origin} must be at least 1s; to keep everything, give a long time such as 36500d"
        );
    }
    let keys = values.list("backup-recipient");
    let recipients = keys.iter().map(|key| key.parse()).collect::<Result<Vec<Recipient>, _>>();
    let checked = recipients
        .map_err(String::from)
        .and_then(|all| Recipient::check_together(&all).map(|()| all));
    let recipients = match checked {
        Ok(recipients) => recipients,
        Err(reason) => refuse!("{}: {reason}", values.origin("backup-recipient")),
    };
    let Some(location) = values.backup_location()? else {
        let others = ["backup-interval", "backup-retention", "backup-recipient"];
        if let Some(given) = others.into_iter().find(|name| !values.is_default(name)) {
            let origin = values.origin(given);
            values.warn(format!(
                "{origin} has no effect: without --backup-url, nothing is backed up"
            ));
        }
        return Ok(None);
    };
    if proxy != ProxyMode::Off {
        let origin = values.origin("backup-url");
        values.warn(format!("{origin} has no effect on a proxy; give it to a member"));
        return Ok(None);
    }
    Ok(Some(BackupConfig {
        location,
        writer: WriterSettings::new(interval, retention, recipients),
    }))
}
