//! A real cluster on loopback: NATS, S3, and hosts with `sim` nodes.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod cluster;
mod network;
mod process;
mod servers;

pub use cluster::{Cluster, Member, Shape};
pub use network::Network;
pub use process::{Process, port, wait_for};
pub use servers::{BUCKET, KEY, Servers, Tools};
