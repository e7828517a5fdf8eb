//! The memory that a member needs, and the memory that this process may have.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use procfs_core::process::MountInfo;
use procfs_core::{FromRead, ProcessCGroups};

/// For buffers, queues and threads.
const BASE_BYTES: u64 = 128 << 20;
/// A revision's place in the index, without its key.
const REVISION_BYTES: u64 = 200;
/// For when the keys cannot be seen. Most of Kubernetes' are shorter.
pub(crate) const ASSUMED_KEY_BYTES: u64 = 100;

#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub cache_bytes: u64,
    pub revisions: u64,
    /// Of one key, on average.
    pub key_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Available {
    pub bytes: u64,
    /// The file that sets the limit, if that is lower than the machine's memory.
    pub cgroup: Option<PathBuf>,
}

impl Need {
    pub(crate) fn bytes(self) -> u64 {
        let index = self.revisions.saturating_mul(REVISION_BYTES + self.key_bytes);
        self.cache_bytes.saturating_add(BASE_BYTES).saturating_add(index)
    }

    /// How many more revisions fit.
    pub(crate) fn room_in(self, available: &Available) -> u64 {
        available.bytes.saturating_sub(self.bytes()) / (REVISION_BYTES + self.key_bytes)
    }

    /// The cause and the fix, if it does not fit.
    pub(crate) fn shortage(self, available: &Available) -> Option<String> {
        let compact = if self.revisions > 0 { ", compact the history," } else { "" };
        let grow = match &available.cgroup {
            Some(file) => format!("raise the limit in {}", file.display()),
            None => "use a larger machine".into(),
        };
        (self.bytes() > available.bytes)
            .then(|| format!("{self}, but {available}; lower --cache-bytes{compact} or {grow}"))
    }
}

impl Display for Need {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a member with a cache of {}", DecimalBytes(self.cache_bytes))?;
        if self.revisions > 0 {
            write!(out, " and {} revisions", self.revisions)?;
        }
        write!(out, " needs up to {} of memory", DecimalBytes(self.bytes()))
    }
}

impl Available {
    /// The least of the machine's memory and the limits of this process's cgroups, without swap.
    /// `None` where `/proc` does not say.
    pub(crate) fn here() -> Option<Self> {
        Self::under(Path::new("/"))
    }

    fn under(root: &Path) -> Option<Self> {
        let machine = machine_bytes(root).map(|bytes| Self { bytes, cgroup: None });
        let limits = limit_files(root).into_iter().flatten().filter_map(|file| {
            // Without a limit, v2 says "max" and v1 a number above any machine's.
            let bytes = fs::read_to_string(&file).ok()?.trim().parse().ok()?;
            Some(Self { bytes, cgroup: Some(file) })
        });
        machine.into_iter().chain(limits).min_by_key(|available| available.bytes)
    }
}

impl Display for Available {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = if self.cgroup.is_some() { "the cgroup allows" } else { "the machine has" };
        write!(out, "{source} {}", DecimalBytes(self.bytes))
    }
}

