//! Why a check of trust failed.

use cloister_wire::roster::Platform;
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
    /// The evidence is of a platform that this release cannot check.
    #[error("this release cannot check evidence from `{0}`")]
    Unsupported(Platform),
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
    /// The parts do not belong together.
    #[error("{0}")]
    Inconsistent(&'static str),
}

pub(crate) fn compare<T: PartialEq + ToString>(what: &'static str, expected: T, found: T) -> Result<(), Refusal> {
    if expected == found {
        return Ok(());
    }
    Err(Refusal::Mismatch { what, expected: expected.to_string(), found: found.to_string() })
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Inconsistent(otherwise)) }
}
