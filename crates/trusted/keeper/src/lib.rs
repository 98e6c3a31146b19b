//! The keeper: a cluster's keys, its apps and their secrets, and the rules for changing them.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod app;
mod authority;
mod cluster;
mod keeper;
mod platform;

pub use app::{App, inbox_key};
pub use authority::Authority;
pub use cluster::Cluster;
pub use keeper::{Authorised, Keeper};
