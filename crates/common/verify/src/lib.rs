//! Checks evidence and receipts, with no I/O and no clock of its own.
//!
//! Evidence is checked in three steps: *extract* what the platform signed, say what the [`Policy`]
//! *expects*, and *compare*. Each check returns a value that only it can make.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod extract;
mod policy;
mod receipt;
mod refusal;
#[cfg(test)]
mod tests;

pub use policy::{Appraised, Policy, Session};
pub use receipt::{Expected, VerifiedReceipt};
pub use refusal::Refusal;
