//! The platforms that a node runs on, behind one trait.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod sim;

use std::io;

use cloister_crypto::SecretKey;
use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::roster::{Measurement, Platform, Roster};
pub use sim::Sim;

/// What a trusted execution environment offers a node.
pub trait Tee: Send + Sync {
    /// Which platform this is.
    fn platform(&self) -> Platform;

    /// What the platform measured of this node.
    fn measurement(&self) -> &Measurement;

    /// Evidence that this node asked for `data`. It may block: hardware is slow to sign.
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence>;

    /// A key that only nodes like this one can derive, and only for this `roster`.
    fn sealing_key(&self, roster: &Roster) -> io::Result<SecretKey>;
}