fn machine_bytes(root: &Path) -> Option<u64> {
    let info = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let kibibytes = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

/// Those of this process's cgroup and of each visible one above it, in v2 and in v1.
fn limit_files(root: &Path) -> Option<Vec<PathBuf>> {
    let groups = ProcessCGroups::from_file(root.join("proc/self/cgroup")).ok()?.0;
    let v2 = groups.iter().find(|group| group.hierarchy == 0);
    let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
    let mounts = fs::read(root.join("proc/self/mountinfo")).ok()?;
    let mut files = Vec::new();
    for mount in String::from_utf8_lossy(&mounts).lines().flat_map(MountInfo::from_line) {
        let (group, name) = match &*mount.fs_type {
            "cgroup2" => (v2, "memory.max"),
            "cgroup" if mount.super_options.contains_key("memory") => (v1, "memory.limit_in_bytes"),
            _ => continue,
        };
        // A container may have only its own part of the hierarchy mounted.
        let below = group.and_then(|it| Path::new(&it.pathname).strip_prefix(&mount.root).ok());
        let top = root.join(mount.mount_point.strip_prefix("/").ok()?);
        let dirs = below.into_iter().flat_map(Path::ancestors);
        files.extend(dirs.map(|dir| top.join(dir).join(name)));
    }
    Some(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const V2: &str = "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";
    const V1: &str = "33 32 0:30 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      36 32 0:33 / /cg/memory rw - cgroup cgroup rw,memory\n\
                      42 32 0:39 / /cg/unified rw - cgroup2 cgroup2 rw";

    /// What a machine of 8 GiB with these files allows, and the file that says so.
    fn available(mounts: &str, groups: &str, limits: &[(&str, &str)]) -> (u64, Option<String>) {
        let root = tempfile::tempdir().unwrap();
        let proc = [
            ("proc/meminfo", "MemTotal:        8388608 kB\nMemFree:  1 kB"),
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", groups),
        ];
        for (path, text) in proc.iter().chain(limits) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let Available { bytes, cgroup } = Available::under(root.path()).unwrap();
        (bytes, cgroup.map(|file| file.strip_prefix(&root).unwrap().display().to_string()))
    }

    #[test]
    fn the_lowest_limit_on_the_path_counts() {
        let limits = [
            ("cg/pods/memory.max", "3000"),
            ("cg/pods/a/memory.max", "2000"),
            ("cg/pods/a/server/memory.max", "max"),
            ("cg/pods/b/memory.max", "1000"),
        ];
        let found = available(V2, "0::/pods/a/server", &limits);
        assert_eq!(found, (2000, Some("cg/pods/a/memory.max".into())));
    }

    #[test]
    fn v1_is_read_beside_a_v2_that_has_no_memory_controller() {
        let limit = "cg/memory/a/memory.limit_in_bytes";
        let groups = "4:memory:/a\n1:cpu:/b\n0::/";
        assert_eq!(available(V1, groups, &[(limit, "2000")]), (2000, Some(limit.into())));
        assert_eq!(available(V1, groups, &[(limit, "9223372036854771712")]), (8 * GIB, None));
    }

    #[test]
    fn a_container_finds_its_limit_at_the_top_of_its_mount() {
        let found = available(V2, "0::/", &[("cg/memory.max", "2000")]);
        assert_eq!(found.0, 2000);
        let part = "36 32 0:33 /docker/a /cg ro - cgroup cgroup rw,memory";
        let limits = [("cg/memory.limit_in_bytes", "2000")];
        assert_eq!(available(part, "4:memory:/docker/a", &limits).0, 2000);
        assert_eq!(available(part, "4:memory:/docker/b", &limits).0, 8 * GIB);
    }

    #[test]
    fn what_cannot_be_read_sets_no_limit() {
        assert_eq!(available("?", "?", &[]), (8 * GIB, None));
        assert_eq!(Available::under(tempfile::tempdir().unwrap().path()), None);
    }

    #[test]
    fn a_shortage_names_its_cause_and_the_fixes() {
        let need = Need { cache_bytes: 256 << 20, revisions: 1_000_000, key_bytes: 50 };
        assert_eq!(need.bytes(), (384 << 20) + 250_000_000);
        let mut available =
            Available { bytes: need.bytes(), cgroup: Some("/cg/memory.max".into()) };
        assert_eq!(need.shortage(&available), None);
        assert_eq!(Need { revisions: 0, ..need }.room_in(&available), 1_000_000);
        available.bytes = 500_000_000;
        assert_eq!(
            need.shortage(&available).unwrap(),
            "a member with a cache of 268.44 MB and 1000000 revisions needs up to 652.65 MB of \
             memory, but the cgroup allows 500.00 MB; lower --cache-bytes, compact the history, or \
             raise the limit in /cg/memory.max"
        );
        assert_eq!(Need { revisions: u64::MAX, ..need }.bytes(), u64::MAX);
    }
}
