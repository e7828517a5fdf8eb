//! The flags of the audit log.

use crate::config::error::refuse;
use crate::config::{ConfigError, ProxyMode, Values};
use crate::insight::audit::AuditSettings;

pub(super) fn audit(
    values: &mut Values,
    proxy: ProxyMode,
) -> Result<Option<AuditSettings>, ConfigError> {
    let Some(path) = values.path("audit-log") else {
        let others = ["audit-prefix", "audit-reads", "audit-log-max-bytes", "audit-log-max-files"];
        if let Some(given) = others.into_iter().find(|name| !values.is_default(name)) {
            let origin = values.origin(given);
            values.warn(format!("{origin} has no effect: without --audit-log, nothing is audited"));
        }
        return Ok(None);
    };
    let origin = values.origin("audit-log");
    if proxy != ProxyMode::Off {
        values.warn(format!("{origin} has no effect on a proxy; give it to the members"));
        return Ok(None);
    }
    if let Some(stream) = ["stdout", "stderr"].into_iter().find(|name| path.as_os_str() == *name) {
        refuse!("{origin} takes a path; for {stream}, give /dev/{stream}");
    }
    Ok(Some(AuditSettings {
        path,
        prefixes: values.list("audit-prefix").into_iter().map(Into::into).collect(),
        with_reads: values.bool("audit-reads"),
        max_file_bytes: values.count("audit-log-max-bytes"),
        max_old_files: Some(values.count("audit-log-max-files") as usize).filter(|most| *most > 0),
    }))
}
