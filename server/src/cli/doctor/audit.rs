//! Whether the audit log can be written, and set aside when it is full.

use std::path::Path;

use rustix::fs::{Access, access};

use super::data_dir::check_writable;
use crate::cli::report::Section;

pub(super) fn check(path: &Path, mut section: Section<'_>) {
    let shown = path.display();
    let is_made_there = path.symlink_metadata().map_or(true, |file| file.is_file());
    let dir = path.ancestors().skip(1).find(|dir| dir.exists()).unwrap_or(Path::new("."));
    match (path.exists().then(|| access(path, Access::WRITE_OK)), check_writable(dir)) {
        _ if path.is_dir() => section.fault(format!("{shown} is a directory; name a file in it")),
        (Some(Err(error)), _) => {
            section
                .fault(format!("cannot write to {shown}: {error}; give it to the server's user"));
        }
        (_, Err(fault)) if is_made_there => section.fault(fault),
        _ => section.ok(format!("{shown} can be written")),
    }
}
