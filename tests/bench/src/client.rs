//! The clients that a load can be sent with.

use quorate_harness::Target;

use crate::{http2, plain};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Client {
    /// The benchmark's own HTTP/2, which leaves nearly all of the machine to the servers.
    Lean,
    /// The h2 crate, used as an application would.
    Plain,
    /// The official Go client, in a process of its own. The plain client prepares its loads.
    Go,
}

/// A connection of either client in this process.
pub(crate) enum Link {
    Lean(Box<http2::Connection>),
    Plain(plain::Connection),
}

/// The sizes in which a load differs between clients, before `--scale`.
pub(crate) struct Amounts {
    pub(crate) puts: u64,
    pub(crate) single_puts: u64,
    pub(crate) read_keys: u64,
    pub(crate) reads: u64,
    pub(crate) watched_members: usize,
    pub(crate) watched_puts: u64,
}

impl Client {
    pub(crate) async fn connect(self, target: &Target, token: Option<&str>) -> Link {
        match self {
            Self::Lean => Link::Lean(Box::new(http2::Connection::open(target, token).await)),
            Self::Plain | Self::Go => Link::Plain(plain::Connection::open(target, token).await),
        }
    }

    pub(crate) fn amounts(self) -> Amounts {
        match self {
            Self::Lean => Amounts {
                puts: 300_000,
                single_puts: 10_000,
                read_keys: 10_000,
                reads: 400_000,
                watched_members: 1,
                watched_puts: 10_000,
            },
            Self::Plain | Self::Go => Amounts {
                puts: 40_000,
                single_puts: 5_000,
                read_keys: 40_000,
                reads: 200_000,
                watched_members: 3,
                watched_puts: 1_000,
            },
        }
    }
}
