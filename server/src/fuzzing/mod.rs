//! What the programs in `fuzz/` call. Each check takes any bytes, and panics only at a bug.

mod snapshot;
mod wal;

pub use crate::api::fuzzing::authority;
pub use crate::config::fuzzing::config_file;
pub use crate::net::fuzzing::{certificate, client_hello, grpc_frames, url};
pub use crate::peer::fuzzing::peer_stream;
pub use crate::v2::fuzzing::v2_request;
pub use snapshot::{bbolt_file, state_rows};
pub use wal::{wal_damage, wal_records};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};
    use std::{fs, panic};

    use super::*;

    type Check = fn(&[u8]);

    const TARGETS: [(&str, Check); 12] = [
        ("authority", authority),
        ("bbolt_file", bbolt_file),
        ("certificate", certificate),
        ("client_hello", client_hello),
        ("config_file", config_file),
        ("grpc_frames", grpc_frames),
        ("peer_stream", peer_stream),
        ("state_rows", state_rows),
        ("url", url),
        ("v2_request", v2_request),
        ("wal_damage", wal_damage),
        ("wal_records", wal_records),
    ];

    fn files_in(dir: &str) -> Vec<PathBuf> {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz").join(dir);
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[test]
    fn every_seed_and_past_finding_passes_its_check() {
        for (target, check) in TARGETS {
            for path in files_in(&format!("seeds/{target}")) {
                let input = fs::read(&path).unwrap();
                assert!(panic::catch_unwind(|| check(&input)).is_ok(), "{}", path.display());
            }
        }
    }

    #[test]
    fn every_target_has_a_program_and_is_replayed() {
        for dir in ["fuzz_targets", "seeds"] {
            let files = files_in(dir);
            let names = files.iter().filter_map(|path| path.file_stem()?.to_str());
            assert_eq!(BTreeSet::from_iter(names), TARGETS.map(|it| it.0).into(), "in {dir}");
        }
    }
}
