//! Sealed storage on an untrusted host: hash-chained logs, records kept in one, and large objects.
//!
//! Nothing leaves this crate unsealed, and nothing that the host returns leaves it unauthenticated.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod chain;
mod log;
mod objects;
mod records;
mod vault;

pub use log::Log;
pub use objects::Shelf;
pub use records::Records;
pub use vault::{StoreError, Vault};
