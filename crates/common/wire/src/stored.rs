//! What a node seals and stores.

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey, SecretKey};
use serde::{Deserialize, Serialize};

use crate::Format;
use crate::api::LogLine;
use crate::manifest::Version;
use crate::witness::Era;

/// A cluster's own keys, sealed under the platform's key.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// The key from which its storage keys are derived.
    pub root: SecretKey,
    /// The CA's P-256 key, in PKCS #8.
    pub ca: Bytes,
    /// The seed of its signing key. A cluster of one machine derives that from the root too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<SecretKey>,
}

impl Format for Identity {
    const NAME: &'static str = "identity";
}

/// One link of a log. Its seal names its writer, and binds it to its log and position.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    /// The hash of the sealed block before it; zeros for the first.
    pub previous: Digest,
    /// The first position that the log still has to hold, so that trimming differs from loss.
    pub floor: u64,
    /// An encoded [`crate::state::Batch`] or [`Lines`].
    pub body: Bytes,
}

impl Format for Block {
    const NAME: &'static str = "block";
}

/// Lines of an app's log.
#[derive(Serialize, Deserialize)]
pub struct Lines(pub Vec<LogLine>);

impl Format for Lines {
    const NAME: &'static str = "lines";
}

/// The keeper's record of one app. Its manifests and secrets are records of their own.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppRecord {
    /// Its owner.
    pub owner: PublicKey,
    /// How many changes it has had.
    pub counter: u64,
    /// The owner's clock at the last of them.
    pub time_ms: u64,
    /// Its master key. A deleted app has none.
    pub key: Option<SecretKey>,
    /// Its counter at the change that made that key.
    pub born: u64,
    /// The versions that it keeps, the current one last.
    pub versions: Vec<Version>,
    /// Versions that it has dropped, and that queued calls still ran on at its last change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lingering: Vec<Version>,
    /// The era of its last change. In any other it is frozen.
    #[serde(default, skip_serializing_if = "Era::is_first")]
    pub era: Era,
}

impl Format for AppRecord {
    const NAME: &'static str = "app record";
}
