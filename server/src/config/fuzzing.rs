//! The reader of `--config-file`.

use super::{build, file};

/// The input is the file. It gives a configuration, or a refusal in words.
pub fn config_file(input: &[u8]) {
    let config = file::parse(input, "etcd.yml").and_then(|mut values| build::config(&mut values));
    if let Err(refusal) = config {
        assert!(!refusal.to_string().is_empty());
    }
}
