//! Starts real quorate and etcd processes for tests, and talks to them.
//!
//! ```no_run
//! # async fn example(quorate: &str) {
//! let mut cluster = quorate_harness::Cluster::of(quorate).size(3).start().await;
//! cluster[0].client().put("color", "teal").await.unwrap();
//! let leader = cluster.leader().await;
//! cluster[leader].kill();
//! cluster[leader].start().await;
//! cluster.assert_converges().await;
//! # }
//! ```
//!
//! Whatever a test cannot go on without panics here, and a panic prints every process's log.

mod certs;
mod client;
mod cluster;
mod dns;
mod http_client;
mod node;
mod ports;
mod process;
pub mod request;
mod target;
mod wait;

pub use certs::{Ca, CertSpec, LOOPBACK};
pub use client::{Client, Connection, Duplex};
pub use cluster::{Cluster, ClusterBuilder};
pub use dns::{DnsServer, Manner, RESOLV_CONF};
pub use http_client::{Http, HttpReply};
pub use node::{Node, READY};
pub use ports::free_port;
pub use process::{Process, command};
pub use rustix::process::Signal;
pub use target::{Io, Target, TlsFiles};
pub use tonic::Status;
pub use wait::{PATIENCE, eventually, eventually_ok, in_time};
