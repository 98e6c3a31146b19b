//! Why a check of trust failed.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use cloister_wire::{Forged, Malformed};

/// A failed check of trust.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The bytes are not what they should be.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// A signature is wrong.
    #[error(transparent)]
    Forged(#[from] Forged),
    /// The evidence or the roster is of `sim`, which the policy does not allow.
    #[error("this is the `sim` platform, which protects nothing")]
    Sim,
    /// The evidence is of debug mode, which the policy does not allow.
    #[error("the host can read this enclave or VM\n  expected  debug mode off\n  found     debug mode on")]
    Debug,
    /// A claim differs from what was expected.
    #[error("{what}\n  expected  {expected}\n  found     {found}")]
    Mismatch {
        /// What is wrong, in words.
        what: &'static str,
        /// What was expected.
        expected: String,
        /// What was found.
        found: String,
    },
    /// The evidence is genuine, but leaves too much open for a node's.
    #[error(transparent)]
    Caveat(#[from] crate::Caveat),
    /// A vendor's certificates, signatures or dates do not hold.
    #[error("{0}")]
    Vendor(String),
    /// The parts do not belong together.
    #[error("{0}")]
    Inconsistent(&'static str),
}

pub(crate) fn mismatch(what: &'static str, expected: impl Display, found: impl Display) -> Refusal {
    Refusal::Mismatch { what, expected: expected.to_string(), found: found.to_string() }
}

pub(crate) fn compare<T: PartialEq + Display>(what: &'static str, expected: T, found: T) -> Result<(), Refusal> {
    if expected == found { Ok(()) } else { Err(mismatch(what, expected, found)) }
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Inconsistent(otherwise)) }
}

/// Checks that `at` lies in the time for which something holds.
pub(crate) fn within(what: &'static str, from: u64, to: u64, at: u64) -> Result<(), Refusal> {
    if (from..=to).contains(&at) {
        return Ok(());
    }
    Err(mismatch(what, format!("a time from {} to {}", date(from), date(to)), date(at)))
}

/// RFC 3339 has no date past the year 9999.
pub(crate) fn date(seconds: u64) -> impl Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.min(253_402_300_799)))
}
