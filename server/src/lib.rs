//! An etcd member server. `docs/architecture.md` tours these modules.

mod allocator;
mod api;
mod background;
mod backup;
mod bootstrap;
mod cli;
mod concurrency;
mod config;
mod consensus;
mod console;
mod disk;
mod ending;
mod etcd_version;
mod forwarding;
#[cfg(any(fuzzing, test))]
mod fuzz_input;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod insight;
mod listeners;
mod log_limiter;
mod logging;
mod member;
mod memory;
mod metrics;
#[cfg(test)]
mod mutations;
mod net;
mod peer;
mod process;
mod proxy;
mod replica;
mod runtime;
mod server;
mod service;
mod sharing;
#[cfg(test)]
#[path = "../../tests/simulation/mod.rs"]
mod simulation;
mod startup;
mod state;
mod systemd;
mod telemetry;
mod v2;
mod values;

pub use cli::main;
