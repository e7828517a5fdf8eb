//! Which engine holds a checkpoint store.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Backend {
    #[default]
    Redb,
    Sled,
}

impl Backend {
    /// The size of value that the engine stores most cheaply.
    pub(super) fn block_bytes(self) -> usize {
        match self {
            // With its key and redb's header, a block then fills eight pages.
            Self::Redb => (32 << 10) - 128,
            // sled rewrites a whole node of values at a time, and gives a large one its own file.
            Self::Sled => 4 << 10,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Redb => "redb",
            Self::Sled => "sled",
        })
    }
}

impl FromStr for Backend {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = [Self::Redb, Self::Sled].into_iter().find(|known| known.to_string() == name);
        known.ok_or("use redb or sled")
    }
}
