//! The untrusted host: it launches a node, stores its ciphertext, and reports on its health.
//!
//! Nothing here is relied on for any promise but availability.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod embedded;
mod folder;
mod metrics;
mod node;
mod store;

pub use embedded::Embedded;
pub use folder::DataFolder;
pub use metrics::serve_metrics;
pub use node::{Monitor, Node, Settings};
pub use store::Store;
