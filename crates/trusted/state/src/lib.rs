//! Sealed storage on an untrusted host: the state engine, plain logs, and large objects.
//!
//! The engine follows PSL. From the bottom up: `tree` is its sorted runs; `replica` is its rules, free of
//! I/O; `store` drives those against the host and the other workers; and `access` is what one call sees.
//!
//! Nothing leaves this crate unsealed, and nothing that the host returns leaves it unauthenticated.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod access;
mod chain;
pub mod lease;
mod log;
mod mailbox;
mod objects;
mod replica;
mod store;
mod tree;
mod vault;
mod witness;

pub use access::{Array, Bucket, Gate, Lock, Session, Transaction};
pub use log::Log;
pub use mailbox::Mailbox;
pub use objects::Shelf;
pub use replica::Tuning;
pub use store::{Peers, Silence, Store};
pub use tree::Cache;
pub use vault::{StoreError, Vault};
pub use witness::{Count, Witness, Witnesses};
