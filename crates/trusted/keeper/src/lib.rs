//! The keeper: a cluster's keys, its apps and their secrets, and the rules for changing them.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod app;
mod authority;
mod changes;
mod cluster;
mod founding;
mod joining;
mod keeper;
mod keepers;
mod office;
mod platform;
mod tenure;
mod voice;

pub use app::{App, inbox_key};
pub use changes::Authorised;
pub use cluster::Cluster;
pub use joining::Joined;
pub use keeper::Keeper;
pub use office::Office;
pub use tenure::Tenure;
