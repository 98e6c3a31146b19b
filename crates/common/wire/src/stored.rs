//! What a node seals and stores.

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey, Sealed, SecretKey};
use serde::{Deserialize, Serialize};

use crate::api::LogLine;
use crate::attestation::{Binding, Statement};
use crate::manifest::Version;
use crate::passage::{Passage, SealedShare};
use crate::rules::{Right, Rules};
use crate::secret::Grant;
use crate::witness::Era;
use crate::{Format, Signed};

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
    /// Its owner's first key.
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
    /// Its rules. An app that has none has only its owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<Rules>,
    /// Counts the steps that the cluster has taken by itself, as in a rotation or a move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u64,
    /// The later generations of its key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_keys: Vec<SecretKey>,
    /// The first generation that is not retired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub floor: usize,
    /// Its secrets that other apps may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The right that its last change has permitted, to that key on that connection, until that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permit: Option<(Right, PublicKey, Binding, u64)>,
    /// Its recovery key, and the shares of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<(SecretKey, Vec<SealedShare>)>,
    /// Whether it is on its way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passage: Option<Passage>,
    /// The departures that have led it here, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub came_by: Vec<Signed<Statement>>,
    /// The eras that it began on earlier clusters, or by a recovery.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past_eras: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl AppRecord {
    /// That of an app before its first change.
    pub fn new(owner: PublicKey) -> Self {
        let (counter, time_ms, key, born, versions, lingering, era, rules, revision) = Default::default();
        let (later_keys, floor, grants, permit, recovery, passage, came_by, past_eras) = Default::default();
        Self {
            owner,
            counter,
            time_ms,
            key,
            born,
            versions,
            lingering,
            era,
            rules,
            revision,
            later_keys,
            floor,
            grants,
            permit,
            recovery,
            passage,
            came_by,
            past_eras,
        }
    }

    /// Its rules.
    pub fn rules(&self) -> Rules {
        self.rules.clone().unwrap_or_else(|| Rules { is_open: !self.versions.is_empty(), ..Rules::new(self.owner) })
    }

    /// The same record with no key of its data.
    pub fn keyless(self) -> Self {
        Self { key: None, later_keys: Vec::new(), floor: 0, permit: None, ..self }
    }
}

/// The keys of a CA that has been rotated, each sealed under a key that only keepers have.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Authorities {
    /// How often it has been.
    pub generation: u64,
    /// The one that signs. With none, that is the identity's.
    pub present: Option<Sealed>,
    /// The one that is to follow.
    pub next: Option<Sealed>,
}

impl Format for Authorities {
    const NAME: &'static str = "authorities";
}

impl Format for AppRecord {
    const NAME: &'static str = "app record";
}
